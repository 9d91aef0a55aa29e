//! The fields that are read, by their numbers in Kubernetes' `generated.proto` and their names in JSON.

use Shape::{Bool, Inline, Integer, List, Map, Quantity, Struct, Text, Time};

pub type Field = (u32, &'static str, Shape);

pub enum Shape {
    Bool,
    Integer,
    Text,
    Quantity,
    Time,
    List(&'static Shape),
    /// From strings to this.
    Map(&'static Shape),
    /// Its fields, in the order of their numbers.
    Struct(&'static [Field]),
    /// A struct whose fields JSON has among those of its parent.
    Inline(&'static [Field]),
}

impl Shape {
    /// The field with this name. Lists and inline structs are looked through.
    pub fn field(&self, name: &str) -> Option<&Shape> {
        match self {
            List(entry) => entry.field(name),
            Struct(fields) | Inline(fields) => fields.iter().find_map(|(_, known, shape)| match shape {
                Inline(_) => shape.field(name),
                _ => (*known == name).then_some(shape),
            }),
            _ => None,
        }
    }
}

pub const POD: Shape = Struct(&[(1, "metadata", METADATA), (2, "spec", POD_SPEC), (3, "status", POD_STATUS)]);
pub const NODE: Shape =
    Struct(&[(1, "metadata", METADATA), (2, "spec", NODE_SPEC), (3, "status", NODE_STATUS)]);
pub const LIST_METADATA: Shape = Struct(&[(2, "resourceVersion", Text), (3, "continue", Text)]);
pub const STATUS: Shape = Struct(&[(3, "message", Text), (6, "code", Integer)]);

/// A struct of which only the presence counts.
const OPAQUE: Shape = Struct(&[]);
const TEXTS: Shape = List(&Text);
const LABELS: Shape = Map(&Text);
const RESOURCES: Shape = Map(&Quantity);
const REQUIREMENTS: Shape = Struct(&[(1, "limits", RESOURCES), (2, "requests", RESOURCES)]);

const METADATA: Shape = Struct(&[
    (1, "name", Text),
    (3, "namespace", Text),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (7, "generation", Integer),
    (8, "creationTimestamp", Time),
    (9, "deletionTimestamp", Time),
    (11, "labels", LABELS),
    (12, "annotations", LABELS),
    (13, "ownerReferences", List(&Struct(&[(1, "kind", Text), (3, "name", Text), (6, "controller", Bool)]))),
]);

const NODE_SPEC: Shape = Struct(&[
    (4, "unschedulable", Bool),
    (5, "taints", List(&Struct(&[(1, "key", Text), (2, "value", Text), (3, "effect", Text)]))),
]);

const NODE_STATUS: Shape = Struct(&[
    (1, "capacity", RESOURCES),
    (2, "allocatable", RESOURCES),
    (8, "images", List(&Struct(&[(1, "names", TEXTS), (2, "sizeBytes", Integer)]))),
    (14, "declaredFeatures", TEXTS),
]);

const POD_SPEC: Shape = Struct(&[
    (1, "volumes", List(&Struct(&[(1, "name", Text), (2, "volumeSource", VOLUME_SOURCE)]))),
    (2, "containers", List(&CONTAINER)),
    (5, "activeDeadlineSeconds", Integer),
    (7, "nodeSelector", LABELS),
    (10, "nodeName", Text),
    (11, "hostNetwork", Bool),
    (18, "affinity", AFFINITY),
    (19, "schedulerName", Text),
    (20, "initContainers", List(&CONTAINER)),
    (22, "tolerations", List(&TOLERATION)),
    (24, "priorityClassName", Text),
    (25, "priority", Integer),
    (29, "runtimeClassName", Text),
    (31, "preemptionPolicy", Text),
    (32, "overhead", RESOURCES),
    (33, "topologySpreadConstraints", List(&SPREAD_CONSTRAINT)),
    (34, "ephemeralContainers", List(&Struct(&[(1, "ephemeralContainerCommon", Inline(&[VOLUME_MOUNTS]))]))),
    (37, "hostUsers", Bool),
    (38, "schedulingGates", List(&OPAQUE)),
    (39, "resourceClaims", List(&Struct(&[(1, "name", Text), (3, "resourceClaimName", Text)]))),
    (40, "resources", REQUIREMENTS),
    // Only in Kubernetes 1.35.
    (42, "workloadRef", Struct(&[(1, "name", Text), (2, "podGroup", Text), (3, "podGroupReplicaKey", Text)])),
    (43, "schedulingGroup", Struct(&[(1, "podGroupName", Text)])),
]);

const CONTAINER: Shape = Struct(&[
    (1, "name", Text),
    (2, "image", Text),
    (6, "ports", List(&PORT)),
    (7, "env", List(&Struct(&[(1, "name", Text)]))),
    (8, "resources", REQUIREMENTS),
    VOLUME_MOUNTS,
    (12, "lifecycle", Struct(&[(1, "postStart", Struct(&[(1, "exec", Struct(&[(1, "command", TEXTS)]))]))])),
    (15, "securityContext", Struct(&[(2, "privileged", Bool)])),
    (24, "restartPolicy", Text),
    (25, "restartPolicyRules", List(&Struct(&[(1, "action", Text)]))),
]);

const PORT: Shape = Struct(&[
    (2, "hostPort", Integer),
    (3, "containerPort", Integer),
    (4, "protocol", Text),
    (5, "hostIP", Text),
]);
const VOLUME_MOUNTS: Field = (9, "volumeMounts", List(&Struct(&[(8, "bindMountOptions", TEXTS)])));

const VOLUME_SOURCE: Shape = Inline(&[
    (1, "hostPath", OPAQUE),
    (2, "emptyDir", Struct(&[(1, "medium", Text)])),
    (3, "gcePersistentDisk", Struct(&[(1, "pdName", Text), (4, "readOnly", Bool)])),
    (4, "awsElasticBlockStore", Struct(&[(1, "volumeID", Text), (4, "readOnly", Bool)])),
    (8, "iscsi", Struct(&[(2, "iqn", Text), (6, "readOnly", Bool)])),
    (10, "persistentVolumeClaim", Struct(&[(1, "claimName", Text), (2, "readOnly", Bool)])),
    (
        11,
        "rbd",
        Struct(&[(1, "monitors", TEXTS), (2, "image", Text), (4, "pool", Text), (8, "readOnly", Bool)]),
    ),
    (13, "cinder", Struct(&[(1, "volumeID", Text), (3, "readOnly", Bool)])),
    (22, "azureDisk", Struct(&[(2, "diskURI", Text), (5, "readOnly", Bool)])),
    (24, "portworxVolume", Struct(&[(1, "volumeID", Text), (3, "readOnly", Bool)])),
    (29, "ephemeral", OPAQUE),
]);

const TOLERATION: Shape =
    Struct(&[(1, "key", Text), (2, "operator", Text), (3, "value", Text), (4, "effect", Text)]);

const EXPRESSIONS: Shape = List(&Struct(&[(1, "key", Text), (2, "operator", Text), (3, "values", TEXTS)]));
const LABEL_SELECTOR: Shape = Struct(&[(1, "matchLabels", LABELS), (2, "matchExpressions", EXPRESSIONS)]);
const NODE_TERM: Shape = Struct(&[(1, "matchExpressions", EXPRESSIONS), (2, "matchFields", EXPRESSIONS)]);

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

const AFFINITY: Shape = Struct(&[
    (1, "nodeAffinity", NODE_AFFINITY),
    (2, "podAffinity", POD_AFFINITY),
    (3, "podAntiAffinity", POD_AFFINITY),
]);

const NODE_AFFINITY: Shape = Struct(&[
    (1, REQUIRED, Struct(&[(1, "nodeSelectorTerms", List(&NODE_TERM))])),
    (2, PREFERRED, List(&Struct(&[(1, "weight", Integer), (2, "preference", NODE_TERM)]))),
]);

const POD_AFFINITY: Shape = Struct(&[
    (1, REQUIRED, List(&POD_TERM)),
    (2, PREFERRED, List(&Struct(&[(1, "weight", Integer), (2, "podAffinityTerm", POD_TERM)]))),
]);

const POD_TERM: Shape = Struct(&[
    (1, "labelSelector", LABEL_SELECTOR),
    (2, "namespaces", TEXTS),
    (3, "topologyKey", Text),
    (4, "namespaceSelector", LABEL_SELECTOR),
    (5, "matchLabelKeys", TEXTS),
    (6, "mismatchLabelKeys", TEXTS),
]);

const SPREAD_CONSTRAINT: Shape = Struct(&[
    (1, "maxSkew", Integer),
    (2, "topologyKey", Text),
    (3, "whenUnsatisfiable", Text),
    (4, "labelSelector", LABEL_SELECTOR),
    (5, "minDomains", Integer),
    (6, "nodeAffinityPolicy", Text),
    (7, "nodeTaintsPolicy", Text),
    (8, "matchLabelKeys", TEXTS),
]);

const POD_STATUS: Shape = Struct(&[
    (1, "phase", Text),
    (2, "conditions", List(&CONDITION)),
    (4, "reason", Text),
    (7, "startTime", Time),
    (8, "containerStatuses", List(&CONTAINER_STATUS)),
    (10, "initContainerStatuses", List(&CONTAINER_STATUS)),
    (11, "nominatedNodeName", Text),
    (14, "resize", Text),
    (15, "resourceClaimStatuses", List(&Struct(&[(1, "name", Text), (2, "resourceClaimName", Text)]))),
    (18, "extendedResourceClaimStatus", Struct(&[(2, "resourceClaimName", Text)])),
    (19, "allocatedResources", RESOURCES),
    (20, "resources", REQUIREMENTS),
    (21, "nodeAllocatableResourceClaimStatuses", List(&CLAIMED_RESOURCES)),
]);

const CONDITION: Shape = Struct(&[
    (1, "type", Text),
    (2, "status", Text),
    (4, "lastTransitionTime", Time),
    (5, "reason", Text),
    (6, "message", Text),
]);

const CONTAINER_STATUS: Shape = Struct(&[
    (1, "name", Text),
    (2, "state", Struct(&[(3, "terminated", Struct(&[(1, "exitCode", Integer)]))])),
    (10, "allocatedResources", RESOURCES),
    (11, "resources", REQUIREMENTS),
]);

const CLAIMED_RESOURCES: Shape = Struct(&[
    (2, "containers", TEXTS),
    // Only in Kubernetes 1.36.
    (3, "resources", RESOURCES),
    (4, "mapping", List(&Struct(&[(1, "name", Text), (2, "quantity", Quantity)]))),
    (
        5,
        "overhead",
        List(&Struct(&[(1, "name", Text), (2, "perPod", Quantity), (3, "perContainer", Quantity)])),
    ),
]);

#[cfg(test)]
mod tests {
    use super::*;

    fn is_in_order(shape: &Shape) -> bool {
        match shape {
            List(entry) | Map(entry) => is_in_order(entry),
            Struct(fields) | Inline(fields) => {
                fields.is_sorted_by(|a, b| a.0 < b.0) && fields.iter().all(|field| is_in_order(&field.2))
            }
            _ => true,
        }
    }

    #[test]
    fn fields_are_in_the_order_of_their_numbers() {
        assert!([POD, NODE, LIST_METADATA, STATUS].iter().all(is_in_order));
    }
}
