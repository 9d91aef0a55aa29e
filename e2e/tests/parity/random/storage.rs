//! Random volumes, claims and resource claims, and the pods' references to them.

use serde_json::{Value, json};

use super::generator::{BETA_REGION, BETA_ZONE, Generator, NODES, REGION, ZONE, ZONES, object, rule};
use crate::parity::helpers::{HOST, text};

/// The name of the ephemeral volume that gets its claim.
pub(super) const EPHEMERAL: &str = "scratch";

const STORAGE: &str = "storage.k8s.io/v1";
const DRIVERS: [&str; 3] = ["a.example.com", "b.example.com", "ebs.csi.aws.com"];
const NAMESPACES: [&str; 2] = ["default", "shop"];
const LATE_CLASSES: [&str; 5] = ["local", "local", "zonal", "measured", "legacy"];
/// How many claims each namespace has.
const CLAIMS: usize = 24;
const AVAILABLE_VOLUMES: usize = 24;
const RESOURCE_CLAIMS: usize = 2;

pub(super) fn ephemeral_claim(pod: &Value, volume: &Value) -> Value {
    let (metadata, template) = (&pod["metadata"], &volume["ephemeral"]["volumeClaimTemplate"]);
    let name = format!("{}-{EPHEMERAL}", text(&metadata["name"]));
    let mut claim = object("v1", "PersistentVolumeClaim", &name, template["spec"].clone());
    claim["metadata"]["namespace"] = metadata["namespace"].clone();
    claim["metadata"]["annotations"] = template["metadata"]["annotations"].clone();
    claim["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"], "controller": true}]);
    claim
}

fn unspecced(kind: &str, name: &str, mut fields: Value) -> Value {
    json_patch::merge(&mut fields, &object(STORAGE, kind, name, Value::Null));
    fields
}

impl Generator {
    pub(super) fn storage(&self) -> Vec<Value> {
        let mut objects = self.classes();
        objects.extend((0..NODES).filter(|_| self.percent(85)).map(|node| self.csi_node(node)));
        objects.extend((0..AVAILABLE_VOLUMES).map(|index| self.available_volume(index)));
        objects.extend((0..8).map(|index| self.capacity(index)));
        objects.extend((0..12).map(|index| self.attachment(index)));
        for namespace in NAMESPACES {
            let claims = (0..CLAIMS)
                .map(|index| self.claim(&format!("claim-{index}"), &format!("{namespace}-{index}")));
            for mut claim in
                claims.chain((0..RESOURCE_CLAIMS).map(|index| self.resource_claim(namespace, index)))
            {
                claim["metadata"]["namespace"] = namespace.into();
                objects.push(claim);
            }
            let volumes = (0..CLAIMS).filter(|_| self.percent(96));
            objects.extend(volumes.map(|index| self.volume(&format!("{namespace}-{index}"))));
        }
        objects
    }

    fn classes(&self) -> Vec<Value> {
        let class = |name, provisioner, mode, allowed: Value| {
            let fields =
                json!({"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": allowed});
            unspecced("StorageClass", name, fields)
        };
        let late = "WaitForFirstConsumer";
        let allowed = json!([
            {"matchLabelExpressions": [{"key": ZONE, "values": [self.pick(&ZONES)]}]},
            {"matchLabelExpressions": [{"key": ZONE, "values": ZONES}, {"key": "rack", "values": ["0", "1"]}]},
        ]);
        vec![
            class("local", "kubernetes.io/no-provisioner", late, Value::Null),
            class("zonal", DRIVERS[0], late, allowed.clone()),
            class("measured", DRIVERS[1], late, self.maybe(30, allowed)),
            class("legacy", "kubernetes.io/aws-ebs", late, Value::Null),
            class("immediate", DRIVERS[0], "Immediate", Value::Null),
            object(STORAGE, "CSIDriver", DRIVERS[0], json!({"storageCapacity": false})),
            object(STORAGE, "CSIDriver", DRIVERS[1], json!({"storageCapacity": true})),
        ]
    }

