//! Random clusters. Each is small and draws on few names, so that its rules run into each other.

mod pods;
mod storage;

use std::cell::RefCell;

use berth_e2e::{Cluster, node};
use fastrand::Rng;
use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use crate::oracle::{items, name_of, text};

pub(crate) const NODES: usize = 50;
pub(crate) const PENDING_PODS: usize = 200;
const PLACED_PODS: usize = 70;

const HOST: &str = "kubernetes.io/hostname";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
const ZONES: [&str; 3] = ["a", "b", "c"];
const NAMESPACES: [&str; 3] = ["default", "default", "shop"];
const APPS: [&str; 4] = ["web", "db", "cache", "queue"];
const IMAGES: [&str; 3] = ["small:1", "large:1", "huge"];

/// Draws through a shared reference, so that draws can nest.
struct Dice(RefCell<Rng>);

impl Dice {
    fn below(&self, limit: usize) -> usize {
        self.0.borrow_mut().usize(..limit)
    }

    fn percent(&self, chance: usize) -> bool {
        self.below(100) < chance
    }

    fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Null, which the API server takes as absent, the rest of the time.
    fn maybe(&self, chance: usize, value: impl Into<Value>) -> Value {
        if self.percent(chance) { value.into() } else { Value::Null }
    }

    /// From one to `most` values.
    fn some(&self, most: usize, draw: impl Fn() -> Value) -> Value {
        (0..=self.below(most)).map(|_| draw()).collect()
    }

    fn node_name(&self) -> String {
        format!("n{}", self.below(NODES))
    }

    fn node_term(&self) -> Value {
        let rule = || match self.below(7) {
            0 | 1 => rule(ZONE, "In", self.some(2, || self.pick(&ZONES).into())),
            2 => rule(ZONE, "NotIn", json!([self.pick(&ZONES)])),
            3 => rule("rack", self.pick(&["Exists", "DoesNotExist"]), Value::Null),
            4 | 5 => rule("rack", self.pick(&["Gt", "Lt"]), json!([self.below(6).to_string()])),
            _ => rule(HOST, "In", self.some(6, || self.node_name().into())),
        };
        let by_name =
            self::rule("metadata.name", self.pick(&["In", "NotIn", "NotIn"]), json!([self.node_name()]));
        json!({"matchExpressions": self.maybe(90, self.some(2, rule)), "matchFields": self.maybe(10, [by_name])})
    }

    fn node_selector(&self) -> Value {
        json!({"nodeSelectorTerms": self.some(2, || self.node_term())})
    }

    fn node(&self, index: usize) -> Value {
        let name = format!("n{index}");
        let labels = json!({
            HOST: self.maybe(95, if self.percent(90) { &name } else { "shared" }),
            ZONE: self.maybe(85, self.pick(&ZONES)),
            REGION: self.maybe(60, self.pick(&ZONES)),
            BETA_ZONE: self.maybe(10, self.pick(&ZONES)),
            BETA_REGION: self.maybe(10, self.pick(&ZONES)),
            "rack": self.maybe(80, self.below(6).to_string()),
        });
        let images =
            IMAGES.iter().zip([40, 400, 1500]).filter(|_| self.percent(40)).map(|(image, mebibytes)| {
                let name = if image.contains(':') { image.to_string() } else { format!("{image}:latest") };
                json!({"names": [name], "sizeBytes": mebibytes << 20})
            });
        let mut node = node(&name)
            .cpu(self.pick(&["2", "3500m", "8", "16"]))
            .memory(self.pick(&["4Gi", "7G", "32Gi"]))
            .resource("pods", self.pick(&["3", "20", "110", "110"]))
            .resource("ephemeral-storage", self.pick(&["1Gi", "20Gi"]))
            .resource("example.com/widget", self.pick(&["0", "2", "8"]))
            .with(json!({
                "metadata": {"labels": labels},
                "spec": {"unschedulable": self.percent(5)},
                "status": {"images": images.collect::<Value>()},
            }));
        for (chance, taint) in [
            (10, "gpu=yes:NoSchedule"),
            (4, "down:NoExecute"),
            (20, "spot:PreferNoSchedule"),
            (20, "old:PreferNoSchedule"),
        ] {
            node = if self.percent(chance) { node.taint(taint) } else { node };
        }
        node.into()
    }

