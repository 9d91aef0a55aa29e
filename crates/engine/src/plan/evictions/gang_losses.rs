//! What a victim costs its gang.

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
    sync::Arc,
};

use berth_model::{Key, Phase, Pod, Text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::permission::Permission;
use crate::{
    framework::{ClusterEvents, RetryHint},
    plan::{group::minimum_of, make_room::Victim},
    state::State,
};

/// Each gang as it stood before the search. A gang must be looked up before a trial removes one of its members.
#[derive(Default)]
pub(super) struct GangLosses {
    standings: RefCell<FxHashMap<Key, Rc<Standing>>>,
    /// The victims of other pods. They count as lost, since the watch may not show them terminating yet.
    leaving: OnceCell<FxHashSet<Key>>,
}

#[derive(Default)]
pub(super) struct Standing {
    /// The members that count towards its minimum, and that minimum.
    counted: usize,
    minimum: usize,
    /// The same for each role that has a minimum, with the members' names.
    roles: Vec<(FxHashSet<Key>, usize)>,
    /// If the gang is evicted only as a whole, its members on nodes.
    pub(super) whole: Vec<Victim>,
    /// Whether some of those may not be evicted, so that the gang must keep its minimum.
    pub(super) must_stay: bool,
}

impl Standing {
    /// Whether the gang is below a minimum without these members.
    pub(super) fn is_broken_by(&self, lost: &[&Key]) -> bool {
        let is_short = |(members, minimum): &(FxHashSet<Key>, usize)| {
            members.len() < minimum.saturating_add(lost.iter().filter(|&&key| members.contains(key)).count())
        };
        self.counted < self.minimum.saturating_add(lost.len()) || self.roles.iter().any(is_short)
    }
}

impl GangLosses {
    pub(super) fn look_up(
        &self,
        state: &State,
        permission: &Permission,
        gang: &Key,
        member: &Pod,
    ) -> Rc<Standing> {
        let mut standings = self.standings.borrow_mut();
        standings
            .entry(gang.clone())
            .or_insert_with(|| Rc::new(self.count(state, permission, gang, member)))
            .clone()
    }

    /// For a gang that has been looked up.
    pub(super) fn of(&self, gang: &Key) -> Rc<Standing> {
        self.standings.borrow().get(gang).cloned().unwrap_or_default()
    }

    fn count(&self, state: &State, permission: &Permission, gang: &Key, member: &Pod) -> Standing {
        let cluster = &state.cluster;
        let leaving = self.leaving.get_or_init(|| {
            let others = state.nominations.iter().filter(|it| !permission.newcomers.contains(&it.pod.key));
            others.flat_map(|it| &it.victims).cloned().collect()
        });
        let placement = |pod: &Arc<Pod>| cluster.placement(&pod.key).filter(|_| pod.deletion.is_none());
        let counts = |pod: &&Arc<Pod>| {
            pod.phase == Phase::Succeeded || (placement(pod).is_some() && !leaving.contains(&pod.key))
        };
        let counted: Vec<_> = cluster.members(gang).filter(counts).collect();
        let in_role = |(role, minimum): &(Text, usize)| {
            let members = counted.iter().filter(|pod| state.role_of(pod) == Some(role));
            (members.map(|pod| pod.key.clone()).collect(), *minimum)
        };
        let mut standing = Standing {
            counted: counted.len(),
            minimum: minimum_of(state, member).unwrap_or(counted.len()),
            roles: state.role_minimums(member).iter().map(in_role).collect(),
            ..Standing::default()
        };
        if state.groupings(member).any(|it| it.is_evicted_whole(member, state.profile_of(member))) {
            for placement in cluster.members(gang).filter_map(placement) {
                // A pod whose Binding is in flight can be evicted only once it is seen bound.
                if placement.sent().is_some() {
                    permission.withhold(RetryHint::on(ClusterEvents::POD_STATUS));
                    standing.must_stay = true;
                } else if !permission.may_remove(state, &placement.pod) {
                    permission.withhold(RetryHint::on(ClusterEvents::POD_REMOVED));
                    standing.must_stay = true;
                }
                standing.whole.push(Victim { gang: Some(gang.clone()), ..Victim::new(placement.clone()) });
            }
        }
        standing
    }
}
