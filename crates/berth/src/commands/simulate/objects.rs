//! The claims, budgets and gangs' objects of the files, and what controllers do to them as pods come and go.

use std::{collections::BTreeMap, sync::Arc};

use berth_engine::Planner;
use berth_model::{Key, Kind, Object, OtherObject, Pod, ResourceClaim, Text, Volume};
use berth_plugins::{PERSISTENT_VOLUME, RESOURCE_CLAIM, rename_gang};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::json::{entry, items, text};

const STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const MIRROR: &str = "kubernetes.io/config.mirror";

/// What the planner is shown and cannot give back.
#[derive(Default)]
pub(super) struct Objects {
    others: BTreeMap<(Kind, Key), OtherObject>,
    /// The pods with a mirror pod's annotation. The kubelet also makes its node their owner, but a file may not.
    pub(super) mirror_pods: Vec<Key>,
}

impl Objects {
    pub(super) fn insert(&mut self, object: &Object) {
        match object {
            Object::Other(other) if other.kind.namespaced => {
                self.others.insert((other.kind, other.key.clone()), other.clone());
            }
            Object::Pod(pod) if pod.annotations.has(MIRROR) => self.mirror_pods.push(pod.key.clone()),
            _ => {}
        }
    }

    pub(super) fn has(&self, object: &Object) -> bool {
        self.others.contains_key(&(object.kind(), object.key()))
    }

    pub(super) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &OtherObject> {
        self.others.values().filter(move |object| object.kind == kind)
    }

    fn get(&self, kind: Kind, key: &Key) -> Option<Value> {
        self.others.get(&(kind, key.clone()))?.decode().ok()
    }

    pub(super) fn apply(&mut self, object: Object, planner: &mut Planner, now: Timestamp) {
        self.insert(&object);
        planner.apply(object, now);
    }

    /// Frees the devices and the ephemeral volumes of a pod that has left, so that they tie no replacement to its node.
    pub(super) fn release_claims(&mut self, pod: &Pod, planner: &mut Planner, now: Timestamp) {
        for name in pod.spec.resource_claims.iter().filter_map(claim_name) {
            let key = Key::new(pod.key.namespace.clone(), name.clone());
            let Some(mut claim) = self.get(RESOURCE_CLAIM, &key) else { continue };
            let consumers = items(&claim["status"]["reservedFor"]);
            let others: Vec<_> = consumers.iter().filter(|it| it["name"] != *pod.key.name).cloned().collect();
            let is_used = |other: &Arc<Pod>| {
                other.node.is_some()
                    && !other.is_finished()
                    && other.key.namespace == key.namespace
                    && other.spec.resource_claims.iter().any(|it| claim_name(it) == Some(name))
            };
            let is_shared = pod.spec.resource_claims.contains(&ResourceClaim::Named(name.clone()));
            if others.is_empty() && !(is_shared && planner.cluster().pods().any(is_used)) {
                claim["status"] = json!({});
            } else {
                *entry(&mut claim["status"], "reservedFor") = others.into();
            }
            self.apply(Object::from_json(RESOURCE_CLAIM, &claim.to_string()), planner, now);
        }
        let ephemeral = pod.volumes.iter().filter(|volume| matches!(volume, Volume::Ephemeral(_)));
        for key in ephemeral.filter_map(|volume| volume.claim(&pod.key)) {
            let Some(claim) = self.get(Kind::CLAIM, &key) else { continue };
            planner.delete(PERSISTENT_VOLUME, &Key::cluster_wide(text(&claim["spec"]["volumeName"])), now);
            planner.delete(Kind::CLAIM, &key, now);
            self.apply(new_like(Kind::CLAIM, claim, &key.name, pod), planner, now);
        }
    }

    /// A new pod like `original`, with `suffix` on its name and on its gang's. Also returns the objects that it must
    /// have for itself.
    pub(super) fn copy(&self, original: &Pod, suffix: &str) -> (Pod, Vec<Object>) {
        let in_namespace = |name: &str| Key::new(original.key.namespace.clone(), name);
        let key = in_namespace(&format!("{}{suffix}", original.key.name));
        let mut pod = Pod { key, uid: Text::default(), ..Planner::recreated(original) };
        // The kind, the original's object, and the name of the copy's.
        let mut own = Vec::new();
        if let Some((kind, name)) = rename_gang(&mut pod, suffix) {
            own.push((kind, in_namespace(&name), Text::from(format!("{name}{suffix}"))));
        }
        for volume in &mut pod.volumes {
            let Some(old) = volume.claim(&original.key) else { continue };
            match volume {
                // A StatefulSet's claims end in the name of their pod.
                Volume::Claim(name)
                    if name.ends_with(&format!("-{}", original.key.name)) && original.owner.is_some() =>
                {
                    *name = format!("{name}{suffix}").into();
                }
                Volume::Ephemeral(_) => {}
                _ => continue,
            }
            own.extend(volume.claim(&pod.key).map(|new| (Kind::CLAIM, old, new.name)));
        }
        if !pod.spec.resource_claims.is_empty() {
            let claims = &mut Arc::make_mut(&mut pod.spec).resource_claims;
            claims.retain(|claim| !matches!(claim, ResourceClaim::Extended(_)));
            for claim in claims {
                let ResourceClaim::Generated(name) = claim else { continue };
                let old = in_namespace(name);
                *name = format!("{name}{suffix}").into();
                own.push((RESOURCE_CLAIM, old, name.clone()));
            }
        }
        let objects = own
            .into_iter()
            .filter_map(|(kind, old, name)| Some(new_like(kind, self.get(kind, &old)?, &name, &pod)));
        let objects = objects.collect();
        (pod, objects)
    }
}

fn claim_name(claim: &ResourceClaim) -> Option<&Text> {
    match claim {
        ResourceClaim::Named(name) | ResourceClaim::Generated(name) | ResourceClaim::Extended(name) => {
            Some(name)
        }
        ResourceClaim::Awaited(_) => None,
    }
}

/// An object with the spec of `old`, as it is when it has just been created for `owner`.
fn new_like(kind: Kind, mut old: Value, name: &str, owner: &Pod) -> Object {
    old["spec"].as_object_mut().map(|spec| spec.remove("volumeName"));
    let mut metadata = json!({
        "namespace": owner.key.namespace,
        "name": name,
        "ownerReferences": [{"uid": owner.uid, "controller": true}],
    });
    if let Some(class) = old["metadata"]["annotations"].get(STORAGE_CLASS) {
        metadata["annotations"] = json!({STORAGE_CLASS: class});
    }
    Object::from_json(kind, &json!({"metadata": metadata, "spec": old["spec"]}).to_string())
}
