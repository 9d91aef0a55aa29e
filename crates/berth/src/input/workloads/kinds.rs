//! The kinds of workload that are read. Each is a row of paths to its pod templates, with a count for each.

use berth_model::tree::Fault;

use super::{
    gangs::{self, GangRule},
    part::Part,
};
use crate::input::runtimes;

pub(in crate::input) struct WorkloadKind {
    pub(in crate::input) group: &'static str,
    pub(in crate::input) name: &'static str,
    /// The path to what `roles` and `gang` read.
    pub(super) spec: &'static str,
    pub(super) roles: &'static [RoleSpec],
    /// The path to the number of equal groups that its pods form.
    pub(super) groups: Option<&'static str>,
    /// The label that has the workload's name on each of its pods.
    pub(super) name_labels: &'static [&'static str],
    /// The label that has the role's name on each of its pods.
    pub(super) role_label: Option<&'static str>,
    /// The path to the flag that keeps it from making pods.
    pub(super) suspend: &'static str,
    pub(super) gang: GangRule,
}

/// One pod template of a kind, or a list or map of them.
pub(super) struct RoleSpec {
    /// The path to the role. If it ends in `.*`, each item there is a role, and its name or key names its pods.
    pub(super) at: &'static str,
    /// What its pods' names have between the workload's name and their number.
    pub(super) name: &'static str,
    /// Paths from the role to its template. The first that exists counts.
    pub(super) templates: &'static [&'static str],
    pub(super) count: Count,
    /// The labels that the controller gives its pods.
    pub(super) labels: &'static [(&'static str, &'static str)],
}

/// How many pods a role has, given the role.
type Count = fn(&Part) -> Result<u32, Fault>;

const fn role(at: &'static str, count: Count) -> RoleSpec {
    RoleSpec { at, name: "", templates: &["template"], count, labels: &[] }
}

const fn kind(group: &'static str, name: &'static str, roles: &'static [RoleSpec]) -> WorkloadKind {
    WorkloadKind {
        group,
        name,
        spec: "spec",
        roles,
        groups: None,
        name_labels: &[],
        role_label: None,
        suspend: "spec.suspend",
        gang: |_, _, _| Ok(None),
    }
}

const REPLICAS: &[RoleSpec] = &[role("", replicas)];
const ONE: &[RoleSpec] = &[role("", |_| Ok(1))];
const JOB: &[RoleSpec] = &[role("", parallelism)];

const REPLICATED_JOBS: &[RoleSpec] =
    &[RoleSpec { templates: &["template.spec.template"], ..role("replicatedJobs.*", replicated_jobs) }];
const TASKS: &[RoleSpec] = &[role("tasks.*", |task| task.count("replicas", 0))];

const RAY: &[RoleSpec] = &[
    RoleSpec {
        name: "head",
        labels: &[("ray.io/node-type", "head"), ("ray.io/group", "headgroup")],
        ..role("headGroupSpec", |_| Ok(1))
    },
    RoleSpec { labels: &[("ray.io/node-type", "worker")], ..role("workerGroupSpecs.*", ray_workers) },
];

const fn job_set(group: &'static str, name: &'static str) -> WorkloadKind {
    WorkloadKind {
        name_labels: &["jobset.sigs.k8s.io/jobset-name"],
        role_label: Some("jobset.sigs.k8s.io/replicatedjob-name"),
        ..kind(group, name, REPLICATED_JOBS)
    }
}

const fn volcano(name: &'static str, spec: &'static str) -> WorkloadKind {
    WorkloadKind {
        spec,
        name_labels: &["volcano.sh/job-name"],
        role_label: Some(VOLCANO_TASK),
        gang: gangs::volcano,
        ..kind("batch.volcano.sh", name, TASKS)
    }
}

const fn ray(name: &'static str, spec: &'static str, name_labels: &'static [&'static str]) -> WorkloadKind {
    WorkloadKind {
        spec,
        name_labels,
        role_label: Some("ray.io/group"),
        gang: gangs::ray,
        ..kind("ray.io", name, RAY)
    }
}

const fn kubeflow(name: &'static str, roles: &'static [RoleSpec]) -> WorkloadKind {
    WorkloadKind {
        name_labels: &["training.kubeflow.org/job-name"],
        suspend: "spec.runPolicy.suspend",
        role_label: Some("training.kubeflow.org/replica-type"),
        gang: gangs::kubeflow,
        ..kind("kubeflow.org", name, roles)
    }
}