    /// What default spreading goes by.
    fn owners(&self) -> Vec<Value> {
        let owner = |(kind, app): (&str, &str)| {
            let labels = json!({"app": app});
            let containers = json!([{"name": "main", "image": "app"}]);
            let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
            match kind {
                "ReplicationController" => {
                    object("v1", kind, app, json!({"selector": labels, "template": template}))
                }
                _ => object(
                    "apps/v1",
                    kind,
                    app,
                    json!({"selector": {"matchLabels": labels}, "template": template}),
                ),
            }
        };
        let service = |(index, selector)| {
            object("v1", "Service", &format!("s{index}"), json!({"clusterIP": "None", "selector": selector}))
        };
        let selectors = [json!({"app": self.pick(&APPS)}), json!({"tier": "1"}), Value::Null];
        let services = selectors.into_iter().enumerate().map(service);
        pods::CONTROLLERS.into_iter().zip(APPS).map(owner).chain(services).collect()
    }
}

fn rule(key: &str, operator: &str, values: Value) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Objects as they should end up: with their status, and with the annotation `delete` if terminating.
pub(crate) struct Scene {
    /// What the API server must have before it admits the pods.
    groundwork: [Value; 2],
    objects: Vec<Value>,
}

impl Scene {
    pub(crate) fn with_storage(seed: u64) -> Self {
        Self::new(seed, true)
    }

    /// Nothing in it needs a controller before a pod can be bound.
    pub(crate) fn without_storage(seed: u64) -> Self {
        Self::new(seed, false)
    }

    fn new(seed: u64, has_storage: bool) -> Self {
        let dice = Dice(Rng::with_seed(seed).into());
        let metadata = json!({"name": "shop", "labels": {"team": dice.pick(&["red", "blue"])}});
        let mut objects = dice.owners();
        objects.extend((0..NODES).map(|index| dice.node(index)));
        objects.extend((0..PLACED_PODS).map(|index| dice.placed_pod(index, has_storage)));
        objects.extend((0..PENDING_PODS).map(|index| dice.pending_pod(index, has_storage)));
        objects.extend(has_storage.then(|| dice.storage()).into_iter().flatten());
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let runtime = json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": pods::SANDBOX},
            "handler": "sandbox", "overhead": {"podFixed": {"cpu": "700m", "memory": "300Mi"}},
        });
        Self { groundwork: [namespace, runtime], objects }
    }

    pub(crate) async fn create(self, cluster: &Cluster) {
        cluster.create_all(self.groundwork).await;
        stream::iter(self.objects).for_each_concurrent(16, |object| create(cluster, object)).await;
    }
}

async fn create(cluster: &Cluster, mut object: Value) {
    drop_nulls(&mut object);
    let mut stored = cluster.create(object.clone()).await;
    stored["metadata"]["namespace"] = stored["metadata"]["namespace"].as_str().unwrap_or_default().into();
    let (kind, name) = (text(&object["kind"]), name_of(&stored["metadata"]));
    if kind != "Node" && !object["status"].is_null() {
        cluster.patch_status(kind, &name, json!({"status": object["status"]})).await;
    }
    if object["metadata"]["annotations"]["delete"].is_string() {
        // A pod lingers for its grace period, and the other kinds for their finalizers.
        let path = cluster.path(kind, &name).await;
        cluster.request(Method::DELETE, &path, json!({"gracePeriodSeconds": 3600})).await.unwrap();
    }
    for volume in items(&stored["spec"]["volumes"]).filter(|volume| volume["name"] == storage::EPHEMERAL) {
        cluster.create(storage::ephemeral_claim(&stored, volume)).await;
    }
}

/// In a map of labels, a null would become an empty value.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
