//! Where a gang stands, read from its pods alone, so that a restart changes nothing.

use std::sync::Arc;

use berth_model::{Key, Phase, Pod, Text};

use super::{Planner, Profile};
use crate::{Cluster, Gang, Placement, Reason, state::State};

/// A gang that has not started.
pub(crate) struct Muster {
    pub(super) name: Text,
    pub(super) minimum: usize,
    /// The members that want a node and have no booking, by name.
    pub(crate) waiting: Vec<Arc<Pod>>,
    pub(crate) booked: Vec<Placement>,
}

impl Muster {
    /// `None` for a pod that is placed alone.
    pub(super) fn of(state: &State, profiles: &[Profile], pod: &Pod) -> Option<Self> {
        let cluster = &state.cluster;
        let gang = cluster.gang_of(&pod.key)?;
        let mut minimum = minimum(state, profiles, pod)?;
        if has_started(cluster, gang, pod, minimum) {
            return None;
        }
        let (mut waiting, mut booked) = (Vec::new(), Vec::new());
        let is_ours = |member: &Pod| cluster.serves(member) == cluster.serves(pod);
        for member in cluster.members(gang).filter(|member| member.needs_node() && is_ours(member)) {
            minimum = minimum.max(self::minimum(state, profiles, member).unwrap_or(0));
            match cluster.placement(&member.key) {
                Some(booking) => booked.push(booking.clone()),
                None => waiting.push(member.clone()),
            }
        }
        Some(Self { name: gang.name.clone(), minimum, waiting, booked })
    }

    /// How many more members must find room before any is bound.
    pub(crate) fn missing(&self) -> usize {
        self.minimum.saturating_sub(self.booked.len())
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.waiting.len() >= self.missing()
    }
}

impl Planner {
    pub(crate) fn muster(&self, pod: &Pod) -> Option<Muster> {
        Muster::of(&self.state, &self.profiles, pod)
    }

    /// The gang that a pod belongs to, whether or not the planner has been shown that pod.
    pub fn gang_of(&self, pod: &Pod) -> Option<Key> {
        self.state.gang_named_by(pod)
    }
}

/// The pod's gang as its profile has it, with the position among the profile's filters of the plugin that says so.
pub(super) fn gang_in_profile(state: &State, profiles: &[Profile], pod: &Pod) -> Option<(usize, Gang)> {
    let filters = &profiles[state.cluster.profile_of(pod).unwrap_or(0)].filters;
    filters.iter().enumerate().find_map(|(at, &filter)| Some((at, state.plugins[filter].plugin.gang(pod)?)))
}

fn minimum(state: &State, profiles: &[Profile], pod: &Pod) -> Option<usize> {
    gang_in_profile(state, profiles, pod)?.1.minimum
}

/// Whether the member has a node for good: it is bound or about to be, and neither finished nor terminating.
fn is_seated(cluster: &Cluster, member: &Pod) -> bool {
    let placement = cluster.placement(&member.key);
    member.deletion.is_none() && placement.is_some_and(|it| it.sent().is_some() || it.pod.node.is_some())
}

/// A job whose pods have all failed or been deleted starts over as a whole. So does a new job that reuses the
/// name of a gang which has ended, whether or not all of it succeeded.
fn has_started(cluster: &Cluster, gang: &Key, pod: &Pod, minimum: usize) -> bool {
    let succeeded = || cluster.members(gang).filter(|member| member.phase == Phase::Succeeded);
    // A gang may span several owners, of which one has finished and another has lost its pod.
    let may_be_a_replacement = || {
        let finished = || cluster.members(gang).filter(|member| member.is_finished());
        let waiting = cluster.members(gang).filter(|member| member.needs_node());
        pod.owner.is_none()
            || finished().any(|member| member.owner == pod.owner)
            || finished().count().max(waiting.count()) < minimum
    };
    cluster.members(gang).any(|member| is_seated(cluster, member))
        || ((1..minimum).contains(&succeeded().count()) && may_be_a_replacement())
        || succeeded().any(|member| pod.owner.is_some() && member.owner == pod.owner)
}

/// What a started gang lacks, to go with the refusal of one of its members.
pub(super) fn shortage(state: &State, profiles: &[Profile], pod: &Pod) -> Option<Reason> {
    let cluster = &state.cluster;
    let (gang, minimum) = (cluster.gang_of(&pod.key)?, minimum(state, profiles, pod)?);
    let is_placed = |member: &&Arc<Pod>| is_seated(cluster, member) || member.phase == Phase::Succeeded;
    let placed = cluster.members(gang).filter(is_placed).count();
    let exist = placed + cluster.members(gang).filter(|it| it.needs_node() && !is_placed(it)).count();
    (1..minimum).contains(&placed).then(|| {
        Reason::new(format!("gang {} has started and is not whole", gang.name))
            .detail(format!("The gang needs {minimum} members; {exist} exist and {placed} are placed"))
    })
}
