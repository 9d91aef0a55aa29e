//! The checks of each eviction.

use berth_engine::{Eviction, EvictionCause, Request};
use berth_model::{Phase, Pod};

use crate::{state::Invariant, world::World};

impl World {
    /// Checks an eviction as it is sent, against what the scheduler has seen.
    pub(crate) fn check_eviction(&mut self, request: &Request) {
        let (victim, least) = match request {
            Request::MarkVictim { pod, .. } | Request::Delete { pod } => (pod, pod.spec.priority + 1),
            Request::Evict { pod } if pod.owner.is_some() => (pod, pod.spec.priority),
            Request::Evict { pod } => (pod, i32::MAX),
            _ => return,
        };
        let shown = self.process.as_ref().expect("only a living process writes").engine.planner().cluster();
        let has_place = |pod: &Pod| {
            pod.nominated.is_some() || shown.placement(&pod.key).is_some() || pod.phase == Phase::Succeeded
        };
        let is_complete = |pod: &Pod| {
            self.shapes[&pod.uid].gang.is_none_or(|gang| {
                let members = shown.pods().filter(|it| self.shapes[&it.uid].gang == Some(gang));
                members.filter(|it| has_place(it)).count() >= gang.minimum
            })
        };
        let is_nominated = |pod: &Pod| pod.node.is_none() && pod.nominated.is_some();
        let may_reclaim = |pod: &Pod| {
            let [team, of_victim] = [&pod.uid, &victim.uid].map(|uid| self.shapes[uid].team);
            team.is_some() && team != of_victim && !matches!(request, Request::Evict { .. })
        };
        let newcomer = shown
            .pods()
            .find(|pod| {
                is_nominated(pod) && (pod.spec.priority >= least || may_reclaim(pod)) && is_complete(pod)
            })
            .map(|pod| self.shapes[&pod.uid]);
        match newcomer {
            Some(shape) if shape.gang.is_some() => self.count("evicting while a gang is nominated"),
            Some(_) => {}
            None => self.violate(Invariant::CompletePlans, format!("{} is evicted for nobody", victim.uid)),
        }
    }

    pub(crate) fn check_turns(&mut self, Eviction { victim, beneficiary, cause, .. }: Eviction) {
        self.log(|| format!("{} was evicted for {beneficiary:?}: {cause:?}", victim.uid));
        self.check_guarantee(&victim, beneficiary.as_ref());
        if cause == EvictionCause::Guarantee {
            self.count("reclaimed");
        }
        let evicted = self.shapes[&victim.uid];
        let newcomer =
            beneficiary.and_then(|key| self.server.pods.get(&key.name)).map(|pod| self.shapes[&pod.uid]);
        if let Some(newcomer) = newcomer
            && let Some((loser, winner)) = evicted.owner.zip(newcomer.owner)
            && loser != winner
        {
            *self.evicted_for.entry((loser, winner)).or_default() += 1;
            // One return is fair between teams, since either may have begun or ceased to borrow meanwhile.
            let allowed = usize::from(evicted.team != newcomer.team);
            if [(loser, winner), (winner, loser)].iter().all(|it| self.evicted_for.get(it) > Some(&allowed)) {
                self.violate(
                    Invariant::NoEvictionCycle,
                    format!("rs{winner} and rs{loser} have evicted each other"),
                );
            }
        }
    }
}
