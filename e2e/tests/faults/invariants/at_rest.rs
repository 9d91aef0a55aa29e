//! The checks at the end of a run.

use berth_engine::{Planner, Watch};
use berth_model::{Pod, Text};
use jiff::Timestamp;

use super::gangs::GangState;
use crate::{
    cluster::lock_of,
    state::{Invariant, Shape},
    world::World,
};

impl World {
    pub(crate) fn check_at_rest(&mut self) {
        let locked = self.server.nodes.values().find_map(|node| Some((&node.name, lock_of(node)?)));
        if let Some((node, lock)) = locked {
            self.violate(Invariant::NoLockLeft, format!("{node} has the lock {lock}"));
        }
        self.check_claims_at_rest();
        let unbound: Vec<_> = self.server.pods.values().filter(|pod| pod.node.is_none()).cloned().collect();
        unbound.iter().for_each(|pod| self.check_unbound(pod, &unbound));
        self.compare_with_rebuild();
    }

    fn check_unbound(&mut self, pod: &Pod, unbound: &[Pod]) {
        let shape = self.shapes[&pod.uid];
        self.count(if shape.gang.is_some() { "refused in a gang" } else { "refused" });
        // How many of its shape must fit together, if any could.
        let needed = match shape.gang.map(|gang| (gang, self.gang_state(gang, self.server.pods.values()))) {
            None | Some((_, GangState::Started)) => Some(1),
            Some((gang, GangState::Complete)) => Some(gang.minimum),
            Some((_, GangState::Incomplete)) => None,
        };
        let shows = format!("{} shows {:?}, nominated {:?}", pod.uid, pod.scheduled, pod.nominated);

        let is_rival = |other: &&Pod| {
            other.uid != pod.uid && (shape.gang.is_none() || self.shapes[&other.uid].gang != shape.gang)
        };
        let held: Vec<_> =
            unbound.iter().filter(is_rival).filter_map(|other| other.nominated.as_ref()).collect();
        // A started gang preempts only for all the members that it lacks.
        let preempts = needed != Some(1) || shape.gang.is_none();
        let (is_covered, is_within_max) = self.is_within(shape, needed.unwrap_or(1));
        let is_owed = |other: &Pod| {
            self.shapes[&other.uid].team != shape.team && self.is_within(self.shapes[&other.uid], 1).0
        };
        let spares_own_team = !is_covered && self.is_within(shape, 0).0 && unbound.iter().any(is_owed);
        // Of other teams' pods, only those that have no guarantee at all are counted on here.
        let stays = |other: &Pod| match self.shapes[&other.uid] {
            _ if !preempts => true,
            Shape { team: None, .. } if is_covered => false,
            Shape { team: Some(team), .. } if Some(team) != shape.team || spares_own_team => true,
            other => other.priority >= shape.priority,
        };
        if is_within_max && needed.is_some_and(|needed| self.room_for(shape, &held, stays) >= needed) {
            self.violate(Invariant::BoundIfItFits, shows.clone());
        }

        // An error, a wait for a lock or a preemption is out of date by now.
        if !is_within_max {
            self.count("refused at a max");
        }
        let reason = if needed.is_some() && is_within_max { "Unschedulable" } else { "Waiting" };
        // A pod that no departure could help is not retried when its team reaches its max.
        let is_either = !is_within_max && self.room_for(shape, &[], |_| false) == 0;
        let told = pod
            .scheduled
            .as_ref()
            .filter(|told| !told.holds && (told.reason == reason || is_either) && !told.message.is_empty());
        if told.is_none_or(|told| told.message.contains("Room is held") != pod.nominated.is_some()) {
            self.violate(Invariant::SaysWhy, shows.clone());
        }

        let deserves_hold = self.plan.holds_room
            && needed.is_some_and(|needed| self.room_for(shape, &[], |_| false) >= needed);
        let is_sound = if pod.nominated.is_some() {
            self.count("holding room");
            deserves_hold
        } else {
            // A gang's hold is not required: it cannot use room that its own members occupy, which `room_for`
            // counts as free here.
            !deserves_hold || !is_within_max || shape.gang.is_some() || !held.is_empty()
        };
        if !is_sound {
            self.violate(Invariant::SoundHolds, shows);
        }
    }

    /// How many pods of this shape the open nodes would take, beside the pods that stay.
    fn room_for(&self, shape: Shape, closed: &[&Text], stays: impl Fn(&Pod) -> bool) -> usize {
        let is_open = |name| {
            !closed.contains(&name) && self.server.nodes.get(name).is_some_and(|node| !node.unschedulable)
        };
        let machines = self.machines.iter().filter(|machine| is_open(&machine.name));
        machines.map(|machine| self.usage_of(&machine.name, &stays).room_for(shape, machine)).sum()
    }

    fn compare_with_rebuild(&mut self) {
        let process = self.process.as_ref().expect("the last process lives");
        let (mut rebuilt, now) = (self.planner(), process.clock(self.now));
        for Watch { kind, .. } in rebuilt.watches() {
            let objects = self.server.list(kind).into_iter().chain(self.fixed_objects(kind));
            objects.for_each(|object| rebuilt.apply(object, now));
        }
        if let Some(difference) = difference(process.engine.planner(), &rebuilt, now) {
            self.violate(Invariant::EqualsRebuild, difference);
        }
    }
}

/// Compares the pods, where they count, the nodes, the plugins' accounts of each, and the teams.
fn difference(live: &Planner, rebuilt: &Planner, now: Timestamp) -> Option<String> {
    let pods = |planner: &Planner| {
        let cluster = planner.cluster();
        let place = |pod: &Pod| cluster.placement(&pod.key).map(|it| cluster.node_name(it.node).clone());
        let mut pods: Vec<_> = cluster.pods().map(|pod| (pod.clone(), place(pod))).collect();
        pods.sort_by(|a, b| a.0.key.cmp(&b.0.key));
        pods
    };
    let nodes = |planner: &Planner| {
        let cluster = planner.cluster();
        let account = |id| {
            let (report, problems) = (planner.report(id, now), planner.reconcile(id, now).problems);
            (cluster.node_name(id).clone(), cluster.node(id).cloned(), report, problems)
        };
        let mut nodes: Vec<_> = cluster.nodes().iter().map(account).collect();
        nodes.sort_by(|a, b| a.0.cmp(&b.0));
        nodes
    };
    first_difference(&pods(live), &pods(rebuilt))
        .or_else(|| first_difference(&nodes(live), &nodes(rebuilt)))
        .or_else(|| first_difference(&live.team_usage(), &rebuilt.team_usage()))
}

fn first_difference<T: PartialEq + std::fmt::Debug>(live: &[T], rebuilt: &[T]) -> Option<String> {
    let at = (0..live.len().max(rebuilt.len())).find(|&at| live.get(at) != rebuilt.get(at))?;
    Some(format!("the engine has {:?}, a rebuild {:?}", live.get(at), rebuilt.get(at)))
}
