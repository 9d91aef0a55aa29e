//! Finds the line on which a part of a document is written.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::tree::Step;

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
    use super::*;

    #[test]
    fn a_path_is_found_in_its_own_document() {
        let text = "a: 1\n---\n# comment\na:\n- b: 1\n- b: 2\n  c:\n    d: 3\n";
        assert_eq!(line_of(text, 1, &["a".into(), 1.into(), "c".into()]), Some(7));
        assert_eq!(line_of(text, 1, &["a".into(), 1.into(), "absent".into()]), Some(6));
    }
}
