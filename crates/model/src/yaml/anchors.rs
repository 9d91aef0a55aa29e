//! Finds anchors, and gives each its own name.

use std::{borrow::Cow, collections::HashMap, fmt::Write};

use granit_parser::{Scanner, StrInput, TokenType};

/// Whether a text may have an alias of an anchor. `a && b` and `* * *` have neither.
pub(super) fn may_have_aliases(text: &str) -> bool {
    let is_name = |text: &str| text.starts_with(|c: char| c.is_alphanumeric() || "-_".contains(c));
    ['&', '*'].into_iter().all(|marker| text.split(marker).skip(1).any(is_name))
}

/// Renames each anchor that is defined again, and its aliases. YAML allows that, but `serde_yaml` then resolves the
/// aliases to the next anchor, whatever its name.
pub(super) fn with_unique_anchors(text: &str) -> Cow<'_, str> {
    if !may_have_aliases(text) {
        return text.into();
    }
    let (mut renamed, mut copied, mut definitions) = (String::new(), 0, HashMap::new());
    for token in Scanner::new(StrInput::new(text)) {
        let Ok((span, token)) = token.map(|token| token.into_parts()) else { return text.into() };
        let count = match token {
            TokenType::Anchor(name) => *definitions.entry(name).and_modify(|count| *count += 1).or_insert(1),
            TokenType::Alias(name) => definitions.get(&name).copied().unwrap_or(0),
            _ => continue,
        };
        if let Some(range) = span.byte_range()
            && count > 1
        {
            _ = write!(renamed, "{}-definition-{count}", &text[copied..range.end]);
            copied = range.end;
        }
    }
    if renamed.is_empty() { text.into() } else { (renamed + &text[copied..]).into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::yaml::documents;

    #[test]
    fn an_alias_is_the_latest_anchor_of_its_name() {
        let text = "é: [&a 1, *a, &a 2, &b 3, *a, *b, '&a *a']\n---\n- &a {x: 4}\n- <<: *a\n";
        let expected = [json!({"é": [1, 1, 2, 3, 2, 3, "&a *a"]}), json!([{"x": 4}, {"x": 4}])];
        assert_eq!(documents(text).unwrap(), expected);
    }
}
