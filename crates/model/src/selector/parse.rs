//! Parses a label selector in the syntax of `kubectl -l`.

use std::str::FromStr;

use super::{LabelSelector, Operator, Requirement};
use crate::Text;

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let rules = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let rules = rules.map(str::trim).map(|rule| {
            requirement(rule).ok_or_else(|| {
                format!("{rule:?} is not one of key=value, key!=value, key in (a,b), key notin (a,b), key and !key")
            })
        });
        Ok(Self { match_expressions: rules.collect::<Result<_, _>>()?, ..Self::default() })
    }
}

fn requirement(rule: &str) -> Option<Requirement> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let (negated, rule) = rule.strip_prefix('!').map_or((false, rule), |rest| (true, rest.trim_start()));
    let (key, rest) = rule.split_at(rule.find(|c| !is_word(c) && c != '/').unwrap_or(rule.len()));
    let rest = rest.trim_start();
    let set = |word| rest.strip_prefix(word)?.trim_start().strip_prefix('(')?.strip_suffix(')');
    let signs = [
        ("==", Operator::In),
        ("=", Operator::In),
        ("!=", Operator::NotIn),
        (">", Operator::Gt),
        ("<", Operator::Lt),
    ];
    let (operator, values) = match (negated, rest) {
        (true, "") => (Operator::DoesNotExist, None),
        (true, _) => return None,
        (false, "") => (Operator::Exists, None),
        _ if let Some(values) = set("in") => (Operator::In, Some(values)),
        _ if let Some(values) = set("notin") => (Operator::NotIn, Some(values)),
        _ => {
            signs.into_iter().find_map(|(sign, operator)| Some((operator, Some(rest.strip_prefix(sign)?))))?
        }
    };
    let values: Vec<Text> =
        values.iter().flat_map(|list| list.split(',')).map(|it| it.trim().into()).collect();
    let is_value = |value: &Text| match operator {
        Operator::Gt | Operator::Lt => value.parse::<i64>().is_ok(),
        _ => value.chars().all(is_word),
    };
    (!key.is_empty() && values.iter().all(is_value)).then(|| Requirement {
        key: key.into(),
        operator,
        values: values.into(),
    })
}

#[cfg(test)]
mod tests {
    use crate::{LabelSelector, Labels};

    #[test]
    fn selectors_read_as_kubectl_reads_them() {
        let labels = Labels::from_iter([("a.io/pool", "gpu"), ("size", "8"), ("empty", "")]);
        let matches = |text: &str| text.parse::<LabelSelector>().unwrap().matches(&labels);
        for text in
            ["", "a.io/pool == gpu", "a.io/pool in (cpu, gpu),size>4", "!zone, zone!=a", "empty=,size"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["a.io/pool=cpu", "size notin (8)", "size<8", "zone", "size,!empty"] {
            assert!(!matches(text), "{text}");
        }
        for text in ["=a", "a=b,", "a b", "a in (b", "!a=b", "a>b", "a=b c", "a=é", "a=(b,c)"] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
