//! Tells whether a workload's template has changed, and how its controller then replaces its pods.

use berth_engine::Planner;
use berth_model::{Container, Pod, PodAffinity, tree::Fault};

use super::{kinds::WorkloadKind, part::Part};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Update {
    /// The old pods stay.
    Never,
    /// The old pods leave before the new ones need their room.
    Replace,
    /// An old pod leaves only while at most this many replicas are missing.
    Rolling { unavailable: usize },
}

impl Update {
    pub(super) fn read(kind: &WorkloadKind, spec: &Part, replicas: u32) -> Result<Self, Fault> {
        let strategy = |path: &str| spec.at(path).value.as_str();
        Ok(match kind.name {
            "Deployment" if spec.flag("paused")? => Self::Never,
            "Deployment" if strategy("strategy.type") == Some("Recreate") => Self::Replace,
            "Deployment" => {
                let [surge, unavailable] = ["maxSurge", "maxUnavailable"]
                    .map(|key| hundredths(&spec.at("strategy.rollingUpdate").at(key), replicas));
                let (surge, unavailable) = (surge?.div_ceil(100), unavailable? / 100);
                // If both round to nothing, the controller takes one pod down.
                Self::Rolling { unavailable: unavailable.max((surge == 0).into()) as usize }
            }
            "StatefulSet" | "DaemonSet" if strategy("updateStrategy.type") != Some("OnDelete") => {
                Self::Replace
            }
            // A Job's template cannot change, so the Job would be deleted and created again.
            "Job" => Self::Replace,
            _ => Self::Never,
        })
    }
}

/// Reads a number of pods or a percentage of `replicas`, by default 25%, in hundredths of a pod.
fn hundredths(part: &Part, replicas: u32) -> Result<u64, Fault> {
    let percent = part.value.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u32>().ok());
    match percent.or((!part.exists()).then_some(25)) {
        Some(percent) => Ok(u64::from(percent) * u64::from(replicas)),
        None => Ok(u64::from(part.read::<u32>()?) * 100),
    }
}

/// Whether a pod agrees with a template in one part.
type Agrees = fn(&Pod, &Pod, &Planner) -> bool;

/// A pod may have more containers, labels and tolerations than its template, since webhooks and controllers add them.
const PARTS: [(&str, Agrees); 10] = [
    ("resources", |template, pod, _| each_container(template, pod, |a, b| a.requests == b.requests)),
    ("images", |template, pod, _| each_container(template, pod, |a, b| a.image == b.image)),
    ("annotations", |template, pod, planner| {
        let mut keys = template.annotations.iter().chain(pod.annotations.iter()).map(|(key, _)| key);
        let is_request = |key| planner.resembles_request(key) && planner.reads_annotation(key);
        keys.all(|key| template.annotations.get(key) == pod.annotations.get(key) || !is_request(key))
    }),
    ("labels", |template, pod, _| pod.labels.contains_all(&template.labels)),
    ("nodeSelector", |template, pod, _| template.spec.node_selector == pod.spec.node_selector),
    ("tolerations", |template, pod, _| {
        template.spec.tolerations.iter().all(|it| pod.spec.tolerations.contains(it))
    }),
    ("affinity", |template, pod, _| {
        // The server adds to the terms' selectors, and a DaemonSet pins each pod to its node.
        let shape = |terms: &PodAffinity| {
            (
                terms.required.iter().map(|it| it.topology_key.clone()).collect::<Vec<_>>(),
                terms.preferred.len(),
            )
        };
        let [a, b] = [template, pod].map(|it| &it.spec.affinity);
        (a.node == b.node || pod.belongs_to_node())
            && (shape(&a.near), shape(&a.apart)) == (shape(&b.near), shape(&b.apart))
    }),
    ("topologySpreadConstraints", |template, pod, _| {
        let [a, b] =
            [template, pod].map(|it| it.spec.spread.iter().map(|it| (&it.topology_key, it.max_skew)));
        a.eq(b)
    }),
    ("classes and scheduler", |template, pod, _| {
        let [a, b] = [template, pod].map(|it| &it.spec);
        a.priority_class == b.priority_class
            && (a.runtime_class.is_empty() || a.runtime_class == b.runtime_class)
            && (template.scheduler == "default-scheduler" || template.scheduler == pod.scheduler)
    }),
    ("volumes and host ports", |template, pod, _| {
        template.volumes.iter().all(|it| pod.volumes.contains(it))
            && template.spec.host_ports == pod.spec.host_ports
    }),
];

fn each_container(template: &Pod, pod: &Pod, agrees: fn(&Container, &Container) -> bool) -> bool {
    let namesake = |container: &Container| pod.spec.containers.iter().find(|it| it.name == container.name);
    template
        .spec
        .containers
        .iter()
        .all(|container| namesake(container).is_some_and(|it| agrees(container, it)))
}

/// The first part in which a pod agrees with none of `templates`: its template as written, and as admitted.
pub(super) fn difference(templates: [&Pod; 2], pod: &Pod, planner: &Planner) -> Option<&'static str> {
    if pod.spec.containers.is_empty() {
        return None;
    }
    let differs =
        |(_, agrees): &(_, Agrees)| !templates.iter().any(|template| agrees(template, pod, planner));
    PARTS.into_iter().find(differs).map(|(name, _)| name)
}
