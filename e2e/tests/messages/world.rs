//! The engine with the default plugins, shown a seeded cluster.

use berth_engine::{Decision, Diagnosis, Planner, Refusal};
use berth_model::{Key, Kind, Object, Pod};
use jiff::Timestamp;
use serde_json::Value;

use super::clusters::{GANG, SeededCluster};

const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub(crate) struct World(Planner);

impl World {
    pub(crate) fn of(cluster: &SeededCluster) -> Self {
        let mut world = Self(berth_plugins::assemble(&[], &|_| Ok(None)).unwrap().planner);
        let watches = world.0.watches();
        for object in cluster.objects.iter().chain(&cluster.pending) {
            let kind = watches.iter().find(|watch| object["kind"] == watch.kind.name).unwrap().kind;
            world.0.apply(Object::from_json(kind, &object.to_string()), NOW);
        }
        assert_eq!(world.0.take_warnings(), [""; 0]);
        world
    }

    pub(crate) fn add(&mut self, pod: &Value) {
        self.0.apply(Object::from_json(Kind::POD, &pod.to_string()), NOW);
    }

    pub(crate) fn remove(&mut self, pod: &Key) {
        self.0.delete(Kind::POD, pod, NOW);
    }

    /// What the scheduler would write on the pod, or `None` if it would place it with its gang.
    pub(crate) fn refusal(&mut self, pod: &Value) -> Option<Refusal> {
        let pod = self.0.cluster().pod(&key_of(pod)).unwrap().clone();
        match self.0.decide(&self.0.group_of(&pod), NOW) {
            Decision::Place(_) => None,
            Decision::Refuse(refusal) => Some(refusal),
        }
    }

    /// What `explain` would say of a pod that is refused.
    pub(crate) fn explain(&mut self, pod: &Value) -> (Refusal, Diagnosis) {
        let pod = Pod::clone(self.0.cluster().pod(&key_of(pod)).unwrap());
        let refusal =
            self.0.explain(pod.clone(), NOW).refusal.expect("explain refuses what the scheduler does");
        let diagnosis = self.0.diagnose(pod, &refusal, NOW);
        (refusal, diagnosis)
    }
}

pub(crate) fn key_of(object: &Value) -> Key {
    let field = |name| object["metadata"][name].as_str().unwrap_or_default();
    Key::new(field("namespace"), field("name"))
}

pub(crate) fn is_in_gang(pod: &Value) -> bool {
    pod["metadata"]["labels"][GANG].is_string()
}
