//! The pods that a workload's controller would create.

use berth_model::{
    Key, LabelSelector, Owner, Pod, Text, Volume,
    tree::{self, Fault},
};
use serde::Deserialize;
use serde_json::Value;

pub(super) const KINDS: [&str; 4] = ["Deployment", "ReplicaSet", "StatefulSet", "Job"];

/// The most pods that a supported cluster has.
const MOST_REPLICAS: u32 = 150_000;

pub(super) struct Workload {
    template: Pod,
    owner: Owner,
    selector: Option<LabelSelector>,
    replicas: usize,
}

#[derive(Deserialize)]
struct Manifest {
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    template: Pod,
    selector: Option<LabelSelector>,
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    #[serde(default)]
    suspend: bool,
    #[serde(default)]
    volume_claim_templates: Vec<Value>,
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
        if replicas > MOST_REPLICAS {
            return Err(Fault::new(format_args!(
                "{replicas} pods are more than the limit of {MOST_REPLICAS}"
            ))
            .under("spec"));
        }
        let mut template = spec.template;
        let claims =
            spec.volume_claim_templates.iter().filter_map(|claim| claim["metadata"]["name"].as_str());
        let claims = claims.map(|name| Volume { name: name.into(), source: "persistentVolumeClaim" });
        std::sync::Arc::make_mut(&mut template.spec).volumes.extend(claims);
        let owner = Owner { kind: kind.into(), name: key.name.clone() };
        template.key = key;
        Ok(Self {
            template,
            owner,
            selector: spec.selector.filter(|it| !it.is_empty()),
            replicas: replicas as usize,
        })
    }

    pub(super) fn template_mut(&mut self) -> &mut Pod {
        &mut self.template
    }

    /// The replicas that `existing` lacks, numbered from 0 and skipping names for which `is_taken`.
    pub(super) fn missing_pods<'a>(
        &self,
        existing: impl Iterator<Item = &'a Pod>,
        is_taken: impl Fn(&Key) -> bool,
    ) -> Vec<Pod> {
        let Key { namespace, name } = &self.template.key;
        let owns = |pod: &Pod| {
            pod.owner.as_ref().is_some_and(|owner| {
                *owner == self.owner
                    || self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            })
        };
        let live =
            |pod: &&Pod| pod.key.namespace == *namespace && !pod.is_finished() && pod.deletion.is_none();
        let missing = self.replicas.saturating_sub(existing.filter(live).filter(|pod| owns(pod)).count());
        let keys = (0..).map(|index| Key::new(namespace.clone(), Text::from(format!("{name}-{index}"))));
        let pod = |key| Pod { key, owner: Some(self.owner.clone()), ..self.template.clone() };
        keys.filter(|key| !is_taken(key)).take(missing).map(pod).collect()
    }
}
