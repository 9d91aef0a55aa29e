//! The gangs that controllers make of their workloads' pods.
//!
//! Most operators make gangs only when a flag of theirs says so, and no object shows that flag. So a workload counts as
//! a gang if it has a field that is of no use otherwise.

use berth_model::tree::Fault;
use serde_json::{Map, Value, json};

use super::part::Part;

/// Finds a workload's gang, given the whole object, its spec and the number of pods in one of its groups.
pub(super) type GangRule = fn(&Part, &Part, u32) -> Result<Option<Gang>, Fault>;

pub(super) enum Gang {
    /// How many pods must start together.
    Of(u32),
    /// The spec of the Volcano PodGroup that says so.
    Volcano(Value),
}

pub(super) fn kubeflow(_: &Part, spec: &Part, pods: u32) -> Result<Option<Gang>, Fault> {
    let policy = spec.at("runPolicy.schedulingPolicy");
    let minimum = policy.count("minAvailable", pods)?;
    Ok(match &policy.value["queue"] {
        Value::String(queue) => Some(Gang::Volcano(json!({"minMember": minimum, "queue": queue}))),
        _ => policy.exists().then_some(Gang::Of(minimum)),
    })
}

pub(super) fn train_job(_: &Part, spec: &Part, pods: u32) -> Result<Option<Gang>, Fault> {
    Ok(spec.at("podGroupPolicy").exists().then_some(Gang::Of(pods)))
}

/// Under `LeaderReady` the workers are created only once their leader runs.
pub(super) fn leader_and_workers(_: &Part, spec: &Part, pods: u32) -> Result<Option<Gang>, Fault> {
    let scheduler = spec.at("leaderWorkerTemplate.workerTemplate.spec.schedulerName");
    Ok((scheduler.value == "volcano" && spec.value["startupPolicy"] != "LeaderReady")
        .then_some(Gang::Of(pods)))
}

pub(super) fn volcano(_: &Part, spec: &Part, _: u32) -> Result<Option<Gang>, Fault> {
    let (mut sum, mut tasks) = (0u32, Map::new());
    for task in spec.at("tasks").each() {
        let minimum = task.count("minAvailable", task.count("replicas", 0)?)?;
        sum = sum.saturating_add(minimum);
        tasks.insert(task.name(), minimum.into());
    }
    let minimum = Some(spec.count("minAvailable", 0)?).filter(|&stated| stated > 0).unwrap_or(sum);
    let mut group = json!({"minMember": minimum, "minTaskMember": tasks});
    for key in ["queue", "networkTopology"].into_iter().filter(|key| spec.at(key).exists()) {
        group[key] = spec.value[key].clone();
    }
    Ok(Some(Gang::Volcano(group)))
}

/// Under Volcano, a cluster that scales itself needs only its head and its groups' `minReplicas`.
pub(super) fn ray(object: &Part, spec: &Part, pods: u32) -> Result<Option<Gang>, Fault> {
    let labels = &object.value["metadata"]["labels"];
    let queue = labels["volcano.sh/queue-name"].as_str();
    if queue.is_none() && labels["ray.io/scheduler-name"] != "volcano" {
        return Ok(labels.get("ray.io/gang-scheduling-enabled").map(|_| Gang::Of(pods)));
    }
    let mut least = 1u32;
    for group in spec.at("workerGroupSpecs").each() {
        let workers = group.count("minReplicas", 0)?.saturating_mul(group.count("numOfHosts", 1)?);
        least = least.saturating_add(if group.flag("suspend")? { 0 } else { workers });
    }
    let mut group = json!({"minMember": if spec.flag("enableInTreeAutoscaling")? { least } else { pods }});
    queue.inspect(|&queue| group["queue"] = queue.into());
    Ok(Some(Gang::Volcano(group)))
}
