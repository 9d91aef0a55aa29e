//! A part of a manifest that knows its place, so that an error in it names its line.

use berth_model::tree::{self, Fault, Step};
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone)]
pub(super) struct Part<'a> {
    /// Null if the part is missing.
    pub(super) value: &'a Value,
    pub(super) path: Vec<Step>,
}

impl<'a> Part<'a> {
    pub(super) fn whole(value: &'a Value) -> Self {
        Self { value, path: Vec::new() }
    }

    fn child(&self, step: impl Into<Step>, value: &'a Value) -> Self {
        Self { value, path: [&self.path[..], &[step.into()]].concat() }
    }

    /// Follows keys that dots separate.
    pub(super) fn at(&self, path: &str) -> Self {
        let keys = path.split('.').filter(|key| !key.is_empty());
        keys.fold(self.clone(), |part, key| part.child(key, &part.value[key]))
    }

    /// The items of a list, or the values of a map.
    pub(super) fn each(&self) -> Vec<Self> {
        match self.value {
            Value::Array(items) => items.iter().enumerate().map(|(at, item)| self.child(at, item)).collect(),
            Value::Object(entries) => entries.iter().map(|(key, it)| self.child(key.as_str(), it)).collect(),
            _ => Vec::new(),
        }
    }

    /// What a role is called in its pods' names and labels: its key in a map, or else its own name or its position.
    pub(super) fn name(&self) -> String {
        let own = ["name", "groupName"].iter().find_map(|key| self.value[key].as_str());
        match self.path.last() {
            Some(Step::Key(key)) => key.to_lowercase(),
            Some(Step::Index(index)) => own.map_or_else(|| index.to_string(), String::from),
            None => String::new(),
        }
    }

    pub(super) fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        tree::read(self.value).map_err(|fault| fault.under_path(&self.path))
    }

    /// The count at `path`, or `default` if there is none.
    pub(super) fn count(&self, path: &str, default: u32) -> Result<u32, Fault> {
        Ok(self.at(path).read::<Option<u32>>()?.unwrap_or(default))
    }

    pub(super) fn flag(&self, path: &str) -> Result<bool, Fault> {
        Ok(self.at(path).read::<Option<bool>>()?.unwrap_or(false))
    }
}
