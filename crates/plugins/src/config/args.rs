//! One profile's configuration, as a plugin's `build` function reads it.

use std::{cell::RefCell, collections::BTreeMap};

use berth_engine::Plugin;
use berth_model::{
    Text,
    tree::{self, Fault, Step},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// Reads a YAML or JSON file that the configuration names. `None` if there is no such file.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Option<Value>, String>;

pub(crate) type Built = Result<Box<dyn Plugin>, Fault>;

/// The weight of each plugin name that is enabled at one extension point.
pub(super) type Weights = BTreeMap<&'static str, u32>;

/// The plugins that a profile enables, once its `plugins` are applied to the defaults.
#[derive(Default)]
pub(super) struct Enabled {
    pub(super) filters: Weights,
    pub(super) scorers: Weights,
    pub(super) post_filters: Weights,
    /// The filters that the profile enables by name.
    pub(super) listed_filters: Vec<&'static str>,
}

/// Each `pluginConfig` entry's arguments and their path in the file, by the name that the entry gives.
pub(super) type PluginArgs = BTreeMap<&'static str, (Vec<Step>, Value)>;

/// One profile's configuration.
pub(crate) struct Args<'a> {
    pub(crate) scheduler_name: Text,
    /// The configuration's top-level `extenders`.
    pub(crate) extenders: Value,
    pub(crate) read_file: ReadFile<'a>,
    /// The profile's position in the file, for messages.
    pub(super) position: usize,
    pub(super) enabled: Enabled,
    pub(super) plugin_args: PluginArgs,
    pub(super) warnings: &'a RefCell<Vec<Fault>>,
}

impl Args<'_> {
    /// The `pluginConfig` arguments given under `name`.
    pub(crate) fn read<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, Fault> {
        let Some((_, value)) = self.plugin_args.get(name) else { return Ok(T::default()) };
        tree::read_strictly(value).map_err(|fault| self.locate(name, fault))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.plugin_args.contains_key(name)
    }

    pub(crate) fn warn(&self, warning: Fault) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Fails if `name` is given any argument.
    pub(crate) fn expect_none(&self, name: &str) -> Result<(), Fault> {
        #[derive(Default, Deserialize)]
        struct Nothing {}
        self.read(name).map(|Nothing {}| ())
    }

    /// Prefixes a fault's path with that of `name`'s arguments, or of the profile if it gives none.
    pub(crate) fn locate(&self, name: &str, fault: Fault) -> Fault {
        match self.plugin_args.get(name) {
            Some((path, _)) => fault.under_path(path),
            None => fault.under(self.position).under("profiles"),
        }
    }

    pub(crate) fn filters_as(&self, name: &str) -> bool {
        self.enabled.filters.contains_key(name)
    }

    /// Whether the profile enables this filter by name, rather than by default.
    pub(crate) fn lists_filter(&self, name: &str) -> bool {
        self.enabled.listed_filters.contains(&name)
    }

    pub(crate) fn post_filters_as(&self, name: &str) -> bool {
        self.enabled.post_filters.contains_key(name)
    }

    pub(crate) fn scores_as(&self, name: &str) -> bool {
        self.enabled.scorers.contains_key(name)
    }
}

/// Settings for each profile, to be indexed by [`berth_engine::CycleContext::profile`].
pub(crate) fn per_profile<T>(
    args: &[Args],
    settings: impl Fn(&Args) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    args.iter().map(settings).collect()
}
