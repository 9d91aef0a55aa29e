//! The cluster and the plugins' indexes of it. Every change goes through [`State`], so they cannot disagree.

mod cache;
mod changes;
mod failed_searches;
mod interner;
mod move_history;
mod moves;
mod nominations;
mod observe;
mod profile;
mod request_keys;
mod teams;
mod trial;

use std::{cell::Cell, collections::BTreeSet};

use berth_model::{Key, Kind, Metadata, Owner, Pod, PodSpec, Text};
use cache::ReplicaCache;
pub(crate) use changes::Changes;
use changes::pod_events;
pub(crate) use failed_searches::FailedSearch;
use failed_searches::FailedSearches;
use interner::Interner;
use jiff::Timestamp;
pub(crate) use move_history::KEPT_FOR;
use move_history::Moves;
pub(crate) use moves::{replacement_key, replacement_of};
use nominations::Nominations;
pub(crate) use nominations::{HOLD_NOTICE, Nomination, Purpose};
pub use profile::Profile;
use request_keys::{RequestKeys, WorkloadKeys};
pub(crate) use trial::Trial;

use crate::{
    cluster::{Cluster, Placement},
    framework::{
        ClusterEvents, Defragmentation, Disruption, ExtensionPoints, Gang, GangSettings, Grouping,
        NamedPlugin, PodClass, PreemptionSettings, ReconcileResult, Topology,
    },
    nodes::NodeId,
    teams::TeamState,
};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) cluster: Cluster,
    pub(crate) plugins: Vec<NamedPlugin>,
    pub(crate) profiles: Vec<Profile>,
    pub(crate) nominations: Nominations,
    pub(crate) moves: Moves,
    pub(crate) cache: ReplicaCache,
    pub(crate) failed_searches: FailedSearches,
    /// For the operator's log.
    pub(crate) warnings: Vec<String>,
    teams: Option<TeamState>,
    request_keys: RequestKeys,
    workload_keys: WorkloadKeys,
    changes: Changes,
    steps: Cell<usize>,
    /// The objects other than pods and nodes that the plugins have been shown.
    others: BTreeSet<(Kind, Key)>,
    specs: Interner<PodSpec>,
    owners: Interner<Owner>,
    labels: Interner<[(Text, Text)]>,
}

impl State {
    pub(crate) fn new(plugins: Vec<NamedPlugin>, profiles: Vec<Profile>) -> Self {
        let (request_keys, teams) = (RequestKeys::of(&plugins), TeamState::of(&plugins));
        let mut state = Self { request_keys, teams, plugins, profiles, ..Self::default() };
        state.cluster.scheduler_names = state.profiles.iter().map(|profile| profile.name.clone()).collect();
        state
    }

    pub(crate) fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// The work done so far. Adding or removing a pod is one step, and so is filtering a hundred nodes for a plain pod.
    /// Work is counted rather than timed, so that a decision depends on no clock.
    pub(crate) fn steps(&self) -> usize {
        self.steps.get()
    }

    pub(crate) fn count_steps(&self, steps: usize) {
        self.steps.update(|done| done + steps);
    }

    /// Sets where a pod counts, and records that as a change.
    pub(crate) fn place(&mut self, key: &Key, new: Option<Placement>) {
        let old = self.remove_pod(key);
        let events = pod_events(old.as_ref(), new.as_ref(), &self.plugins);
        self.changes.events |= events;
        self.changes.has_freed_room |= old.is_some() && new.is_none();
        if old.is_some() != new.is_some() {
            self.changes.gangs.extend(self.cluster.gang_of(key).cloned());
        }
        if let Some(new) = new {
            self.changes.nodes.insert(new.node);
            self.add_pod(new);
        }
        if let Some(old) = old {
            self.changes.nodes.insert(old.node);
            if events.contains(ClusterEvents::POD_REMOVED) {
                // A terminating pod may have been stuck, and then no priority could have had its room.
                let priority = if old.pod.deletion.is_some() { i32::MAX } else { old.pod.spec.priority };
                self.failed_searches.pod_left(old.node, priority);
            }
            self.cluster.release_id_if_unused(old.node);
        }
    }

    /// Sets or ends a nomination. Room that is no longer kept counts as a pod removed.
    pub(crate) fn nominate(&mut self, key: &Key, new: Option<Nomination>) {
        let room = |it: &Nomination| (it.node.clone(), it.is_hold().then(|| it.pod.annotations.clone()));
        let new_room = new.as_ref().map(room);
        let old = self.nominations.set(key, new, &self.cluster);
        if old.is_some() || new_room.is_some() {
            // A moved pod is replaced, so it is not lost to its team.
            let [old, new] = [old.as_ref(), self.nominations.get(key)].map(|it| match it? {
                Nomination { purpose: Purpose::Move, .. } => Some(&[][..]),
                nomination => nomination.evictions(),
            });
            self.tell_ledger(|ledger, sources| ledger.nominate(sources, key, old, new));
        }
        if old.is_some_and(|old| Some(room(&old)) != new_room) {
            self.changes.events |= ClusterEvents::POD_REMOVED;
        }
    }

    pub(crate) fn held_on(&self, pod: &Key) -> Option<&Text> {
        self.nominations.get(pod).filter(|nomination| nomination.is_hold()).map(|hold| &hold.node)
    }

    /// Whether pods are being evicted for it, or have been.
    pub(crate) fn is_preempting(&self, pod: &Key) -> bool {
        self.nominations.get(pod).is_some_and(|nomination| !nomination.is_hold())
    }

    pub(crate) fn nominated_node(&self, pod: &Key) -> Option<NodeId> {
        self.cluster.node_id(&self.nominations.get(pod)?.node)
    }

