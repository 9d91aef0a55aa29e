//! The pods that are decided together. A gang's progress is read from its pods alone, so a restart changes nothing.

use std::{slice, sync::Arc};

use berth_model::{Amount, CPU, Key, MEMORY, Phase, Pod, Text, is_extended};

use crate::{
    cluster::{Cluster, Placement},
    state::State,
};

pub enum Group {
    /// A pod outside any gang, or a member of a gang that has its minimum booked or has started.
    Pod(Arc<Pod>),
    Gang(PendingGang),
}

impl Group {
    pub(crate) fn of(state: &State, pod: &Arc<Pod>) -> Self {
        match PendingGang::of(state, pod) {
            Some(gang) if gang.missing() > 0 => Self::Gang(gang),
            _ => Self::Pod(pod.clone()),
        }
    }

    /// The pods that need a node.
    pub fn pods(&self) -> &[Arc<Pod>] {
        match self {
            Self::Pod(pod) => slice::from_ref(pod),
            Self::Gang(gang) => &gang.waiting,
        }
    }

    /// How many of them must fit.
    pub(crate) fn needed(&self) -> usize {
        match self {
            Self::Pod(_) => 1,
            Self::Gang(gang) => gang.missing(),
        }
    }
}

/// A gang that has not started.
pub struct PendingGang {
    pub(super) name: Text,
    pub(crate) minimum: usize,
    /// The members that need a node and have no booking, by name.
    pub(crate) waiting: Vec<Arc<Pod>>,
    pub(crate) booked: Vec<Placement>,
    /// The indexes in `waiting` of the members that it needs for the minimums of their roles.
    by_role: Vec<usize>,
    /// The first role of which too few members exist, with its minimum and their number.
    pub(super) short_role: Option<(Text, usize, usize)>,
}

/// Which of a list of pods must find room.
#[derive(Clone)]
pub(super) struct Need {
    pub(super) count: usize,
    /// The indexes of those that must be among them.
    pub(super) mandatory: Vec<usize>,
}

impl PendingGang {
    /// `None` if the pod is in no gang, or if its gang has started.
    pub(crate) fn of(state: &State, pod: &Pod) -> Option<Self> {
        let cluster = &state.cluster;
        let gang = cluster.gang_of(&pod.key)?;
        let mut minimum = minimum_of(state, pod)?;
        if has_started(cluster, gang, pod, minimum) {
            return None;
        }
        let (mut waiting, mut booked) = (Vec::new(), Vec::new());
        let is_ours = |member: &Pod| cluster.serves(member) == cluster.serves(pod);
        for member in cluster.members(gang).filter(|member| member.needs_node() && is_ours(member)) {
            minimum = minimum.max(minimum_of(state, member).unwrap_or(0));
            match cluster.placement(&member.key) {
                Some(booking) => booked.push(booking.clone()),
                None => waiting.push(member.clone()),
            }
        }
        let (mut by_role, mut short_role) = (Vec::new(), None);
        for (role, least) in state.role_minimums(pod) {
            let has_role = |member: &Pod| state.role_of(member) == Some(role);
            let (before, with_room) = (by_role.len(), booked.iter().filter(|it| has_role(&it.pod)).count());
            by_role.extend(
                (0..waiting.len()).filter(|&at| has_role(&waiting[at])).take(least.saturating_sub(with_room)),
            );
            let exist = with_room + by_role.len() - before;
            if exist < *least {
                short_role.get_or_insert((role.clone(), *least, exist));
            }
        }
        Some(Self { name: gang.name.clone(), minimum, waiting, booked, by_role, short_role })
    }

    /// How many more members must find room before any is bound.
    pub(super) fn missing(&self) -> usize {
        let for_roles = self.by_role.len() + usize::from(self.short_role.is_some());
        self.minimum.saturating_sub(self.booked.len()).max(for_roles)
    }

    pub(super) fn need(&self) -> Need {
        Need { count: self.missing(), mandatory: self.by_role.clone() }
    }

    /// What keeps the members that do not exist from being created, if a plugin knows.
    pub(crate) fn obstacle(&self, state: &State) -> Option<String> {
        let absent = self.missing().checked_sub(self.waiting.len()).filter(|&absent| absent > 0)?;
        state
            .groupings(self.waiting.first()?)
            .find_map(|it| it.obstacle(&state.cluster, &self.waiting, absent))
    }

    /// Whether enough members exist.
    pub(crate) fn is_complete(&self) -> bool {
        self.waiting.len() >= self.missing() && self.short_role.is_none()
    }
}

/// Orders pods by how much they ask for, devices first.
pub(crate) fn size(pod: &Pod) -> (Amount, Amount, Amount) {
    let requests = &pod.spec.requests;
    let devices = requests.amounts().filter(|(name, _)| is_extended(name)).map(|(_, amount)| amount);
    (devices.fold(0, Amount::saturating_add), requests.amount(CPU), requests.amount(MEMORY))
}

pub(crate) fn minimum_of(state: &State, pod: &Pod) -> Option<usize> {
    state.gang_in_profile(pod)?.minimum
}

/// Whether the member is bound or its Binding has been sent, and it is neither finished nor terminating.
pub(crate) fn is_bound(cluster: &Cluster, member: &Pod) -> bool {
    let placement = cluster.placement(&member.key);
    member.deletion.is_none() && placement.is_some_and(|it| it.sent().is_some() || it.pod.node.is_some())
}

/// Whether `pod` joins a gang that is running or partly done. A job whose pods have all failed or been deleted starts
/// over as a whole. So does a new job that reuses the name of a gang which has ended.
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
    cluster.members(gang).any(|member| is_bound(cluster, member))
        || ((1..minimum).contains(&succeeded().count()) && may_be_a_replacement())
        || succeeded().any(|member| pod.owner.is_some() && member.owner == pod.owner)
}

/// The members that count towards the minimum: those that are bound, and those that have succeeded.
fn placed_members(cluster: &Cluster, gang: &Key) -> usize {
    cluster
        .members(gang)
        .filter(|member| is_bound(cluster, member) || member.phase == Phase::Succeeded)
        .count()
}

/// For a member of a started gang: the pods that must find room together, with it first. Evicting for one member is
/// wasted unless the gang then has its minimum. `None` if too few exist.
pub(super) fn with_other_missing(state: &State, pod: &Arc<Pod>) -> Option<(Vec<Arc<Pod>>, Need)> {
    let (cluster, mut pods) = (&state.cluster, vec![pod.clone()]);
    let members = || cluster.gang_of(&pod.key).into_iter().flat_map(|gang| cluster.members(gang));
    let has_room = |it: &Pod| it.deletion.is_none() && cluster.placement(&it.key).is_some();
    let placed = members().filter(|it| has_room(it) || it.phase == Phase::Succeeded).count();
    let count = minimum_of(state, pod).unwrap_or(0).saturating_sub(placed).max(1);
    if count > 1 {
        let waits =
            |it: &&Arc<Pod>| it.key != pod.key && it.needs_node() && cluster.serves(it) && !has_room(it);
        pods.extend(members().filter(waits).cloned());
    }
    (pods.len() >= count).then_some((pods, Need { count, mandatory: vec![0] }))
}

/// Whether the pod's gang has members running and is below its minimum. Their room is idle until this pod runs.
pub(crate) fn is_needed_by_started_gang(state: &State, pod: &Pod) -> bool {
    let cluster = &state.cluster;
    state.gang_named_by(pod).zip(minimum_of(state, pod)).is_some_and(|(gang, minimum)| {
        cluster.members(&gang).any(|member| is_bound(cluster, member))
            && placed_members(cluster, &gang) < minimum
    })
}