pub(super) const KINDS: &[WorkloadKind] = &[
    kind("apps", "Deployment", REPLICAS),
    kind("apps", "ReplicaSet", REPLICAS),
    kind("apps", "StatefulSet", REPLICAS),
    kind("", "ReplicationController", REPLICAS),
    // The count is for each node.
    kind("apps", "DaemonSet", ONE),
    WorkloadKind { name_labels: &["job-name", "batch.kubernetes.io/job-name"], ..kind("batch", "Job", JOB) },
    WorkloadKind { spec: "spec.jobTemplate.spec", ..kind("batch", "CronJob", JOB) },
    kubeflow("JAXJob", &[role("jaxReplicaSpecs.*", replicas)]),
    kubeflow("MPIJob", &[role("mpiReplicaSpecs.*", mpi_replicas)]),
    kubeflow("MXJob", &[role("mxReplicaSpecs.*", replicas)]),
    kubeflow("PaddleJob", &[role("paddleReplicaSpecs.*", replicas)]),
    kubeflow("PyTorchJob", &[role("pytorchReplicaSpecs.*", replicas)]),
    kubeflow("TFJob", &[role("tfReplicaSpecs.*", replicas)]),
    kubeflow("XGBoostJob", &[role("xgbReplicaSpecs.*", replicas)]),
    // Its runtime gives it the fields of a JobSet.
    WorkloadKind { gang: gangs::train_job, ..job_set(runtimes::GROUP, "TrainJob") },
    job_set("jobset.x-k8s.io", "JobSet"),
    WorkloadKind {
        groups: Some("replicas"),
        gang: gangs::leader_and_workers,
        name_labels: &["leaderworkerset.sigs.k8s.io/name"],
        ..kind(
            "leaderworkerset.x-k8s.io",
            "LeaderWorkerSet",
            &[
                RoleSpec {
                    name: "leader",
                    templates: &[LEADER, WORKER],
                    labels: &[("leaderworkerset.sigs.k8s.io/worker-index", "0")],
                    ..role("", replicas)
                },
                RoleSpec { name: "worker", templates: &[WORKER], ..role("", group_workers) },
            ],
        )
    },
    volcano("Job", "spec"),
    volcano("CronJob", "spec.jobTemplate.spec"),
    ray("RayCluster", "spec", &["ray.io/cluster"]),
    ray("RayJob", "spec.rayClusterSpec", &[]),
    ray("RayCronJob", "spec.jobTemplate.rayClusterSpec", &[]),
    ray("RayService", "spec.rayClusterConfig", &[]),
];

/// The key of both a label and an annotation.
pub(super) const VOLCANO_TASK: &str = "volcano.sh/task-spec";
const LEADER: &str = "leaderWorkerTemplate.leaderTemplate";
const WORKER: &str = "leaderWorkerTemplate.workerTemplate";

fn replicas(role: &Part) -> Result<u32, Fault> {
    role.count("replicas", 1)
}

fn mpi_replicas(role: &Part) -> Result<u32, Fault> {
    role.count("replicas", (role.name() == "launcher").into())
}

/// The pods that a Job runs at once.
fn parallelism(job: &Part) -> Result<u32, Fault> {
    Ok(job.count("parallelism", 1)?.min(job.count("completions", u32::MAX)?))
}

fn replicated_jobs(role: &Part) -> Result<u32, Fault> {
    Ok(replicas(role)?.saturating_mul(parallelism(&role.at("template.spec"))?))
}

/// A group's size includes its leader.
fn group_workers(spec: &Part) -> Result<u32, Fault> {
    Ok(replicas(spec)?.saturating_mul(spec.count("leaderWorkerTemplate.size", 1)?.saturating_sub(1)))
}

fn ray_workers(group: &Part) -> Result<u32, Fault> {
    let replicas = group.count("replicas", 0)?.min(group.count("maxReplicas", u32::MAX)?);
    let pods = replicas.max(group.count("minReplicas", 0)?).saturating_mul(group.count("numOfHosts", 1)?);
    Ok(if group.flag("suspend")? { 0 } else { pods })
}
