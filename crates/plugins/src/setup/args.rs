//! What a plugin is built from.

use berth_engine::Plugin;
use berth_model::tree::{self, Fault};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::profile::Choice;

/// Reads a YAML or JSON file that the configuration names. `None` if there is no such file.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Option<Value>, String>;

pub(crate) type Built = Result<Box<dyn Plugin>, Fault>;

/// One profile's configuration.
pub(crate) struct Args<'a> {
    pub(super) choice: &'a Choice,
    #[allow(dead_code)]
    pub(crate) read_file: ReadFile<'a>,
}

impl Args<'_> {
    /// The `pluginConfig` arguments given under `name`.
    pub(crate) fn read<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, Fault> {
        let Some((_, value)) = self.choice.args.get(name) else { return Ok(T::default()) };
        tree::read_strictly(value).map_err(|fault| self.locate(name, fault))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.choice.args.contains_key(name)
    }

    /// Refuses any argument for `name`.
    pub(crate) fn expect_none(&self, name: &str) -> Result<(), Fault> {
        #[derive(Default, Deserialize)]
        struct Nothing {}
        self.read(name).map(|Nothing {}| ())
    }

    /// Places a fault in the arguments of `name`.
    pub(crate) fn locate(&self, name: &str, fault: Fault) -> Fault {
        fault.under_path(self.choice.args.get(name).map_or(&[], |(path, _)| path))
    }

    #[allow(dead_code)]
    pub(crate) fn filters_as(&self, name: &str) -> bool {
        self.choice.filters.contains_key(name)
    }

    /// Whether the profile enables this filter by name, rather than by default.
    #[allow(dead_code)]
    pub(crate) fn lists_filter(&self, name: &str) -> bool {
        self.choice.listed_filters.contains(&name)
    }

    pub(crate) fn scores_as(&self, name: &str) -> bool {
        self.choice.scorers.contains_key(name)
    }
}

/// Settings for each profile, to be indexed by [`berth_engine::Attempt::profile`].
pub(crate) fn per_profile<T>(
    args: &[Args],
    settings: impl Fn(&Args) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    args.iter().map(settings).collect()
}
