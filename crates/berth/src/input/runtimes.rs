//! Completes a TrainJob of Kubeflow Trainer with its runtime, which has the JobSet that it stands for.

use std::collections::BTreeMap;

use berth_model::{
    Key,
    tree::{self, Fault},
};
use serde_json::{Value, json};

use super::schema;
use crate::json::{entry, items, text};

pub(super) const GROUP: &str = "trainer.kubeflow.org";
const CLUSTER_WIDE: &str = "ClusterTrainingRuntime";
const NAMESPACED: &str = "TrainingRuntime";
/// Has the value `trainer` on the replicated Job that a TrainJob's `trainer` sets.
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the container that trains, and under MPI that of the workers' Job.
const NODE: &str = "node";

/// The specs of the runtimes in the files. A cluster-wide one has no namespace.
#[derive(Default)]
pub(super) struct Runtimes(BTreeMap<Key, Value>);

impl Runtimes {
    pub(super) fn is_runtime(object: &Value) -> bool {
        schema::group(object) == GROUP && [CLUSTER_WIDE, NAMESPACED].contains(&text(&object["kind"]))
    }

    /// Adds the runtimes of a document. One that names no namespace goes into `namespace`.
    pub(super) fn add(&mut self, document: &Value, namespace: &str) {
        items(document).iter().chain(items(&document["items"])).for_each(|item| self.add(item, namespace));
        if Self::is_runtime(document) {
            let own = document["metadata"]["namespace"].as_str().filter(|it| !it.is_empty());
            let namespace = if document["kind"] == CLUSTER_WIDE { "" } else { own.unwrap_or(namespace) };
            self.0.insert(Key::new(namespace, text(&document["metadata"]["name"])), document["spec"].clone());
        }
    }

    /// The TrainJob with the `replicatedJobs` of its JobSet and its runtime's `podGroupPolicy` in its spec.
    pub(super) fn complete(&self, key: &Key, job: &Value) -> Result<Value, Fault> {
        let spec = &job["spec"];
        let reference = &spec["runtimeRef"];
        let (kind, name) = (reference["kind"].as_str().unwrap_or(CLUSTER_WIDE), text(&reference["name"]));
        if name.is_empty() {
            return Err(Fault::new("the key \"name\" is missing").under("runtimeRef").under("spec"));
        }
        let namespace = if kind == NAMESPACED { key.namespace.as_str() } else { "" };
        let runtime = self.0.get(&Key::new(namespace, name)).ok_or_else(|| {
            let flag = if namespace.is_empty() { String::new() } else { format!(" -n {namespace}") };
            Fault::new(format_args!(
                "its pods are described by {kind} {name:?}, which is not in the files; add the output of \
                 kubectl get {}{flag} {name} -o yaml",
                kind.to_lowercase()
            ))
        })?;

        let mut jobs = runtime["template"]["spec"]["replicatedJobs"].clone();
        for patch in items(&spec["runtimePatches"]) {
            merge(&mut jobs, &patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]);
        }
        let nodes: Option<u32> = tree::read(&spec["trainer"]["numNodes"])
            .map_err(|fault| fault.under("numNodes").under("trainer").under("spec"))?;
        for job in jobs.as_array_mut().into_iter().flatten() {
            apply_overrides(job, spec);
            apply_trainer(job, &runtime["mlPolicy"], nodes, &spec["trainer"]["resourcesPerNode"]);
        }
        let mut completed = job.clone();
        *entry(&mut completed["spec"], "replicatedJobs") = jobs;
        completed["spec"]["podGroupPolicy"] = runtime["podGroupPolicy"].clone();
        Ok(completed)
    }
}

/// Releases 2.0 and 2.1 have these in place of `runtimePatches`.
fn apply_overrides(job: &mut Value, spec: &Value) {
    let of_specs = items(&spec["podSpecOverrides"]).iter().map(|it| (it, "spec"));
    for (changes, level) in of_specs.chain(items(&spec["podTemplateOverrides"]).iter().map(|it| (it, ""))) {
        if items(&changes["targetJobs"]).iter().any(|target| target["name"] == job["name"]) {
            let mut changes = changes.clone();
            changes.as_object_mut().map(|entries| entries.remove("targetJobs"));
            let template = if level.is_empty() { changes } else { json!({level: changes}) };
            merge(job, &json!({"template": {"spec": {"template": template}}}));
        }
    }
}

/// Sets the number of a replicated Job's pods, and their resources.
fn apply_trainer(job: &mut Value, policy: &Value, nodes: Option<u32>, resources: &Value) {
    let is_trainer = job["template"]["metadata"]["labels"][STEP] == "trainer";
    let (is_mpi, launcher_trains) = (policy["mpi"].is_object(), policy["mpi"]["runLauncherAsNode"] == true);
    let is_mpi_worker = is_mpi && job["name"] == NODE;
    let count = match nodes {
        Some(nodes) if is_mpi_worker && launcher_trains => json!(nodes.saturating_sub(1).max(1)),
        Some(nodes) if is_mpi_worker || (is_trainer && !is_mpi) => json!(nodes),
        _ if is_trainer && policy.is_object() => policy.get("numNodes").cloned().unwrap_or(json!(1)),
        _ => Value::Null,
    };
    merge(job, &json!({"template": {"spec": {"parallelism": count, "completions": count}}}));
    if is_trainer || (is_mpi_worker && launcher_trains) {
        let containers =
            job.pointer_mut("/template/spec/template/spec/containers").and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten().filter(|it| it["name"] == NODE) {
            merge(container, &json!({"resources": resources}));
        }
    }
}

/// Merges maps by key, and lists of named items by name. Anything else is replaced, unless the patch is null.
fn merge(value: &mut Value, patch: &Value) {
    match (value, patch) {
        (_, Value::Null) => {}
        (value, Value::Object(entries)) => {
            for (key, patch) in entries.iter().filter(|(_, patch)| !patch.is_null()) {
                merge(entry(value, key), patch);
            }
        }
        (Value::Array(list), Value::Array(patches)) if patches.iter().all(|it| it["name"].is_string()) => {
            let positions: BTreeMap<_, _> =
                list.iter().map(|it| text(&it["name"]).to_owned()).zip(0..).collect();
            for patch in patches {
                match positions.get(text(&patch["name"])) {
                    Some(&at) => merge(&mut list[at], patch),
                    None => list.push(patch.clone()),
                }
            }
        }
        (value, patch) => *value = patch.clone(),
    }
}
