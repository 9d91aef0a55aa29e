//! Labels and annotations.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Deserialize;

use crate::{Text, sorted};

/// A map of strings, sorted by key, that clones and interns cheaply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Text, Text>")]
pub struct Labels(pub Arc<[(Text, Text)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        sorted::get(&self.0, key).map(Text::as_str)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains_all(&self, wanted: &Labels) -> bool {
        wanted.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        if !self.0.iter().all(|(key, _)| keep(key)) {
            *self = self.0.iter().filter(|(key, _)| keep(key)).cloned().collect();
        }
    }

    /// Returns these entries plus `others`. For a key in both, `others` wins.
    #[must_use]
    pub fn merged(&self, others: &Labels) -> Labels {
        if others.is_empty() { self.clone() } else { self.0.iter().chain(&*others.0).cloned().collect() }
    }
}

impl From<BTreeMap<Text, Text>> for Labels {
    fn from(map: BTreeMap<Text, Text>) -> Self {
        if map.is_empty() { Self::default() } else { Self(map.into_iter().collect()) }
    }
}

/// The last value of a repeated key wins.
impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect::<BTreeMap<_, _>>().into()
    }
}

impl serde::Serialize for Labels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// Writes the labels in the syntax of `kubectl -l`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.write_str(&entries.join(","))
    }
}
