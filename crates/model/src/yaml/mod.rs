//! Parses YAML and JSON text into JSON trees, and finds the line of a path in such a tree.
//!
//! This is the only module that uses `serde_yaml`.

mod anchors;
mod limits;
mod line;
mod value;

use anchors::with_unique_anchors;
use limits::Limits;
pub use line::line_of;
use serde::de::DeserializeSeed;
use serde_json::Value;
use value::Builder;

use crate::tree::Fault;

/// Parses each document of a text. An empty document is `Null`. An error has its line and column.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    Ok(Parser::default().parse(text)?.into_iter().map(|document| document.value).collect())
}

pub struct Document {
    pub value: Value,
    /// The first key that a YAML map has twice. The tree has its last value.
    pub repeated_key: Option<Fault>,
}

/// Parses texts that share one limit on what their aliases expand to.
#[derive(Default)]
pub struct Parser(Limits);

impl Parser {
    pub fn parse(&mut self, text: &str) -> Result<Vec<Document>, String> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_start().starts_with(['{', '[']) {
            // JSON is read as JSON: it is faster, and `jq` prints one value after another, which YAML forbids.
            let values = serde_json::Deserializer::from_str(text).into_iter();
            let as_json: Result<_, _> =
                values.map(|value| value.map(|value| Document { value, repeated_key: None })).collect();
            return as_json.or_else(|error| {
                let text = with_unique_anchors(text);
                self.0.check(&text)?;
                yaml_documents(&text).map_err(|_| limits::reword(&error))
            });
        }
        let text = with_unique_anchors(text);
        let documents = self.0.check(&text).and_then(|()| yaml_documents(&text));
        documents.map_err(|cause| cause + &paste_hint(&text).unwrap_or_default())
    }
}

/// Names the first tab, Markdown fence, no-break space or template. Pasted text often has one, and the parser's
/// error does not mention it.
fn paste_hint(text: &str) -> Option<String> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let mistake = match line.trim_start_matches(' ') {
            line if line.starts_with('\t') => "is indented with a tab; use spaces",
            line if line.starts_with("```") => "is a Markdown fence; remove it",
            line if line.contains('\u{a0}') => "has a no-break space; use a plain one",
            line if line.contains("{{") && line.contains(".Values") => "is a Helm template; render it first",
            _ => return None,
        };
        Some(format!(" (line {number} {mistake})"))
    })
}

fn yaml_documents(text: &str) -> Result<Vec<Document>, String> {
    // Collecting stops at the first error, after which the iterator might never end.
    serde_yaml::Deserializer::from_str(text)
        .map(|document| {
            let mut repeated_key = None;
            let value =
                Builder(&mut repeated_key).deserialize(document).map_err(|error| limits::reword(&error))?;
            Ok(Document { value, repeated_key })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn merges_of_merges_are_resolved() {
        let text = "a: &a {x: 1}\nb: &b {<<: *a, y: 2}\nc: {<<: *b, y: 3}\nd: {y: 4, <<: [{x: 5}, *b]}";
        let document = documents(text).unwrap().remove(0);
        assert_eq!([&document["c"], &document["d"]], [&json!({"x": 1, "y": 3}), &json!({"x": 5, "y": 4})]);
    }

    #[test]
    fn json_values_may_follow_one_another() {
        assert_eq!(documents("\u{feff}{\"a\": 1}\n{\"a\": 2}").unwrap(), [json!({"a": 1}), json!({"a": 2})]);
    }

    #[test]
    fn a_syntax_error_has_its_line() {
        assert!(documents("a: 1\n---\nb: [\n").unwrap_err().contains("line 4"));
    }

    #[test]
    fn the_last_of_a_repeated_key_counts_and_the_first_repeat_is_reported() {
        let text = "a:\n- {b: 1}\n- {b: 1, b: 2}\nc: {d: 1, d: 2}";
        let Document { value, repeated_key } = Parser::default().parse(text).unwrap().remove(0);
        assert_eq!(value, json!({"a": [{"b": 1}, {"b": 2}], "c": {"d": 2}}));
        assert_eq!(repeated_key.unwrap().to_string(), r#"a[1].b: duplicate entry with key "b""#);
    }

    #[test]
    fn keys_are_text_and_tags_are_dropped() {
        assert_eq!(documents("80: !port 1\ntrue: !!str 2").unwrap(), [json!({"80": 1, "true": "2"})]);
    }
}
