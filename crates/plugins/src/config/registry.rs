//! The types that the list of plugins is written in.

use berth_engine::Plugin;

use super::args::{Args, Built, Weights};

/// Every plugin name that a configuration may use.
pub(crate) struct Registry {
    pub(crate) plugins: &'static [Entry],
    /// kube-scheduler's plugins whose job the engine always does. Naming one has no effect.
    pub(crate) built_in: &'static [&'static str],
    pub(crate) absent: &'static [Absent],
}

/// A plugin of kube-scheduler or scheduler-plugins that Berth does not have. Naming it gives a warning, or an error
/// if the profile relies on its hard rule.
pub(crate) struct Absent {
    pub(super) name: &'static str,
    pub(super) rule: Option<HardRule>,
}

pub(super) struct HardRule {
    pub(super) what: &'static str,
    /// The extension point at which the plugin enforces it.
    pub(super) point: &'static str,
}

impl Absent {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { name, rule: None }
    }

    pub(crate) const fn enforces(self, what: &'static str, point: &'static str) -> Self {
        Self { rule: Some(HardRule { what, point }), ..self }
    }
}

/// A plugin: its names, where a profile can enable it, and how to build it.
pub(crate) struct Entry {
    /// Each name can be turned on and off by itself. The plugin runs if any is on.
    pub(super) names: &'static [&'static str],
    /// Older names for the plugin as a whole.
    pub(super) former_names: &'static [&'static str],
    pub(crate) filters: bool,
    pub(crate) post_filters: bool,
    /// The default weight, if it scores.
    pub(crate) weight: Option<u32>,
    /// Whether kube-scheduler's plugin of this name scores though this one does not.
    pub(super) scores_upstream: bool,
    pub(super) always_on: bool,
    pub(super) opt_in: bool,
    /// Whether it follows the cluster even if no profile enables it, for `explain`.
    pub(crate) explains_when_off: bool,
    /// Whether it runs in every profile if one enables it, so that no pod can choose a profile without it.
    pub(crate) in_every_profile: bool,
    /// The plugins that turn it on when they are enabled at `postFilter`.
    implied_by: &'static [&'static str],
    /// Builds the one instance that all profiles share, from the configuration of each.
    build: fn(&[Args]) -> Built,
    takes_args: bool,
}

impl Entry {
    pub(crate) const fn new(names: &'static [&'static str], build: fn(&[Args]) -> Built) -> Self {
        Self {
            names,
            former_names: &[],
            filters: false,
            post_filters: false,
            weight: None,
            scores_upstream: false,
            always_on: false,
            opt_in: false,
            explains_when_off: false,
            in_every_profile: false,
            implied_by: &[],
            build,
            takes_args: true,
        }
    }

    /// A plugin that has no settings. Giving it any argument is an error.
    pub(crate) const fn without_args<P: Plugin + Default + 'static>(names: &'static [&'static str]) -> Self {
        Self { takes_args: false, ..Self::new(names, |_| Ok(Box::new(P::default()))) }
    }

    pub(crate) const fn filters(self) -> Self {
        Self { filters: true, ..self }
    }

    /// Makes it a plugin of the `postFilter` extension point.
    pub(crate) const fn post_filters(self) -> Self {
        Self { post_filters: true, ..self }
    }

    pub(crate) const fn scores(self, weight: u32) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Makes enabling it at `score` a warning rather than an error.
    pub(crate) const fn scores_upstream(self) -> Self {
        Self { scores_upstream: true, ..self }
    }

    pub(crate) const fn formerly(self, former_names: &'static [&'static str]) -> Self {
        Self { former_names, ..self }
    }

    /// Leaves it off until a profile enables it or gives it arguments.
    pub(crate) const fn opt_in(self) -> Self {
        Self { opt_in: true, ..self }
    }

    pub(crate) const fn explains_when_off(self) -> Self {
        Self { explains_when_off: true, ..self }
    }

    pub(crate) const fn in_every_profile(self) -> Self {
        Self { in_every_profile: true, ..self }
    }

    pub(crate) const fn implied_by(self, implied_by: &'static [&'static str]) -> Self {
        Self { implied_by, ..self }
    }

    /// Keeps it on in every profile. A configuration cannot name it.
    pub(crate) const fn always_on(self) -> Self {
        Self { always_on: true, ..self }
    }

    pub(crate) fn build(&self, args: &[Args]) -> Built {
        if !self.takes_args {
            args.iter().try_for_each(|args| args.expect_none(self.name()))?;
        }
        (self.build)(args)
    }

    /// Whether a profile enables it as a filter or a post-filter.
    pub(crate) fn is_enabled_in(&self, Args { enabled, .. }: &Args) -> bool {
        let is_on = |weights: &Weights| self.all_names().any(|name| weights.contains_key(name));
        self.always_on
            || (self.filters && is_on(&enabled.filters))
            || (self.post_filters && is_on(&enabled.post_filters))
            || self.implied_by.iter().any(|name| enabled.post_filters.contains_key(name))
    }

    /// Its weight in a profile, if it scores there.
    pub(crate) fn weight_in(&self, Args { enabled, .. }: &Args) -> Option<u32> {
        self.weight.and(self.all_names().filter_map(|name| enabled.scorers.get(name).copied()).max())
    }

    pub(crate) fn name(&self) -> &'static str {
        self.names[0]
    }

    pub(super) fn all_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.iter().chain(self.former_names).copied()
    }
}
