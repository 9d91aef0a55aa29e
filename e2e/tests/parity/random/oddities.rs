//! Random pods with the fields that Berth reads and that no comparison with kube-scheduler needs.

use berth_e2e::pod;
use serde_json::{Value, json};

use super::generator::Generator;

impl Generator {
    pub(super) fn odd_pod(&self, index: usize) -> Value {
        let container = |name| {
            json!({
                "name": name,
                "image": "app",
                "env": self.maybe(50, [json!({"name": "A", "value": "b"})]),
                "resources": {"limits": {"example.com/widget": self.maybe(70, "1"), "cpu": self.maybe(50, "1e3")}},
                "securityContext": {"privileged": self.maybe(50, self.percent(50))},
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            })
        };
        let mut main = container("main");
        main["lifecycle"] = self.maybe(50, json!({"postStart": {"exec": {"command": ["sh", ""]}}}));
        let (is_gated, on_host) = (self.percent(20), self.percent(30));
        let claims = json!([
            {"name": "made", "resourceClaimTemplateName": "template"},
            {"name": "named", "resourceClaimName": "claim"},
        ]);
        let pod = pod(&format!("odd-{index}")).with(json!({
            "metadata": {"annotations": {"empty": self.maybe(50, ""), "text": self.maybe(50, "\"é\n\u{1f980}")}},
            "spec": {
                "containers": [main],
                "initContainers": [container("init")],
                "activeDeadlineSeconds": self.maybe(30, 1 + self.below(1000)),
                "hostNetwork": on_host,
                "hostUsers": self.maybe(50, on_host || self.percent(50)),
                "priority": self.pick(&[i32::MIN, -1, 0, 1_000_000_000]),
                "priorityClassName": self.maybe(50, "class"),
                "preemptionPolicy": self.maybe(50, "Never"),
                "schedulingGates": is_gated.then_some([json!({"name": "gate"})]),
                "resourceClaims": claims,
                "volumes": [self.odd_volume()],
            },
        }));
        let mut pod = Value::from(pod);
        pod["status"] = self.maybe(50, self.odd_status());
        pod
    }

    fn odd_volume(&self) -> Value {
        let (kind, mut source) = self.pick(&[
            ("hostPath", json!({"path": "/data"})),
            ("emptyDir", json!({"medium": self.pick(&["", "Memory"])})),
            ("gcePersistentDisk", json!({"pdName": "disk"})),
            ("awsElasticBlockStore", json!({"volumeID": "disk"})),
            (
                "iscsi",
                json!({"targetPortal": "127.0.0.1:3260", "iqn": "iqn.2001-04.com.example:a", "lun": 1}),
            ),
            ("persistentVolumeClaim", json!({"claimName": "claim"})),
            ("rbd", json!({"monitors": ["a", "b"], "image": "disk", "pool": self.pick(&["", "pool"])})),
            ("cinder", json!({"volumeID": "disk"})),
            ("azureDisk", json!({"diskName": "name", "diskURI": "https://example.com/disk"})),
            ("portworxVolume", json!({"volumeID": "disk"})),
        ]);
        if !matches!(kind, "hostPath" | "emptyDir") {
            source["readOnly"] = self.percent(60).into();
        }
        json!({"name": "data", kind: source})
    }

    fn odd_status(&self) -> Value {
        let time = || {
            self.maybe(
                70,
                self.pick(&["1969-12-31T23:59:59Z", "1970-01-01T00:00:00Z", "2030-01-02T03:04:05Z"]),
            )
        };
        let condition = |kind| {
            json!({
                "type": kind,
                "status": self.pick(&["True", "False"]),
                "reason": self.pick(&["", "PreemptionByScheduler"]),
                "message": self.pick(&["", "a message"]),
                "lastTransitionTime": time(),
            })
        };
        let state = json!({"terminated": {"exitCode": self.pick(&[-1, 0, 1])}});
        json!({
            "phase": self.pick(&["", "Pending", "Running", "Failed", "Unknown"]),
            "reason": self.maybe(50, "Evicted"),
            "startTime": time(),
            "nominatedNodeName": self.maybe(50, self.node_name()),
            "conditions": Value::from_iter(["PodScheduled", "Ready", "DisruptionTarget"].map(condition)),
            "initContainerStatuses": [{"name": "init", "state": state}],
            "resourceClaimStatuses": [{"name": "made", "resourceClaimName": self.maybe(50, "made-1")}],
            "resize": self.maybe(30, "Infeasible"),
        })
    }
}
