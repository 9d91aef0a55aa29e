//! Creates the pods and claims that a workload's controller would create.

use std::hash::{DefaultHasher, Hash, Hasher};

use berth_model::{
    Key, Kind, LabelSelector, Labels, Object, Owner, Pod, Text, Volume,
    tree::{self, Fault},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::live_pods::LivePods;
use crate::json::items;

pub(super) const KINDS: [&str; 4] = ["Deployment", "ReplicaSet", "StatefulSet", "Job"];

/// The most pods that a supported cluster has.
const MOST_PODS: i128 = 150_000;
const MOST_VOLUMES: i128 = 600_000;
const MOST_MEBIBYTES: i128 = 1024;

const REVISION: &str = "pod-template-hash";

/// How much some workloads create. A few lines can ask for any number of copies, so it has limits.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pods: i128,
    /// The pods' claims and disks.
    volumes: i128,
    /// The size of a workload's `spec` as JSON, once for each pod.
    bytes: i128,
}

impl Size {
    /// Adds `other` for a `sign` of 1, and takes it away for -1.
    pub(super) fn add(&mut self, other: Self, sign: i128) {
        self.pods += sign * other.pods;
        self.volumes += sign * other.volumes;
        self.bytes += sign * other.bytes;
    }

    pub(super) fn check(self) -> Result<(), Fault> {
        for (count, what, limit) in [
            (self.pods, "pods", MOST_PODS),
            (self.volumes, "claims and disks", MOST_VOLUMES),
            (self.bytes >> 20, "MiB of pod templates", MOST_MEBIBYTES),
        ] {
            if count > limit {
                return Err(Fault::new(format_args!(
                    "{count} {what} are more than the limit of {limit} for all workloads together"
                )));
            }
        }
        Ok(())
    }
}

pub(super) struct Workload {
    template: Pod,
    owner: Owner,
    selector: Option<LabelSelector>,
    replicas: usize,
    /// The manifest's `spec`, unchanged.
    spec: Value,
}

#[derive(Deserialize)]
struct Manifest {
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
struct Spec {
    template: Pod,
    selector: Option<LabelSelector>,
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    #[serde(default)]
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    succeeded: u32,
    conditions: Vec<Value>,
}

impl Workload {
    pub(super) fn read(kind: &str, key: Key, value: &Value) -> Result<Self, Fault> {
        let Manifest { spec, status } = tree::read(value)?;
        let is_over = |c: &Value| (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True";
        let replicas = match kind {
            "Job" if spec.suspend || status.conditions.iter().any(is_over) => 0,
            "Job" => spec
                .parallelism
                .unwrap_or(1)
                .min(spec.completions.unwrap_or(u32::MAX).saturating_sub(status.succeeded)),
            _ => spec.replicas.unwrap_or(1),
        };
        let mut template = spec.template;
        let owner = Owner { kind: kind.into(), name: key.name.clone() };
        template.key = key;
        Ok(Self {
            template,
            owner,
            selector: spec.selector.filter(|it| !it.is_empty()),
            replicas: replicas as usize,
            spec: value["spec"].clone(),
        })
    }

    pub(super) fn size(&self) -> Size {
        let volumes = self.template.volumes.len() + items(&self.spec["volumeClaimTemplates"]).len();
        let pods = self.replicas as i128;
        Size { pods, volumes: pods * volumes as i128, bytes: pods * self.spec.to_string().len() as i128 }
    }

    pub(super) fn template_mut(&mut self) -> &mut Pod {
        &mut self.template
    }

    /// The replicas that `existing` lacks, numbered from 0 and skipping names for which `is_taken`. Their
    /// controller and their claims go into `implied`.
    pub(super) fn missing_pods<'a>(
        &'a self,
        existing: &LivePods<'a>,
        is_taken: impl Fn(&Key) -> bool,
        implied: &mut Vec<Object>,
    ) -> Vec<Pod> {
        let Key { namespace, name } = &self.template.key;
        let owned = existing.of(namespace, &self.owner, self.selector.as_ref());
        let template = self.controlled(&owned, implied);

        let keys = (0..).map(|index| Key::new(namespace.clone(), Text::from(format!("{name}-{index}"))));
        let replica = |key: Key| {
            implied.extend(ephemeral_claims(&key, &self.spec["template"]["spec"]));
            let mut volumes = template.volumes.to_vec();
            for wanted in items(&self.spec["volumeClaimTemplates"]) {
                let name =
                    format!("{}-{}", wanted["metadata"]["name"].as_str().unwrap_or_default(), key.name);
                implied.push(claim(Key::new(namespace.clone(), &*name), wanted));
                volumes.push(Volume::Claim(name.into()));
            }
            Pod { key, volumes: volumes.into(), ..template.clone() }
        };
        keys.filter(|key| !is_taken(key))
            .take(self.replicas.saturating_sub(owned.len()))
            .map(replica)
            .collect()
    }

    /// Returns the pod template with its owner set. The owner goes into `implied`, since default topology spreading
    /// uses its selector.
    fn controlled(&self, owned: &[&Pod], implied: &mut Vec<Object>) -> Pod {
        let (mut template, mut owner) = (self.template.clone(), self.owner.clone());
        let mut selector = self.spec["selector"].clone();
        if owner.kind == "Deployment" {
            let newest = owned.iter().max_by_key(|pod| pod.created).and_then(|pod| pod.labels.get(REVISION));
            let revision = newest.map_or_else(|| self.revision(), String::from);
            template.labels = template.labels.merged(&Labels::from_iter([(REVISION, &*revision)]));
            owner = Owner {
                kind: Kind::REPLICA_SET.name.into(),
                name: format!("{}-{revision}", owner.name).into(),
            };
            let mut labels = selector["matchLabels"].as_object().cloned().unwrap_or_default();
            labels.insert(REVISION.into(), revision.into());
            selector = json!({"matchLabels": labels, "matchExpressions": selector["matchExpressions"]});
        }
        let metadata = json!({"namespace": template.key.namespace, "name": owner.name});
        let controller = json!({"metadata": metadata, "spec": {"selector": selector}}).to_string();
        let kind = [Kind::REPLICA_SET, Kind::STATEFUL_SET].into_iter().find(|kind| kind.name == owner.kind);
        implied.extend(kind.map(|kind| Object::from_json(kind, &controller)));
        Pod { owner: Some(owner.into()), ..template }
    }

    fn revision(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.spec["template"].to_string().hash(&mut hasher);
        format!("{:08x}", hasher.finish() >> 32)
    }
}

/// The claims that would be made for the generic ephemeral volumes of a pod with this spec.
pub(super) fn ephemeral_claims(pod: &Key, spec: &Value) -> impl Iterator<Item = Object> {
    items(&spec["volumes"]).iter().filter_map(|volume| {
        let key = Volume::Ephemeral(volume["name"].as_str()?.into()).claim(pod)?;
        Some(claim(key, volume["ephemeral"].get("volumeClaimTemplate")?))
    })
}

fn claim(key: Key, template: &Value) -> Object {
    let metadata = json!({"namespace": key.namespace, "name": key.name, "annotations": template["metadata"]["annotations"]});
    Object::from_json(Kind::CLAIM, &json!({"metadata": metadata, "spec": template["spec"]}).to_string())
}
