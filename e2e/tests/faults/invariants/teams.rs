//! The checks of teams, counted in CPUs and independently of the engine.

use berth_model::{Key, Pod};

use crate::{
    state::{Fault, Invariant, Shape, TEAMS, timestamp},
    world::World,
};

/// Berth gives up on a pod a minute after its grace period, by a clock that may be a little wrong.
const MAY_BE_GIVEN_UP_AFTER: u64 = 40_000;

impl World {
    fn cpus_of<'a>(&self, team: usize, pods: impl Iterator<Item = &'a Pod>) -> u64 {
        let shapes = pods.filter(|pod| !pod.is_finished()).map(|pod| self.shapes[&pod.uid]);
        shapes.filter(|shape| shape.team == Some(team)).map(|shape| shape.cpus).sum()
    }

    /// Checks the team of a pod that has just been bound. Two processes that did not know of each other are exempt.
    pub(super) fn check_max(&mut self, bound: &Pod) {
        let (Some(team), origin) = (self.shapes[&bound.uid].team, self.origins[&bound.uid]) else { return };
        let may_be_given_up = |pod: &Pod| {
            let since = timestamp(self.now.saturating_sub(MAY_BE_GIVEN_UP_AFTER));
            pod.deletion.is_some_and(|at| at <= since || self.plan.faults.contains(&Fault::ClockSetBack))
        };
        let is_known = |pod: &Pod| {
            self.origins
                .get(&pod.uid)
                .is_some_and(|it| it.process == origin.process || !(it.is_stray || origin.is_stray))
        };
        let used = self
            .cpus_of(team, self.server.pods.values().filter(|pod| is_known(pod) && !may_be_given_up(pod)));
        if used > TEAMS[team].max {
            self.violate(Invariant::WithinMax, format!("{} brings team {team} to {used} CPUs", bound.uid));
        }
    }

    /// Notes which teams are over their guarantee, as the scheduler sees them.
    pub(crate) fn note_borrowers(&mut self) {
        let Some(process) = self.process.as_ref().filter(|_| self.plan.has_teams) else { return };
        let shown = process.engine.planner().cluster();
        let is_over = |&team: &usize| {
            let placed = shown.pods().filter(|pod| shown.placement(&pod.key).is_some());
            self.cpus_of(team, placed.map(|pod| &**pod)) > TEAMS[team].guarantee
        };
        for team in Vec::from_iter((0..TEAMS.len()).filter(is_over)) {
            self.borrowed_at.insert(team, self.server_time());
        }
    }

    /// A pod goes for another team only if its own has borrowed since the newcomer came.
    pub(super) fn check_guarantee(&mut self, victim: &Pod, beneficiary: Option<&Key>) {
        let Some(newcomer) = beneficiary.and_then(|key| self.server.pods.get(&key.name)) else { return };
        if let Some(team) =
            self.shapes[&victim.uid].team.filter(|&team| Some(team) != self.shapes[&newcomer.uid].team)
            && self.shapes[&newcomer.uid].gang.is_none()
            && self.borrowed_at.get(&team).is_none_or(|&at| at < newcomer.created)
            && self.process.iter().any(|it| {
                it.engine.planner().cluster().pod(&newcomer.key).is_some_and(|it| it.uid == newcomer.uid)
            })
        {
            self.violate(
                Invariant::GuaranteesHold,
                format!("{} is evicted for {}", victim.uid, newcomer.uid),
            );
        }
    }

    /// Whether this many more pods of a shape would keep its team within its guarantee, and within its max.
    pub(super) fn is_within(&self, shape: Shape, count: usize) -> (bool, bool) {
        let Some(team) = shape.team else { return (false, true) };
        let used = self.cpus_of(team, self.server.pods.values().filter(|pod| pod.node.is_some()));
        let used = used + shape.cpus * count as u64;
        (used <= TEAMS[team].guarantee, used <= TEAMS[team].max)
    }
}