    fn csi_node(&self, node: usize) -> Value {
        let drivers = DRIVERS.iter().filter(|_| self.percent(85)).map(|driver| {
            json!({"name": driver, "nodeID": "id", "allocatable": self.maybe(80, json!({"count": self.below(5)}))})
        });
        object(STORAGE, "CSINode", &format!("n{node}"), json!({"drivers": drivers.collect::<Value>()}))
    }

    fn capacity(&self, index: usize) -> Value {
        let topology = match self.below(8) {
            0 => json!({}),
            1 => Value::Null,
            2..5 => json!({"matchLabels": {ZONE: self.pick(&ZONES)}}),
            _ => json!({"matchLabels": {HOST: self.node_name()}}),
        };
        let size = |chance| self.maybe(chance, format!("{}Gi", self.below(12)));
        let class = self.pick(&["measured", "measured", "zonal"]);
        let fields = json!({"storageClassName": class, "nodeTopology": topology, "capacity": size(90), "maximumVolumeSize": size(30)});
        unspecced("CSIStorageCapacity", &format!("capacity-{index}"), fields)
    }

    fn attachment(&self, index: usize) -> Value {
        let source = json!({"persistentVolumeName": format!("default-{}", self.below(CLAIMS))});
        let spec = json!({"attacher": self.pick(&DRIVERS), "nodeName": self.node_name(), "source": source});
        object(STORAGE, "VolumeAttachment", &format!("attachment-{index}"), spec)
    }

    /// A volume for a claim to be bound to.
    fn volume(&self, name: &str) -> Value {
        let mut spec = match self.below(10) {
            0 => json!({"hostPath": {"path": "/data"}}),
            1 => json!({"awsElasticBlockStore": {"volumeID": format!("vol-{}", self.below(6))}}),
            _ => json!({
                "csi": {"driver": self.pick(&DRIVERS), "volumeHandle": name},
                "volumeAttributesClassName": self.maybe(10, "gold"),
            }),
        };
        spec["capacity"] = json!({"storage": "1Gi"});
        spec["accessModes"] = json!(["ReadWriteOnce"]);
        spec["nodeAffinity"] = self.maybe(40, json!({"required": self.node_selector()}));
        let mut volume = object("v1", "PersistentVolume", name, spec);
        let zone_key = self.pick(&[ZONE, REGION, BETA_ZONE, BETA_REGION]);
        volume["metadata"]["labels"] = json!({zone_key: self.maybe(25, self.pick(&["a", "b", "a__c"]))});
        volume
    }

    /// A volume that an unbound claim may match. Sizes differ, because kube-scheduler chooses among equals at
    /// random.
    fn available_volume(&self, index: usize) -> Value {
        let on_hosts =
            json!({"matchExpressions": [rule(HOST, "In", self.some(4, || self.node_name().into()))]});
        let affinity =
            if self.percent(50) { json!({"nodeSelectorTerms": [on_hosts]}) } else { self.node_selector() };
        // No two are reserved for one claim, for the same reason.
        let reserved_for = json!({"namespace": self.pick(&NAMESPACES), "name": format!("claim-{index}")});
        let mut volume = self.volume(&format!("loose-{index}"));
        let changes = json!({
            "metadata": {"labels": {"fast": self.maybe(50, "yes")}, "annotations": {"delete": self.maybe(5, "")}},
            "spec": {
                "storageClassName": self.pick(&LATE_CLASSES[..4]),
                "capacity": {"storage": format!("{}Mi", 1024 * (1 + self.below(10)) + index)},
                "accessModes": self.pick(&[&["ReadWriteOnce"][..], &["ReadWriteOnce", "ReadWriteMany"]]),
                "volumeMode": self.maybe(10, "Block"),
                "nodeAffinity": self.maybe(95, json!({"required": affinity})),
                "claimRef": self.maybe(30, reserved_for),
            },
            "status": {"phase": if self.percent(90) { "Available" } else { "Released" }},
        });
        json_patch::merge(&mut volume, &changes);
        volume
    }

