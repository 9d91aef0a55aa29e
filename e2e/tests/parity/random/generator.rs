//! Random values, nodes and selectors, from the few names that a random cluster uses.

use std::cell::RefCell;

use berth_e2e::node;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::parity::helpers::HOST;

pub(crate) const NODES: usize = 50;
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const REGION: &str = "topology.kubernetes.io/region";
pub(super) const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub(super) const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
pub(super) const ZONES: [&str; 3] = ["a", "b", "c"];
pub(super) const NAMESPACES: [&str; 3] = ["default", "default", "shop"];
pub(super) const APPS: [&str; 4] = ["web", "db", "cache", "queue"];
pub(super) const IMAGES: [&str; 3] = ["small:1", "large:1", "huge"];
/// The controller of each of the first apps.
pub(super) const CONTROLLERS: [&str; 3] = ["ReplicaSet", "StatefulSet", "ReplicationController"];

/// A random generator that works through a shared reference, so that draws can nest.
pub(super) struct Generator(pub(super) RefCell<Rng>);

impl Generator {
    pub(super) fn below(&self, limit: usize) -> usize {
        self.0.borrow_mut().usize(..limit)
    }

    pub(super) fn percent(&self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub(super) fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// The value `chance` percent of the time, and else null, which the API server treats as absent.
    pub(super) fn maybe(&self, chance: usize, value: impl Into<Value>) -> Value {
        if self.percent(chance) { value.into() } else { Value::Null }
    }

    /// From one to `most` values.
    pub(super) fn some(&self, most: usize, draw: impl Fn() -> Value) -> Value {
        (0..=self.below(most)).map(|_| draw()).collect()
    }

    pub(super) fn node_name(&self) -> String {
        format!("n{}", self.below(NODES))
    }

    pub(super) fn node_term(&self) -> Value {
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

    pub(super) fn node_selector(&self) -> Value {
        json!({"nodeSelectorTerms": self.some(2, || self.node_term())})
    }

    pub(super) fn node(&self, index: usize) -> Value {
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

    /// The Services and controllers whose selectors default spreading uses.
    pub(super) fn owners(&self) -> Vec<Value> {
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
        CONTROLLERS.into_iter().zip(APPS).map(owner).chain(services).collect()
    }
}

pub(super) fn rule(key: &str, operator: &str, values: Value) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

pub(super) fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}
