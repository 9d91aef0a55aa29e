//! The checks at the end of a run.

use berth_engine::Planner;
use berth_model::{Kind, Pod};
use jiff::Timestamp;

use super::Invariant;
use crate::{cluster::LOCK, scheduler::planner, world::World};

impl World {
    pub(crate) fn check_at_rest(&mut self) {
        let locked =
            self.server.nodes.values().find_map(|node| Some((&node.name, node.annotations.get(LOCK)?)));
        if let Some((node, lock)) = locked {
            self.breach(Invariant::NoLockLeft, format!("{node} has the lock {lock}"));
        }
        let unbound: Vec<_> = self.server.pods.values().filter(|pod| pod.node.is_none()).cloned().collect();
        for pod in unbound {
            self.count("refused");
            if let Some(node) = self.room_for(&pod) {
                self.breach(
                    Invariant::BoundIfItFits,
                    format!("{} fits {node}: {:?}", pod.uid, pod.scheduled),
                );
            }
            // An error, a wait or a nomination is out of date by now.
            let says_why = pod.scheduled.as_ref().is_some_and(|condition| {
                !condition.holds && condition.reason == "Unschedulable" && !condition.message.is_empty()
            });
            if !says_why || pod.nominated.is_some() {
                let detail = format!("{} shows {:?}, nominated {:?}", pod.uid, pod.scheduled, pod.nominated);
                self.breach(Invariant::SaysWhy, detail);
            }
        }
        self.compare_with_rebuild();
    }

    /// A node that has room for the pod, if need be once lesser pods are evicted.
    fn room_for(&self, pod: &Pod) -> Option<&str> {
        let shape = self.shapes[&pod.uid];
        let is_open = |name| self.server.nodes.get(name).is_some_and(|node| !node.unschedulable);
        let stays = |other: &Pod| self.shapes[&other.uid].priority >= shape.priority;
        let mut machines = self.machines.iter().filter(|machine| is_open(&machine.name));
        let found =
            machines.find(|machine| self.use_of(&machine.name, stays).leaves_room_for(shape, machine));
        found.map(|machine| machine.name.as_str())
    }

    fn compare_with_rebuild(&mut self) {
        let process = self.process.as_ref().expect("the last process lives");
        let (mut rebuilt, now) = (planner(), process.clock(self.now));
        for kind in [Kind::NODE, Kind::POD] {
            self.server.list(kind).into_iter().for_each(|object| rebuilt.apply(object, now));
        }
        if let Some(difference) = difference(process.engine.planner(), &rebuilt, now) {
            self.breach(Invariant::EqualsRebuild, difference);
        }
    }
}

/// Compares the pods, where they count, the nodes, and the plugins' accounts of each.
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
            let (report, problems) = (planner.report(id, now), planner.chores(id, now).problems);
            (cluster.node_name(id).clone(), cluster.node(id).cloned(), report, problems)
        };
        let mut nodes: Vec<_> = cluster.nodes().iter().map(account).collect();
        nodes.sort_by(|a, b| a.0.cmp(&b.0));
        nodes
    };
    first_difference(&pods(live), &pods(rebuilt)).or_else(|| first_difference(&nodes(live), &nodes(rebuilt)))
}

fn first_difference<T: PartialEq + std::fmt::Debug>(live: &[T], rebuilt: &[T]) -> Option<String> {
    let at = (0..live.len().max(rebuilt.len())).find(|&at| live.get(at) != rebuilt.get(at))?;
    Some(format!("the engine has {:?}, a rebuild {:?}", live.get(at), rebuilt.get(at)))
}