    fn remove_pod(&mut self, key: &Key) -> Option<Placement> {
        let placement = self.cluster.remove_placement(key)?;
        self.cache.invalidate(placement.node);
        self.count_steps(1);
        for NamedPlugin { plugin, .. } in &mut self.plugins {
            plugin.remove_pod(&placement.pod, placement.node);
        }
        self.tell_ledger(|ledger, _| ledger.remove_pod(key, placement.node));
        Some(placement)
    }

    fn add_pod(&mut self, placement: Placement) {
        self.cache.invalidate(placement.node);
        self.count_steps(1);
        for NamedPlugin { plugin, .. } in &mut self.plugins {
            plugin.add_pod(&placement.pod, placement.node);
        }
        self.tell_ledger(|ledger, sources| ledger.add_pod(sources, &placement.pod, placement.node));
        self.cluster.add_placement(placement);
    }
}

// Asking the plugins.
impl State {
    /// The index of the pod's profile. A pod that names none has the first.
    pub(crate) fn profile_of(&self, pod: &Pod) -> usize {
        self.cluster.profile_of(pod).unwrap_or(0)
    }

    pub(crate) fn enabled(&self, profile: usize) -> impl Iterator<Item = &NamedPlugin> {
        self.profiles[profile].enabled.iter().map(|&index| &self.plugins[index])
    }

    /// Those of all plugins, whichever profiles use them.
    pub(crate) fn extension_points(&self) -> impl Iterator<Item = ExtensionPoints<'_>> {
        self.plugins.iter().map(|named| named.plugin.extension_points())
    }

    pub(crate) fn classify(&self, pod: &Pod) -> PodClass {
        let (profile, mut class) = (self.profile_of(pod), PodClass::default());
        self.enabled(profile).for_each(|named| named.plugin.classify(pod, profile, &mut class));
        class
    }

    pub(crate) fn warnings_for(&self, pod: &Pod) -> Vec<String> {
        const MOST: usize = 5;
        let written = self.request_keys.written_in(&pod.labels, &pod.annotations);
        let mut warnings: Vec<_> = request_keys::mistyped(&written, pod).collect();
        warnings.extend(self.workload_keys.warnings(pod).into_iter().flatten());
        let profile = self.profile_of(pod);
        self.enabled(profile).for_each(|named| named.plugin.warn(pod, profile, &mut warnings));
        warnings.truncate(MOST);
        warnings
    }

    pub(crate) fn misplaced_keys(&self, workload: &str, metadata: &Metadata, pod: &Pod) -> Vec<String> {
        let written = self.request_keys.written_in(&metadata.labels, &metadata.annotations);
        request_keys::misplaced(workload, &written, pod).collect()
    }

    pub(crate) fn resembles_request(&self, key: &str) -> bool {
        self.request_keys.meant_by(key).is_some()
    }

    /// The gang that the pod's labels name, even if its profile has gangs turned off.
    pub(crate) fn gang_named_by(&self, pod: &Pod) -> Option<Key> {
        let gang = self.extension_points().find_map(|it| it.grouping?.gang(pod))?;
        Some(Key::new(pod.key.namespace.clone(), gang.name))
    }

    pub(crate) fn gang_in_profile(&self, pod: &Pod) -> Option<Gang> {
        self.groupings(pod).find_map(|plugin| plugin.gang(pod))
    }

    pub(crate) fn gang_settings(&self, pod: &Pod) -> GangSettings {
        self.groupings(pod).next().map(|plugin| plugin.settings(self.profile_of(pod))).unwrap_or_default()
    }

    pub(crate) fn topology_of(&self, pod: &Pod) -> Topology {
        self.groupings(pod).next().map(|plugin| plugin.topology(pod)).unwrap_or_default()
    }

    pub(crate) fn role_of<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        self.groupings(pod).find_map(|plugin| plugin.role(pod))
    }

    pub(crate) fn role_minimums(&self, pod: &Pod) -> &[(Text, usize)] {
        self.groupings(pod).next().map_or(&[], |plugin| plugin.role_minimums(pod))
    }

    pub(crate) fn disruption(&self, profile: usize) -> Option<&dyn Disruption> {
        self.enabled(profile).find_map(|named| named.plugin.extension_points().disruption)
    }

    pub(crate) fn preemption_settings(&self, profile: usize) -> PreemptionSettings {
        self.disruption(profile).map(|plugin| plugin.settings(profile)).unwrap_or_default()
    }

    /// The plugin that knows which pods can move, whether or not a profile enables it.
    pub(crate) fn defragmentation(&self) -> Option<&dyn Defragmentation> {
        self.extension_points().find_map(|it| it.defragmentation)
    }

    pub(crate) fn defragments(&self, profile: usize) -> bool {
        self.enabled(profile).any(|named| named.plugin.extension_points().defragmentation.is_some())
    }

    pub(crate) fn is_filtered_by_extender(&self, pod: &Pod) -> bool {
        let plugins = self.enabled(self.profile_of(pod));
        plugins
            .filter_map(|named| named.plugin.extension_points().extender)
            .any(|it| it.filter_questions(pod) > 0)
    }

    /// Empty for a node that is gone.
    pub(crate) fn reconcile(&self, node: NodeId, now: Timestamp) -> ReconcileResult {
        let mut result = ReconcileResult::default();
        if self.cluster.nodes().contains(node) {
            for plugin in self.extension_points().filter_map(|it| it.reconcile) {
                plugin.reconcile(&self.cluster, node, now, &mut result);
            }
        }
        result
    }

    pub(crate) fn groupings(&self, pod: &Pod) -> impl Iterator<Item = &dyn Grouping> + use<'_> {
        self.enabled(self.profile_of(pod)).filter_map(|named| named.plugin.extension_points().grouping)
    }
}
