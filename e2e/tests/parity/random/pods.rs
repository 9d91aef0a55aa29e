//! Random pods.

use berth_e2e::{PodBuilder, pod};
use serde_json::{Value, json};

use super::generator::{APPS, CONTROLLERS, Generator, IMAGES, NAMESPACES, ZONE, ZONES, rule};
use crate::parity::helpers::HOST;

/// A RuntimeClass, which gives a pod its overhead.
pub(super) const SANDBOX: &str = "sandbox";

const WIDGET: &str = "example.com/widget";
const KEYS: [&str; 3] = [HOST, ZONE, "rack"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

impl Generator {
    pub(super) fn placed_pod(&self, index: usize, has_storage: bool) -> Value {
        let node = if self.percent(95) { self.node_name() } else { "missing".into() };
        let pod = self.pod(&format!("placed-{index}"), 8).on(&node).with(json!({
            "metadata": {"annotations": {"delete": self.maybe(12, "")}},
            "spec": {"volumes": has_storage.then(|| self.maybe(70, self.volumes(false)))},
        }));
        let mut pod = Value::from(pod);
        pod["status"] = match self.below(12) {
            0 => json!({"phase": "Succeeded"}),
            1 | 2 => self.resizing(&pod["spec"]["containers"][0]),
            _ => Value::Null,
        };
        pod
    }

    /// The status of a pod whose container does not have what its spec asks for yet.
    fn resizing(&self, container: &Value) -> Value {
        // Devices cannot be resized. Berth counts them even if the status leaves them out, and upstream does not.
        let widgets = &container["resources"]["limits"][WIDGET];
        let size =
            || json!({"cpu": self.pick(&["100m", "2"]), "memory": self.maybe(50, "2Gi"), WIDGET: widgets});
        let container =
            json!({"name": "main", "resources": {"requests": size()}, "allocatedResources": size()});
        let reason = self.pick(&["Infeasible", "Deferred"]);
        let pending = json!({"type": "PodResizePending", "status": "True", "reason": reason});
        json!({"containerStatuses": [container], "conditions": self.maybe(60, [pending])})
    }

    pub(super) fn pending_pod(&self, index: usize, has_storage: bool) -> Value {
        let toleration = || {
            self.pick(&[
                json!({"operator": "Exists"}),
                json!({"key": "gpu", "value": self.pick(&["yes", "no"])}),
                json!({"key": "spot", "operator": "Exists"}),
                json!({"operator": "Exists", "effect": self.pick(&["NoSchedule", "NoExecute"])}),
                json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
            ])
        };
        let preference = || json!({"weight": 1 + self.below(100), "preference": self.node_term()});
        let node_affinity = json!({REQUIRED: self.maybe(20, self.node_selector()), PREFERRED: self.maybe(25, self.some(3, preference))});
        let constraints =
            KEYS.iter().flat_map(|key| ["DoNotSchedule", "ScheduleAnyway"].map(|when| (key, when)));
        let constraints =
            constraints.filter(|_| self.percent(30)).map(|(key, when)| self.constraint(key, when));
        let pod = self.pod(&format!("pending-{index}"), 20).with(json!({"spec": {
            "nodeSelector": self.maybe(10, json!({ZONE: self.pick(&ZONES)})),
            "affinity": {"nodeAffinity": node_affinity},
            "tolerations": self.maybe(40, self.some(2, toleration)),
            "topologySpreadConstraints": self.maybe(45, constraints.collect::<Value>()),
            "volumes": has_storage.then(|| self.maybe(50, self.volumes(true))),
            "resourceClaims": has_storage.then(|| self.maybe(6, [self.resource_claim_entry()])),
        }}));
        pod.into()
    }

    /// `strictness` is the chance of each kind of required pod affinity.
    fn pod(&self, name: &str, strictness: usize) -> PodBuilder {
        let app = self.below(APPS.len());
        let owner = CONTROLLERS.get(app).map(|&kind| {
            let api_version = if kind == "ReplicationController" { "v1" } else { "apps/v1" };
            json!([{"apiVersion": api_version, "kind": kind, "name": APPS[app], "uid": "1", "controller": true}])
        });
        let preference = || json!({"weight": 1 + self.below(100), "podAffinityTerm": self.term()});
        let terms = |chance| {
            json!({
                REQUIRED: self.maybe(chance, self.some(2, || self.term())),
                PREFERRED: self.maybe(20, self.some(2, preference)),
            })
        };
        let init = [self.container("init"), self.container("init-too")].map(|mut container| {
            container["restartPolicy"] = self.maybe(50, "Always");
            container
        });
        let containers =
            ["main", "helper"].into_iter().take(1 + self.below(2)).map(|name| self.container(name));
        let as_a_whole = json!({"requests": {"cpu": "4", "memory": self.maybe(50, "6Gi")}});
        pod(&format!("{}/{name}", self.pick(&NAMESPACES))).with(json!({
            "metadata": {
                "labels": {
                    "app": self.maybe(90, APPS[app]),
                    "tier": self.maybe(60, self.below(3).to_string()),
                    "revision": self.maybe(70, self.below(2).to_string()),
                },
                "ownerReferences": self.maybe(70, owner),
            },
            "spec": {
                "containers": containers.collect::<Value>(),
                "initContainers": self.maybe(15, init),
                "resources": self.maybe(3, as_a_whole),
                "runtimeClassName": self.maybe(8, SANDBOX),
                "affinity": {"podAffinity": terms(strictness), "podAntiAffinity": terms(strictness / 2)},
            },
        }))
    }

    fn container(&self, name: &str) -> Value {
        let port = json!({
            "containerPort": 80,
            // The containers of one pod may not clash.
            "hostPort": 8000 + name.len(),
            "protocol": self.pick(&["TCP", "TCP", "UDP"]),
            "hostIP": self.pick(&["", "127.0.0.2", "127.0.0.3"]),
        });
        let requests = json!({
            "cpu": self.maybe(70, self.pick(&["0", "50m", "250m", "333m", "1"])),
            "memory": self.maybe(70, self.pick(&["0", "64Mi", "500M", "1Gi"])),
            "ephemeral-storage": self.maybe(8, "700Mi"),
        });
        json!({
            "name": name,
            "image": self.pick(&IMAGES),
            "ports": (name != "init").then(|| self.maybe(12, [port])),
            "resources": {"requests": requests, "limits": {WIDGET: self.maybe(6, "1")}},
        })
    }

    fn selector(&self) -> Value {
        let apps = self.some(2, || self.pick(&APPS).into());
        match self.below(20) {
            0 => json!({}),
            1 => json!({"matchExpressions": [rule("app", "NotIn", apps)]}),
            2 => {
                json!({"matchExpressions": [rule("tier", self.pick(&["Exists", "DoesNotExist"]), Value::Null)]})
            }
            3..6 => json!({"matchExpressions": [rule("app", "In", apps)]}),
            6..13 => json!({"matchLabels": {"app": self.pick(&APPS), "tier": self.below(4).to_string()}}),
            _ => json!({"matchLabels": {"app": self.pick(&APPS)}}),
        }
    }

    /// A rule's `labelSelector`, and sometimes one of `lists` of label keys, which need one.
    fn selecting(&self, mut rule: Value, lists: &[&str]) -> Value {
        if self.percent(96) {
            rule["labelSelector"] = self.selector();
            rule[self.pick(lists)] = self.maybe(25, ["revision"]);
        }
        rule
    }

    fn term(&self) -> Value {
        let namespace_selector = self.pick(&[json!({}), json!({"matchLabels": {"team": "red"}})]);
        let term = json!({
            "topologyKey": self.pick(&[HOST, HOST, ZONE, "rack"]),
            "namespaces": self.maybe(20, self.some(2, || self.pick(&NAMESPACES).into())),
            "namespaceSelector": self.maybe(20, namespace_selector),
        });
        self.selecting(term, &["matchLabelKeys", "mismatchLabelKeys"])
    }

    fn constraint(&self, key: &str, when: &str) -> Value {
        let policy = || self.maybe(50, self.pick(&["Honor", "Ignore"]));
        let constraint = json!({
            "topologyKey": key,
            "whenUnsatisfiable": when,
            "maxSkew": self.pick(&[1, 1, 2, 4]),
            "minDomains": (when == "DoNotSchedule").then(|| self.maybe(25, self.pick(&[2, 3, 4, 6]))),
            "nodeAffinityPolicy": policy(),
            "nodeTaintsPolicy": policy(),
        });
        self.selecting(constraint, &["matchLabelKeys"])
    }
}
