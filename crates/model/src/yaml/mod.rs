//! Parses YAML and JSON text into JSON trees, and finds the line of a path in such a tree.
//!
//! This is the only module that uses `serde_yaml`.

mod limits;

use std::fmt;

use serde::{
    Deserialize,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use crate::tree::Step;

/// Parses each document of a text. An empty document is `Null`. An error has its line and column.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with(['{', '[']) {
        // JSON is read as JSON: it is faster, and `jq` prints one value after another, which YAML forbids.
        let as_json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
        return as_json.or_else(|error| {
            limits::check(text)?;
            yaml_documents(text).map_err(|_| limits::reword(&error))
        });
    }
    limits::check(text)?;
    yaml_documents(text).map_err(|cause| cause + &paste_hint(text).unwrap_or_default())
}

/// Names the first tab, Markdown fence or no-break space. Text pasted from a web page often has one, and the
/// parser's error does not mention it.
fn paste_hint(text: &str) -> Option<String> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let mistake = match line.trim_start_matches(' ') {
            line if line.starts_with('\t') => "is indented with a tab; use spaces",
            line if line.starts_with("```") => "is a Markdown fence; remove it",
            line if line.contains('\u{a0}') => "has a no-break space; use a plain one",
            _ => return None,
        };
        Some(format!(" (line {number} {mistake})"))
    })
}

fn yaml_documents(text: &str) -> Result<Vec<Value>, String> {
    // Collecting stops at the first error, after which the iterator might never end.
    serde_yaml::Deserializer::from_str(text)
        .map(|document| {
            let mut value =
                serde_yaml::Value::deserialize(document).map_err(|error| limits::reword(&error))?;
            apply_merges(&mut value)?;
            serde_json::to_value(value).map_err(|error| error.to_string())
        })
        .collect()
}

/// Resolves `<<` from the leaves up, since what is merged may itself merge something.
fn apply_merges(value: &mut serde_yaml::Value) -> Result<(), String> {
    match value {
        serde_yaml::Value::Sequence(items) => items.iter_mut().try_for_each(apply_merges),
        serde_yaml::Value::Mapping(entries) => {
            entries.values_mut().try_for_each(apply_merges)?;
            if entries.contains_key("<<") {
                value.apply_merge().map_err(|error| error.to_string())
            } else {
                Ok(())
            }
        }
        _ => Ok(()),
    }
}

/// The line of `path` in one of a text's documents, or of its nearest ancestor that is written there.
pub fn line_of(text: &str, document: usize, path: &[Step]) -> Option<usize> {
    let text = text.trim_start_matches('\u{feff}');
    (0..=path.len()).rev().find_map(|depth| {
        let document = serde_yaml::Deserializer::from_str(text).nth(document)?;
        let error = Seek(&path[..depth]).deserialize(document).err()?;
        if error.to_string().contains(FOUND) { Some(error.location()?.line()) } else { None }
    })
}

const FOUND: &str = "the place that was sought";

/// Walks to a path and fails there: an error is the only thing that `serde_yaml` gives a position.
struct Seek<'a>(&'a [Step]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    /// Makes any scalar fail with `FOUND`, since a path cannot go deeper than a scalar.
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FOUND)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let [Step::Index(index), rest @ ..] = self.0 else { return Err(de::Error::custom(FOUND)) };
        for _ in 0..*index {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek(rest)).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let [Step::Key(wanted), rest @ ..] = self.0 else { return Err(de::Error::custom(FOUND)) };
        while let Some(matches) = entries.next_key_seed(SeekKey { wanted, is_last: rest.is_empty() })? {
            if matches {
                return entries.next_value_seed(Seek(rest));
            }
            entries.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// Compares a map's key with a step of the path. The last step fails on the key, since its value may start on a
/// later line.
struct SeekKey<'a> {
    wanted: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for SeekKey<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for SeekKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.wanted && self.is_last { Err(E::custom(FOUND)) } else { Ok(key == self.wanted) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn merges_of_merges_are_resolved() {
        let text = "a: &a {x: 1}\nb: &b {<<: *a, y: 2}\nc: {<<: *b, y: 3}";
        assert_eq!(documents(text).unwrap()[0]["c"], json!({"x": 1, "y": 3}));
    }

    #[test]
    fn json_values_may_follow_one_another() {
        assert_eq!(documents("\u{feff}{\"a\": 1}\n{\"a\": 2}").unwrap(), [json!({"a": 1}), json!({"a": 2})]);
    }

    #[test]
    fn a_syntax_error_or_a_repeated_key_has_its_line() {
        assert!(documents("a: 1\n---\nb: [\n").unwrap_err().contains("line 4"));
        assert!(
            documents("a:\n  b: 1\n  b: 2").unwrap_err().contains("duplicate entry with key \"b\" at line 2")
        );
    }

    #[test]
    fn a_path_is_found_in_its_own_document() {
        let text = "a: 1\n---\n# comment\na:\n- b: 1\n- b: 2\n  c:\n    d: 3\n";
        assert_eq!(line_of(text, 1, &["a".into(), 1.into(), "c".into()]), Some(7));
        assert_eq!(line_of(text, 1, &["a".into(), 1.into(), "absent".into()]), Some(6));
    }
}
