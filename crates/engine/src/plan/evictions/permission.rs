//! Which pods may be taken as victims, by cause.

use std::{cell::Cell, sync::Arc};

use berth_model::{Key, Pod};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashSet;

use super::claimant::{Claimant, Standing};
use crate::{
    cluster::given_up_at,
    framework::{ClusterEvents, PreemptionMode, PreemptionSettings, RetryHint},
    plan::{
        make_room::expected_gone,
        members::Members,
        placed::{EvictionCause, Plan},
    },
    state::State,
};

pub(in crate::plan) struct Permission {
    grounds: Grounds,
    pub(super) claimant: Option<Claimant>,
    /// The newcomers' profile, and the lowest priority in their gang.
    profile: usize,
    pub(in crate::plan) priority: i32,
    pub(in crate::plan) mode: PreemptionMode,
    /// The newcomers, and the pods that are being evicted for them already.
    pub(super) newcomers: FxHashSet<Key>,
    pub(in crate::plan) known_victims: FxHashSet<Key>,
    min_runtime: SignedDuration,
    pub(super) now: Timestamp,
    /// Set once a pod was passed over that the cause alone would allow. It says when that may change.
    withheld: Cell<Option<RetryHint>>,
    /// Whether such a pod was passed over because a guarantee covers it.
    has_met_guarantee: Cell<bool>,
}

enum Grounds {
    /// The victim's priority is lower, or it borrows what the newcomers' team was promised.
    Priority,
    /// The victim is movable, and gets another place.
    Move {
        /// When the newcomers were created, and how long a pod waits before others move for it.
        created: Timestamp,
        after: SignedDuration,
        /// The running pods that are being moved for others. They count against their budgets.
        underway: Vec<Arc<Pod>>,
    },
}

impl Permission {
    pub(in crate::plan) fn by_priority(state: &State, members: &Members) -> Self {
        let profile = members.pods.first().map_or(0, |pod| state.profile_of(pod));
        let PreemptionSettings { mode, min_runtime } = state.preemption_settings(profile);
        let nominations = members.pods.iter().filter_map(|pod| state.nominations.get(&pod.key));
        let permission = Self {
            grounds: Grounds::Priority,
            claimant: Claimant::of(state, members),
            profile,
            priority: members.with_their_gang(state).map(|pod| pod.spec.priority).min().unwrap_or(i32::MIN),
            mode,
            newcomers: members.pods.iter().map(|pod| pod.key.clone()).collect(),
            known_victims: nominations.flat_map(|it| &it.victims).cloned().collect(),
            min_runtime,
            now: members.now,
            withheld: Cell::default(),
            has_met_guarantee: Cell::default(),
        };
        if permission.may_reclaim() {
            permission.note_guarantee();
        }
        permission
    }

    pub(in crate::plan) fn by_move(state: &State, members: &Members, after: SignedDuration) -> Self {
        let base = Self::by_priority(state, members);
        let underway =
            state.moves_underway().filter(|pod| !base.known_victims.contains(&pod.key)).cloned().collect();
        let created = members.pods.iter().map(|pod| pod.created).max().unwrap_or(base.now);
        Self { grounds: Grounds::Move { created, after, underway }, ..base }
    }

    pub(super) fn cause(&self) -> EvictionCause {
        match self.grounds {
            Grounds::Priority => EvictionCause::Priority,
            Grounds::Move { .. } => EvictionCause::Move,
        }
    }

    /// Whether each victim needs another place, and no budget may be broken.
    pub(super) fn is_move(&self) -> bool {
        self.cause() == EvictionCause::Move
    }

    /// A terminating pod's room is used whatever the cause.
    pub(in crate::plan) fn may_remove(&self, state: &State, pod: &Pod) -> bool {
        match self.stuck_at(pod) {
            Some(stuck_at) => self.now < stuck_at,
            None => self.has_grounds(state, pod) && self.is_old_enough(pod),
        }
    }

    fn has_grounds(&self, state: &State, pod: &Pod) -> bool {
        let is_outranked = pod.spec.priority < self.priority;
        let Grounds::Move { created, after, underway } = &self.grounds else {
            return (is_outranked || self.may_reclaim())
                && match self.standing(state, pod) {
                    Standing::ByPriority => is_outranked,
                    standing => standing == Standing::Borrower,
                };
        };
        // It may have been let in by moving the pod that the newcomer replaces, which must not take that room back.
        let bound = pod.scheduled.as_ref().and_then(|it| it.since);
        let was_let_in = pod.created < *created
            && bound.is_some_and(|bound| bound >= *created && bound.duration_since(pod.created) >= *after);
        pod.spec.priority <= self.priority
            && pod.node.is_some()
            && state.cluster.serves(pod)
            && state.cluster.gang_of(&pod.key).is_none()
            && state.defragmentation().is_some_and(|it| it.is_movable(pod))
            && !was_let_in
            && self.standing(state, pod) != Standing::Covered
            && underway.iter().all(|other| other.key != pod.key)
            // An extender cannot be asked about a replacement that does not exist yet.
            && !state.is_filtered_by_extender(pod)
            && state.moves.refused_until(pod, self.now).inspect(|&at| self.withhold(RetryHint::at(Some(at)))).is_none()
    }