    fn claim(&self, name: &str, volume: &str) -> Value {
        let is_bound = self.percent(50);
        let class = match self.below(14) {
            0 => self.pick(&[Value::Null, "immediate".into(), "missing".into()]),
            _ => self.pick(&LATE_CLASSES).into(),
        };
        let spec = json!({
            "storageClassName": class,
            "volumeName": self.maybe(if is_bound { 100 } else { 2 }, volume),
            "accessModes": [if self.percent(80) { "ReadWriteOnce" } else { self.pick(&["ReadWriteMany", "ReadWriteOncePod"]) }],
            "volumeMode": self.maybe(5, "Block"),
            "volumeAttributesClassName": self.maybe(5, "gold"),
            "selector": self.maybe(15, json!({"matchLabels": {"fast": "yes"}})),
            "resources": {"requests": {"storage": format!("{}Gi", 1 + self.below(8))}},
        });
        let mut claim = object("v1", "PersistentVolumeClaim", name, spec);
        claim["metadata"]["annotations"] = json!({
            "pv.kubernetes.io/bind-completed": is_bound.then_some("yes"),
            "volume.kubernetes.io/selected-node": self.maybe(12, self.node_name()),
            "volume.beta.kubernetes.io/storage-class": class.is_null().then(|| self.maybe(50, "local")),
            "delete": self.maybe(3, ""),
        });
        claim["status"] = self.maybe(2, json!({"phase": "Lost"}));
        claim
    }

    /// A pod's `volumes`. No claim comes twice, since upstream would look for a volume for each mention.
    pub(super) fn volumes(&self, is_pending: bool) -> Value {
        let first = self.below(CLAIMS);
        let volume = |index: usize| {
            let (id, read_only) = (self.below(3), self.percent(50));
            let mut volume = match self.below(24) {
                0 => {
                    json!({"awsElasticBlockStore": {"volumeID": format!("vol-{id}"), "readOnly": read_only}})
                }
                1 => json!({"gcePersistentDisk": {"pdName": format!("pd-{id}"), "readOnly": read_only}}),
                2 => json!({"iscsi": {
                    "iqn": format!("iqn.2001-04.com.example:{id}"), "targetPortal": "127.0.0.1", "lun": 0,
                    "readOnly": read_only,
                }}),
                3 => json!({"rbd": {
                    "image": "image", "pool": self.maybe(30, "other"), "monitors": [format!("m{id}"), "m0".repeat(id)],
                    "readOnly": read_only,
                }}),
                4..9 if is_pending && index == 0 => return self.ephemeral_volume(),
                // The last claim does not exist.
                _ => {
                    json!({"persistentVolumeClaim": {"claimName": format!("claim-{}", (first + index) % (CLAIMS + 1))}})
                }
            };
            volume["name"] = format!("v{index}").into();
            volume
        };
        (0..self.pick(&[1, 1, 2, 3])).map(volume).collect()
    }

    fn ephemeral_volume(&self) -> Value {
        let claim = self.claim("", &format!("default-{}", self.below(CLAIMS)));
        let template =
            json!({"metadata": {"annotations": claim["metadata"]["annotations"]}, "spec": claim["spec"]});
        let name = if self.percent(90) { EPHEMERAL } else { "awaited" };
        json!({"name": name, "ephemeral": {"volumeClaimTemplate": template}})
    }

    fn resource_claim(&self, pool: &str, index: usize) -> Value {
        let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
        let spec = json!({"devices": {"requests": requests}});
        let mut claim = object("resource.k8s.io/v1", "ResourceClaim", &format!("gpu-{index}"), spec);
        let results = json!([{"request": "gpu", "driver": "example.com", "pool": pool, "device": format!("gpu-{index}")}]);
        let nodes = self.maybe(80, json!({"nodeSelectorTerms": [self.node_term()]}));
        claim["status"] = json!({"allocation": {"devices": {"results": results}, "nodeSelector": nodes}});
        claim
    }

    pub(super) fn resource_claim_entry(&self) -> Value {
        json!({"name": "gpu", "resourceClaimName": format!("gpu-{}", self.below(RESOURCE_CLAIMS))})
    }
}
