//! A line of the registry.

use super::{Args, Built};

pub(crate) struct Entry {
    /// Each can be turned on and off by itself. The plugin runs if any is on.
    pub(super) names: &'static [&'static str],
    /// Older names for the plugin as a whole.
    pub(super) former_names: &'static [&'static str],
    pub(super) filters: bool,
    pub(super) post_filters: bool,
    /// The default weight, if it scores.
    pub(super) weight: Option<u32>,
    pub(super) always_on: bool,
    pub(super) opt_in: bool,
    /// Gets the arguments of each profile.
    pub(super) build: fn(&[Args]) -> Built,
}

impl Entry {
    pub(crate) const fn new(names: &'static [&'static str], build: fn(&[Args]) -> Built) -> Self {
        Self {
            names,
            former_names: &[],
            filters: false,
            post_filters: false,
            weight: None,
            always_on: false,
            opt_in: false,
            build,
        }
    }

    pub(crate) const fn filters(self) -> Self {
        Self { filters: true, ..self }
    }

    /// It runs with the filters, but is turned on and off at the `postFilter` point.
    pub(crate) const fn post_filters(self) -> Self {
        Self { post_filters: true, ..self }
    }

    pub(crate) const fn scores(self, weight: u32) -> Self {
        Self { weight: Some(weight), ..self }
    }

    pub(crate) const fn formerly(self, former_names: &'static [&'static str]) -> Self {
        Self { former_names, ..self }
    }

    /// Off until a profile enables it or gives it arguments.
    pub(crate) const fn opt_in(self) -> Self {
        Self { opt_in: true, ..self }
    }

    /// No configuration can name it or turn it off.
    pub(crate) const fn always_on(self) -> Self {
        Self { always_on: true, ..self }
    }

    pub(super) fn name(&self) -> &'static str {
        self.names[0]
    }

    pub(super) fn all_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.iter().chain(self.former_names).copied()
    }
}
