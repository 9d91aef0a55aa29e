//! The API server's store: versions, preconditions, and a stream of changes.

use std::collections::BTreeMap;

use berth_engine::{Outcome, Patch};
use berth_model::{Key, Kind, Labels, Node, Object, Pod, Text};
use berth_plugins::RESOURCE_CLAIM;
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Server {
    pub(crate) revision: u64,
    pub(crate) pods: BTreeMap<Text, Pod>,
    pub(crate) nodes: BTreeMap<Text, Node>,
    pub(crate) claims: BTreeMap<Text, Value>,
    /// The changes that have not been sent to the watches yet.
    pub(crate) changes: Vec<Change>,
}

#[derive(Clone)]
pub(crate) enum Change {
    Put(Object),
    Removed(Kind, Key),
}

impl Server {
    pub(crate) fn next_version(&mut self) -> Text {
        self.revision += 1;
        self.revision.to_string().into()
    }

    pub(crate) fn put_pod(&mut self, mut pod: Pod) {
        pod.version = self.next_version();
        self.changes.push(Change::Put(Object::Pod(Box::new(pod.clone()))));
        self.pods.insert(pod.key.name.clone(), pod);
    }

    pub(crate) fn put_node(&mut self, mut node: Node) {
        node.version = self.next_version();
        self.changes.push(Change::Put(Object::Node(Box::new(node.clone()))));
        self.nodes.insert(node.name.clone(), node);
    }

    pub(crate) fn put_claim(&mut self, mut claim: Value) {
        claim["metadata"]["namespace"] = "default".into();
        claim["metadata"]["resourceVersion"] = self.next_version().as_str().into();
        let object = claim_object(&claim);
        self.claims.insert(object.key().name, claim);
        self.changes.push(Change::Put(object));
    }

    pub(crate) fn remove_claim(&mut self, name: &str) {
        self.claims.remove(name);
        self.changes.push(Change::Removed(RESOURCE_CLAIM, Key::new("default", name)));
    }

    /// The stored version of the pod with this UID.
    pub(crate) fn latest(&self, pod: &Pod) -> Option<&Pod> {
        self.pods.get(&pod.key.name).filter(|stored| stored.uid == pod.uid)
    }

    /// As on a real server, a write that changes nothing makes no new version.
    pub(crate) fn update_pod(&mut self, pod: &Pod, change: impl FnOnce(&mut Pod)) {
        let Some(stored) = self.latest(pod) else { return };
        let mut changed = stored.clone();
        change(&mut changed);
        if changed != *stored {
            self.put_pod(changed);
        }
    }

    pub(crate) fn remove_pod(&mut self, pod: &Pod) {
        if self.latest(pod).is_some() {
            self.pods.remove(&pod.key.name);
            self.changes.push(Change::Removed(Kind::POD, pod.key.clone()));
        }
    }

    pub(crate) fn remove_node(&mut self, node: &Node) {
        self.nodes.remove(&node.name);
        self.changes.push(Change::Removed(Kind::NODE, Key::cluster_wide(node.name.clone())));
    }

    /// The pods bound to a node, including finished ones.
    pub(crate) fn pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(move |pod| pod.node.as_deref() == Some(node))
    }

    pub(crate) fn list(&self, kind: Kind) -> Vec<Object> {
        match kind {
            Kind::POD => self.pods.values().map(|pod| Object::Pod(Box::new(pod.clone()))).collect(),
            Kind::NODE => self.nodes.values().map(|node| Object::Node(Box::new(node.clone()))).collect(),
            RESOURCE_CLAIM => self.claims.values().map(claim_object).collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn patch(&mut self, Patch { kind, key, subresource, body, .. }: &Patch) -> Outcome {
        let metadata = &body["metadata"];
        let differs =
            |field, actual: &Text| metadata.get(field).is_some_and(|given| given != actual.as_str());
        if *kind == Kind::NODE
            && let Some(node) = self.nodes.get(&key.name)
        {
            if differs("resourceVersion", &node.version) {
                return conflict();
            }
            let annotations = merge(&node.annotations, &metadata["annotations"]);
            if annotations != node.annotations {
                self.put_node(Node { annotations, ..node.clone() });
            }
        } else if *kind == Kind::POD
            && let Some(pod) = self.pods.get(&key.name).cloned()
        {
            if differs("resourceVersion", &pod.version) {
                return conflict();
            } else if differs("uid", &pod.uid) {
                return other_uid();
            }
            self.update_pod(&pod, |pod| {
                pod.annotations = merge(&pod.annotations, &metadata["annotations"]);
                pod.labels = merge(&pod.labels, &metadata["labels"]);
            });
        } else if *kind == RESOURCE_CLAIM
            && let Some(mut claim) = self.claims.get(&key.name).cloned()
        {
            if metadata["resourceVersion"] != claim["metadata"]["resourceVersion"] {
                return conflict();
            } else if [&claim, body].iter().all(|it| it["status"]["allocation"].is_object()) {
                return Outcome::Refused("status.allocation: field is immutable (HTTP 422)".into());
            }
            let part = if subresource.is_empty() { "metadata" } else { "status" };
            json_patch::merge(&mut claim[part], &body[part]);
            self.put_claim(claim);
        } else {
            return not_found();
        }
        Outcome::Done
    }
}

fn claim_object(claim: &Value) -> Object {
    Object::from_json(RESOURCE_CLAIM, &claim.to_string())
}

pub(crate) fn merge(labels: &Labels, patch: &Value) -> Labels {
    let kept = labels.iter().filter(|(key, _)| patch.get(key).is_none());
    let entries = patch.as_object().into_iter().flatten();
    kept.chain(entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))).collect()
}

pub(crate) fn conflict() -> Outcome {
    Outcome::Stale("the object has been modified (HTTP 409)".into())
}

pub(crate) fn not_found() -> Outcome {
    Outcome::Stale("not found (HTTP 404)".into())
}

pub(crate) fn other_uid() -> Outcome {
    Outcome::Refused("metadata.uid: field is immutable (HTTP 422)".into())
}
