//! One scheduling cycle: runs a profile's plugins for one pod. It books nothing.

mod bind;
mod extenders;
mod filter;
mod nominees;
mod ranking;
mod reasons;
mod score;
mod team_max;

use std::sync::Arc;

use berth_model::Pod;
use jiff::Timestamp;
pub(crate) use team_max::over_max_anywhere;

use crate::{
    framework::{Advice, CycleContext, ExtensionPoints, NamedPlugin, PodClass},
    state::State,
};

pub(crate) type Answer = (Asker, Advice);

/// Which plugin put a question to an extender, and for which part of the attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Asker {
    plugin: usize,
    is_preempting: bool,
}

/// It holds no borrow of the state, so a trial can change the state between two calls.
pub(crate) struct Cycle<'a> {
    pub(crate) pod: &'a Arc<Pod>,
    pub(crate) profile: usize,
    pub(crate) class: PodClass,
    /// What extenders have said of the pod so far.
    pub(crate) answers: &'a [Answer],
    /// Whether the cycle looks for nodes to preempt on. Extenders are asked about those separately.
    pub(crate) is_preempting: bool,
    /// Whether the filters leave room for nominated pods.
    pub(crate) respects_nominations: bool,
    pub(crate) now: Timestamp,
}

/// Which of the filters or scorers to run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Plugins {
    All,
    Cacheable,
    NotCacheable,
}

impl Plugins {
    fn include(self, is_cacheable: bool) -> bool {
        self == Self::All || (self == Self::Cacheable) == is_cacheable
    }
}

impl<'a> Cycle<'a> {
    /// Starts a cycle that may filter and score.
    pub(crate) fn start(state: &mut State, pod: &'a Arc<Pod>, now: Timestamp) -> Self {
        let profile = state.profile_of(pod);
        state.plugins.iter_mut().for_each(|named| named.plugin.prepare(&state.cluster, pod, profile, now));
        Self::unprepared(state, pod, now)
    }

    /// A cycle for which the plugins have built no index. It must not filter or score.
    pub(crate) fn unprepared(state: &State, pod: &'a Arc<Pod>, now: Timestamp) -> Self {
        let (profile, class) = (state.profile_of(pod), state.classify(pod));
        Self { pod, profile, class, answers: &[], is_preempting: false, respects_nominations: true, now }
    }

    pub(crate) fn context<'s>(&'s self, state: &'s State) -> CycleContext<'s> {
        let Self { pod, profile, ref class, now, .. } = *self;
        CycleContext { pod, profile, cluster: &state.cluster, class, now }
    }

    /// The profile's plugins that implement one trait, with their names.
    pub(crate) fn enabled<'s, T>(
        &self,
        state: &'s State,
        point: fn(ExtensionPoints<'s>) -> Option<T>,
    ) -> impl Iterator<Item = (&'static str, T)> + use<'s, T> {
        state
            .enabled(self.profile)
            .filter_map(move |NamedPlugin { name, plugin }| Some((*name, point(plugin.extension_points())?)))
    }
}