    pub(super) fn standing(&self, state: &State, pod: &Pod) -> Standing {
        let Some(claimant) = &self.claimant else { return Standing::ByPriority };
        let standing = claimant.standing(state, pod, self.known_victims.contains(&pod.key));
        if standing == Standing::Covered {
            self.note_guarantee();
        }
        standing
    }

    /// Whom a guarantee covers changes with any pod of a team, on any node.
    pub(super) fn note_guarantee(&self) {
        self.has_met_guarantee.set(true);
        self.withhold(RetryHint::on(ClusterEvents::POD_ADDED | ClusterEvents::POD_REMOVED));
    }

    /// Whether a guarantee has allowed or forbidden anything so far.
    pub(in crate::plan) fn involves_guarantee(&self) -> bool {
        self.has_met_guarantee.get()
    }

    /// Whether a guarantee would cover the newcomers, so that they may take back what other teams borrow.
    pub(in crate::plan) fn may_reclaim(&self) -> bool {
        !self.is_move() && self.claimant.as_ref().is_some_and(Claimant::may_reclaim)
    }

    /// Whether some pod might give way to the newcomers under a max: one of their own team that has a lower priority, or
    /// a borrower under the same parent.
    pub(in crate::plan) fn may_displace(&self, state: &State) -> bool {
        let team = self.claimant.as_ref().filter(|_| !self.is_move()).map(|it| it.team);
        team.zip(state.teams()).is_some_and(|(team, teams)| {
            let account = teams.account(team);
            let has_siblings = account.parent.is_some_and(|parent| teams.account(parent).has_max);
            account.has_max
                && (account.has_priority_below(self.priority) || (has_siblings && self.may_reclaim()))
        })
    }

    /// Sets the cause of a plan that takes back what was borrowed. It is void if its pods turn out not to be covered.
    pub(in crate::plan) fn confirm(&self, state: &mut State, mut plan: Plan) -> Option<Plan> {
        let Some(claimant) = self.claimant.as_ref().filter(|_| self.may_reclaim()) else { return Some(plan) };
        let victims = plan.evictions.iter().chain(plan.awaits.iter().filter(|pod| pod.preempted));
        let borrowers = victims.filter(|pod| claimant.standing(state, pod, true) == Standing::Borrower);
        let borrowers: Vec<_> = borrowers.cloned().collect();
        if !borrowers.is_empty() && claimant.confirms(state, &plan, &borrowers) {
            plan.cause = EvictionCause::Guarantee;
        } else if plan.evictions.iter().any(|pod| pod.spec.priority >= self.priority) {
            return None;
        }
        Some(plan)
    }

    /// A pod that is only booked has done no work, so it may lose its booking.
    fn is_old_enough(&self, pod: &Pod) -> bool {
        let from = pod.started.unwrap_or(self.now).saturating_add(self.min_runtime).unwrap_or(Timestamp::MAX);
        let is_old_enough = self.min_runtime.is_zero() || pod.node.is_none() || from <= self.now;
        if !is_old_enough {
            self.withhold(RetryHint::at(Some(from)));
        }
        is_old_enough
    }

    /// When a terminating pod's room is no longer counted on. A pod that may have been evicted for the newcomers is
    /// awaited longer, since giving up on it means evicting twice.
    pub(in crate::plan) fn stuck_at(&self, pod: &Pod) -> Option<Timestamp> {
        let may_be_ours = pod.spec.priority < self.priority
            || (self.is_move() && pod.spec.priority == self.priority)
            || (self.may_reclaim() && pod.preempted);
        if may_be_ours { given_up_at(pod) } else { expected_gone(pod) }
    }

    /// Marks the pods whose eviction, after those of `before` and in this order, would break a disruption budget.
    pub(super) fn over_budget<'a>(
        &'a self,
        state: &State,
        before: impl Iterator<Item = &'a Pod>,
        pods: &[&'a Pod],
    ) -> Vec<bool> {
        let mut all: Vec<_> = before.collect();
        if let Grounds::Move { underway, .. } = &self.grounds {
            all.extend(underway.iter().map(Arc::as_ref));
        }
        all.extend(pods);
        let mut protected = vec![false; all.len()];
        match (&self.grounds, state.disruption(self.profile), state.defragmentation()) {
            (Grounds::Priority, Some(plugin), _) => plugin.protect(&all, &mut protected),
            (Grounds::Move { .. }, _, Some(plugin)) => plugin.protect(&all, &mut protected),
            _ => {}
        }
        protected.split_off(all.len() - pods.len())
    }

    pub(super) fn withhold(&self, hint: RetryHint) {
        self.withheld.set(Some(self.withheld.get().unwrap_or_default().or(hint)));
    }

    pub(in crate::plan) fn withheld(&self) -> Option<RetryHint> {
        self.withheld.get()
    }
}
