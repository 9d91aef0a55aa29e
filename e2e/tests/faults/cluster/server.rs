//! The API server: versions, preconditions, and a stream of changes.

use std::collections::BTreeMap;

use berth_engine::{Outcome, Patch, Request};
use berth_model::{Condition, Key, Kind, Labels, Node, Object, Pod, Text};
use jiff::SignedDuration;
use serde_json::Value;

use crate::world::World;

#[derive(Default)]
pub(crate) struct Server {
    revision: u64,
    pub(crate) pods: BTreeMap<Text, Pod>,
    pub(crate) nodes: BTreeMap<Text, Node>,
    /// What no watch has been told yet.
    pub(crate) changes: Vec<Change>,
}

#[derive(Clone)]
pub(crate) enum Change {
    Put(Object),
    Removed(Kind, Key),
}

impl Server {
    fn next_version(&mut self) -> Text {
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

    /// The present version of this very pod, not of another with its name.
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

    /// Finished ones too.
    pub(crate) fn pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(move |pod| pod.node.as_deref() == Some(node))
    }

    pub(crate) fn list(&self, kind: Kind) -> Vec<Object> {
        match kind {
            Kind::POD => self.pods.values().map(|pod| Object::Pod(Box::new(pod.clone()))).collect(),
            Kind::NODE => self.nodes.values().map(|node| Object::Node(Box::new(node.clone()))).collect(),
            _ => Vec::new(),
        }
    }

    fn patch(&mut self, Patch { kind, key, body, .. }: &Patch) -> Outcome {
        let metadata = &body["metadata"];
        let differs =
            |field, actual: &Text| metadata.get(field).is_some_and(|given| given != actual.as_str());
        if let Some(node) = self.nodes.get(&key.name).filter(|_| *kind == Kind::NODE) {
            if differs("resourceVersion", &node.version) {
                return conflict();
            }
            let annotations = merge(&node.annotations, &metadata["annotations"]);
            if annotations != node.annotations {
                self.put_node(Node { annotations, ..node.clone() });
            }
        } else if let Some(pod) = self.pods.get(&key.name).filter(|_| *kind == Kind::POD).cloned() {
            if differs("resourceVersion", &pod.version) {
                return conflict();
            } else if differs("uid", &pod.uid) {
                return other_uid();
            }
            self.update_pod(&pod, |pod| {
                pod.annotations = merge(&pod.annotations, &metadata["annotations"]);
                pod.labels = merge(&pod.labels, &metadata["labels"]);
            });
        } else {
            return not_found();
        }
        Outcome::Done
    }
}

pub(super) fn merge(labels: &Labels, patch: &Value) -> Labels {
    let kept = labels.iter().filter(|(key, _)| patch.get(key).is_none());
    let entries = patch.as_object().into_iter().flatten();
    kept.chain(entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))).collect()
}

fn conflict() -> Outcome {
    Outcome::Stale("the object has been modified (HTTP 409)".into())
}

fn not_found() -> Outcome {
    Outcome::Stale("not found (HTTP 404)".into())
}

fn other_uid() -> Outcome {
    Outcome::Refused("metadata.uid: field is immutable (HTTP 422)".into())
}

impl World {
    /// Carries out one of the scheduler's requests.
    pub(crate) fn serve(&mut self, request: &Request) -> Outcome {
        let (_, key, version) = request.target();
        if let Request::Patch(patch) = request {
            return self.server.patch(patch);
        }
        let Some(stored) = self.server.pods.get(&key.name).cloned() else { return not_found() };
        let stamp = self.stamp();
        match request {
            Request::Bind { node, annotations, .. }
                if stored.version == *version && stored.node.is_none() && stored.deletion.is_none() =>
            {
                self.server.update_pod(&stored, |pod| {
                    (pod.node, pod.nominated) = (Some(node.clone()), None);
                    pod.annotations = pod.annotations.merged(annotations);
                    let (reason, message) = Default::default();
                    pod.scheduled = Some(Condition { holds: true, reason, message, since: Some(stamp) });
                });
                self.send_to_kubelet(self.machine_named(node), stored);
            }
            Request::Condition { reason, message, nominated, .. } if stored.version == *version => {
                self.server.update_pod(&stored, |pod| {
                    let since = pod.scheduled.as_ref().map_or(Some(stamp), |shown| shown.since);
                    let (reason, message) = ((*reason).into(), message.into());
                    pod.scheduled = Some(Condition { holds: false, reason, message, since });
                    pod.nominated = nominated.clone();
                });
            }
            Request::MarkVictim { pod, .. } if pod.uid != stored.uid => return other_uid(),
            Request::MarkVictim { .. } => self.server.update_pod(&stored, |pod| pod.preempted = true),
            Request::Delete { pod } if pod.uid == stored.uid => {
                self.count("evicted");
                self.delete_pod(&stored);
            }
            _ => return conflict(),
        }
        Outcome::Done
    }

    /// With a grace period, if a kubelet has anything to stop.
    pub(crate) fn delete_pod(&mut self, pod: &Pod) {
        if pod.node.is_none() || pod.is_finished() {
            self.server.remove_pod(pod);
        } else if pod.deletion.is_none() {
            let deadline = self.stamp() + SignedDuration::from_secs(30);
            self.server.update_pod(pod, |pod| pod.deletion = Some(deadline));
            self.stop_pod(pod.clone());
        }
    }
}
