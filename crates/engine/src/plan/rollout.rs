//! A rolling update's new pod, and the old replicas whose room it could take.

use berth_model::{Key, Phase, Pod};
use jiff::{SignedDuration, Timestamp};

use super::make_room::expected_gone;
use crate::{
    cluster::Placement,
    cycle::Cycle,
    nodes::NodeSet,
    state::{State, Trial},
};

/// The Deployment controller creates a new pod first, and deletes an old one a moment later.
const SCALE_DOWN_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// The default of `progressDeadlineSeconds`. A new replica that is not ready by then is not waited for.
const PROGRESS_DEADLINE: SignedDuration = SignedDuration::from_mins(10);

/// Looking at this many pods counts as one step of work.
const PODS_PER_STEP: usize = 50;

/// The placed pods of this pod's Deployment: those of other revisions, and those of its own.
fn replicas<'a>(state: &'a State, pod: &Pod) -> (Vec<&'a Placement>, Vec<&'a Placement>) {
    let Some((deployment, revision)) = pod.rollout() else { return Default::default() };
    let cluster = &state.cluster;
    state.count_steps(cluster.pods().len() / PODS_PER_STEP);
    let is_replica = |other: &Pod| {
        other.key.namespace == pod.key.namespace
            && other.rollout().is_some_and(|(name, _)| name == deployment)
    };
    let placed =
        cluster.pods().filter(|other| is_replica(other)).filter_map(|other| cluster.placement(&other.key));
    placed.partition(|placed| placed.pod.rollout().is_some_and(|(_, other)| other != revision))
}

/// If the pod's old replicas are leaving, the time until which it should wait for them and evict nobody. They are
/// leaving while one is terminating, or while a new replica is starting whose readiness will let one go.
pub(super) fn old_replicas_leave_until(state: &State, pod: &Pod, now: Timestamp) -> Option<Timestamp> {
    let (old, new) = replicas(state, pod);
    let mut times: Vec<_> = old.iter().filter_map(|old| expected_gone(&old.pod)).collect();
    if old.iter().any(|old| old.pod.deletion.is_none()) {
        times.extend(pod.created.min(now).checked_add(SCALE_DOWN_DELAY).ok());
        for Placement { pod, .. } in new {
            if pod.deletion.is_none() && (pod.phase == Phase::Pending || pod.unready) {
                let bound = pod.scheduled.as_ref().filter(|it| it.holds).and_then(|it| it.since);
                times.extend(bound.unwrap_or(pod.created).checked_add(PROGRESS_DEADLINE).ok());
            }
        }
    }
    times.into_iter().max().filter(|&until| now < until)
}

/// A running old replica on a node where the pod would fit without those replicas. A rolling update may keep it until
/// the pod runs, so waiting for it would never end.
pub(crate) fn old_replica_in_the_way(cycle: &Cycle, state: &mut State) -> Option<Key> {
    let old = replicas(state, cycle.pod).0.into_iter().filter(|old| old.pod.deletion.is_none());
    let mut old: Vec<_> = old.map(|placed| (placed.pod.key.clone(), placed.node)).collect();
    old.sort();
    let nodes = old.iter().map(|&(_, node)| node).collect::<NodeSet>().and(state.cluster.nodes());
    let mut trial = Trial::new(state);
    old.iter().for_each(|(key, _)| trial.remove(key));
    let opened = cycle.feasible_among(&mut trial, nodes);
    old.into_iter().find(|&(_, node)| opened.contains(node)).map(|(key, _)| key)
}
