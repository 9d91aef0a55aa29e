//! Builders and a small cluster for the plugins' tests.

use berth_engine::{Decision, Explanation, NodeReport, Planner};
use berth_model::{Key, Kind, Labels, Object, Pod, tree};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Assembly, ProfileConfig, assemble};

#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub(crate) kind: Kind,
    pub(crate) json: Value,
}

/// A node with 8 CPUs, 16Gi and room for 110 pods.
pub(crate) fn node(name: &str) -> Manifest {
    let allocatable = json!({"cpu": "8", "memory": "16Gi", "pods": "110"});
    Manifest {
        kind: Kind::NODE,
        json: json!({"metadata": {"name": name}, "status": {"allocatable": allocatable}}),
    }
}

/// A pod for the scheduler `berth`, with one container that requests nothing.
pub(crate) fn pod(name: &str) -> Manifest {
    let spec = json!({"schedulerName": "berth", "containers": [{"name": "app"}]});
    Manifest {
        kind: Kind::POD,
        json: json!({"metadata": {"namespace": "default", "name": name}, "spec": spec}),
    }
}

/// An empty object in the namespace `default`.
pub(crate) fn object(kind: Kind, name: &str) -> Manifest {
    Manifest { kind, json: json!({"metadata": {"namespace": "default", "name": name}}) }
}

const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

impl Manifest {
    /// Marks the pod as terminating, with a grace period that ends this many seconds after a [`World`] starts.
    pub(crate) fn terminating(mut self, grace: i64) -> Self {
        self.json["metadata"]["deletionTimestamp"] = json!(START + jiff::SignedDuration::from_secs(grace));
        self
    }

    pub(crate) fn spec(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.json["spec"][key] = value.into();
        self
    }

    pub(crate) fn status(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.json["status"][key] = value.into();
        self
    }

    pub(crate) fn namespace(mut self, namespace: &str) -> Self {
        self.json["metadata"]["namespace"] = namespace.into();
        self
    }

    pub(crate) fn label(mut self, key: &str, value: &str) -> Self {
        self.json["metadata"]["labels"][key] = value.into();
        self
    }

    pub(crate) fn annotation(mut self, key: &str, value: &str) -> Self {
        self.json["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets a node's allocatable, or a limit of a pod's first container.
    pub(crate) fn resource(mut self, name: &str, quantity: &str) -> Self {
        match self.kind {
            Kind::NODE => self.json["status"]["allocatable"][name] = quantity.into(),
            _ => self.json["spec"]["containers"][0]["resources"]["limits"][name] = quantity.into(),
        }
        self
    }

    pub(crate) fn cpu(self, quantity: &str) -> Self {
        self.resource("cpu", quantity)
    }

    pub(crate) fn memory(self, quantity: &str) -> Self {
        self.resource("memory", quantity)
    }

    pub(crate) fn on(self, node: &str) -> Self {
        self.spec("nodeName", node)
    }

    pub(crate) fn decode(&self) -> Object {
        Object::from_json(self.kind, &self.json.to_string())
    }

    pub(crate) fn to_pod(&self) -> Pod {
        let Object::Pod(pod) = self.decode() else { panic!("not a pod: {self:?}") };
        *pod
    }
}

pub(crate) fn try_assemble(profiles: Value) -> Result<Assembly, tree::Fault> {
    let mut configs: Vec<ProfileConfig> = tree::read_strictly(&profiles)?;
    configs.iter_mut().enumerate().for_each(|(position, config)| config.position = position);
    assemble(&configs, &|_| Ok(None))
}

pub(crate) struct World {
    pub(crate) planner: Planner,
    pub(crate) now: Timestamp,
}

impl World {
    pub(crate) fn new(objects: impl IntoIterator<Item = Manifest>) -> Self {
        Self::with_profiles(json!([]), objects)
    }

    pub(crate) fn with_args(plugin: &str, args: Value, objects: impl IntoIterator<Item = Manifest>) -> Self {
        Self::with_profiles(json!([{"pluginConfig": [{"name": plugin, "args": args}]}]), objects)
    }

    pub(crate) fn with_profiles(profiles: Value, objects: impl IntoIterator<Item = Manifest>) -> Self {
        let planner = try_assemble(profiles).unwrap().planner;
        let mut world = Self { planner, now: START };
        objects.into_iter().for_each(|object| world.apply(object));
        world
    }

    pub(crate) fn apply(&mut self, object: Manifest) {
        self.planner.apply(object.decode(), self.now);
    }

    pub(crate) fn delete_pod(&mut self, name: &str) {
        self.planner.delete(Kind::POD, &Key::new("default", name), self.now);
    }

    pub(crate) fn explain(&mut self, pod: Manifest) -> Explanation {
        self.planner.explain(pod.to_pod(), self.now)
    }

    pub(crate) fn report(&self, node: &str) -> NodeReport {
        self.planner.report(self.planner.cluster().node_id(node).unwrap(), self.now)
    }

    /// The names of the nodes that fit, sorted.
    pub(crate) fn feasible(&mut self, pod: Manifest) -> Vec<String> {
        let fitting = self.explain(pod).nodes.into_iter().filter(|node| node.result.is_ok());
        let mut names: Vec<_> = fitting.map(|node| node.name.to_string()).collect();
        names.sort();
        names
    }

    pub(crate) fn fits(&mut self, pod: Manifest) -> bool {
        !self.feasible(pod).is_empty()
    }

    /// One scorer's weighted score for each node, in order of name.
    pub(crate) fn scores(&mut self, pod: Manifest, scorer: &str) -> Vec<f64> {
        let mut nodes = self.explain(pod).nodes;
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let share =
            |shares: Vec<(&str, f64)>| shares.into_iter().find(|(name, _)| *name == scorer).unwrap().1;
        nodes.into_iter().map(|node| share(node.result.unwrap().shares)).collect()
    }

    /// Binds and starts the pod, and returns its node and the Binding's annotations; or else its message.
    pub(crate) fn try_place(&mut self, pod: Manifest) -> Result<(String, Labels), String> {
        self.apply(pod.clone());
        let key = pod.to_pod().key;
        let seen = self.planner.cluster().pod(&key).unwrap().clone();
        match self.planner.decide(&self.planner.group_of(&seen), self.now) {
            Decision::Refuse(refusal) => Err(refusal.to_string()),
            Decision::Place(plan) => {
                self.planner.assume(&plan, self.now);
                let placed = plan.placement_of(&key).unwrap();
                Ok((placed.node_name.to_string(), placed.assignment.for_binding(self.now)))
            }
        }
    }

    pub(crate) fn place(&mut self, pod: Manifest) -> String {
        self.try_place(pod).unwrap().0
    }

    pub(crate) fn refusal(&mut self, pod: Manifest) -> String {
        self.try_place(pod).unwrap_err()
    }
}
