//! What a plugin is built from.

use std::cell::RefCell;

use berth_engine::Plugin;
use berth_model::tree::{self, Fault};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::profile::{Choice, ProfileConfig};

/// Reads a YAML or JSON file that the configuration names. `None` if there is no such file.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Option<Value>, String>;

pub(crate) type Built = Result<Box<dyn Plugin>, Fault>;

/// One profile's configuration.
pub(crate) struct Args<'a> {
    pub(super) config: &'a ProfileConfig,
    pub(super) choice: &'a Choice,
    pub(super) warnings: &'a RefCell<Vec<Fault>>,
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

    pub(crate) fn extenders(&self) -> &Value {
        &self.config.extenders
    }

    pub(crate) fn warn(&self, warning: Fault) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Refuses any argument for `name`.
    pub(crate) fn expect_none(&self, name: &str) -> Result<(), Fault> {
        #[derive(Default, Deserialize)]
        struct Nothing {}
        self.read(name).map(|Nothing {}| ())
    }

    /// Places a fault in the arguments of `name`, or in the profile if it has none.
    pub(crate) fn locate(&self, name: &str, fault: Fault) -> Fault {
        match self.choice.args.get(name) {
            Some((path, _)) => fault.under_path(path),
            None => fault.under(self.config.position).under("profiles"),
        }
    }

    pub(crate) fn filters_as(&self, name: &str) -> bool {
        self.choice.filters.contains_key(name)
    }

    /// Whether the profile enables this filter by name, rather than by default.
    pub(crate) fn lists_filter(&self, name: &str) -> bool {
        self.choice.listed_filters.contains(&name)
    }

    pub(crate) fn scores_as(&self, name: &str) -> bool {
        self.choice.scorers.contains_key(name)
    }
}

/// Settings for each profile, to be indexed by [`berth_engine::CycleContext::profile`].
pub(crate) fn per_profile<T>(
    args: &[Args],
    settings: impl Fn(&Args) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    args.iter().map(settings).collect()
}
