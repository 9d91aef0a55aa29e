//! How a pod names its gang, in each project's dialect.

use std::sync::Arc;

use berth_engine::{Place, RequestKey};
use berth_model::{Kind, Labels, Pod, SchedulingGroup, Text, WorkloadReference};

use super::objects::{POD_GROUP, UPSTREAM_GROUP, VOLCANO_GROUP, WORKLOAD};

pub(super) const GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";
/// The labels that declare a gang's name and minimum without a PodGroup, each with both of its prefixes.
pub(super) const NAME_LABELS: [&str; 2] =
    ["pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.x-k8s.io/name"];
pub(super) const MINIMUM_LABELS: [&str; 2] =
    ["pod-group.scheduling.sigs.k8s.io/min-available", "pod-group.scheduling.x-k8s.io/min-available"];
const KOORDINATOR_NAME: [&str; 1] = ["gang.scheduling.koordinator.sh/name"];
const KOORDINATOR_MINIMUM: [&str; 1] = ["gang.scheduling.koordinator.sh/min-available"];
pub(crate) const VOLCANO_NAMES: [&str; 2] =
    ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
pub(super) const VOLCANO_ROLE: &str = "volcano.sh/task-spec";
pub(super) const REQUIRED_TOPOLOGY: [&str; 2] =
    ["kueue.x-k8s.io/podset-required-topology", "kai.scheduler/topology-required-placement"];
pub(super) const PREFERRED_TOPOLOGY: [&str; 2] =
    ["kueue.x-k8s.io/podset-preferred-topology", "kai.scheduler/topology-preferred-placement"];

fn annotations() -> impl Iterator<Item = &'static str> {
    let lists = [
        &KOORDINATOR_NAME[..],
        &KOORDINATOR_MINIMUM,
        &VOLCANO_NAMES,
        &REQUIRED_TOPOLOGY,
        &PREFERRED_TOPOLOGY,
    ];
    lists.into_iter().flatten().copied()
}

pub(super) fn reads_annotation(key: &str) -> bool {
    key == VOLCANO_ROLE || annotations().any(|it| it == key)
}

pub(super) fn request_keys() -> Vec<RequestKey> {
    let labels = [GROUP_LABEL].into_iter().chain(NAME_LABELS).chain(MINIMUM_LABELS);
    labels
        .map(|key| Place::Label.key(key))
        .chain(annotations().map(|key| Place::Annotation.key(key)))
        .collect()
}

/// The first of these keys that is there, with its value. An empty one counts as absent.
pub(super) fn first<'a>(map: &'a Labels, keys: &[&'static str]) -> Option<(&'static str, &'a str)> {
    keys.iter().find_map(|&key| Some((key, map.get(key).map(str::trim).filter(|value| !value.is_empty())?)))
}

/// The minimum that a pod states itself: "label" or "annotation", the key, and the value.
pub(super) fn stated_minimum(pod: &Pod) -> Option<(&'static str, &'static str, &str)> {
    let labelled = first(&pod.labels, &MINIMUM_LABELS).map(|(key, value)| ("label", key, value));
    labelled.or_else(|| {
        first(&pod.annotations, &KOORDINATOR_MINIMUM).map(|(key, value)| ("annotation", key, value))
    })
}

/// Puts the pod in another gang, whose name has this suffix. Returns the kind and name of the old gang's object.
pub fn rename_gang(pod: &mut Pod, suffix: &str) -> Option<(Kind, Text)> {
    let old = Reference::of(pod).map(|it| (it.kind, Text::from(it.object)))?;
    let name = Text::from(format!("{}{suffix}", old.1));
    let rename = |map: &mut Labels, keys: &[&str]| {
        *map = map.merged(&keys.iter().filter(|key| map.has(key)).map(|&key| (key, name.clone())).collect());
    };
    rename(&mut pod.labels, &[&[GROUP_LABEL][..], &NAME_LABELS].concat());
    rename(&mut pod.annotations, &[&KOORDINATOR_NAME[..], &VOLCANO_NAMES].concat());
    match Arc::make_mut(&mut pod.spec).scheduling_group.as_deref_mut() {
        Some(
            SchedulingGroup::PodGroup(own) | SchedulingGroup::Workload(WorkloadReference { name: own, .. }),
        ) => *own = name,
        None => {}
    }
    Some(old)
}

/// The name of the pod's PodGroup in Volcano's dialect.
pub(crate) fn volcano_group_of(pod: &Pod) -> Option<&str> {
    first(&pod.annotations, &VOLCANO_NAMES).map(|(_, name)| name)
}

/// Where a pod's gang is described.
pub(super) struct Reference<'a> {
    pub(super) kind: Kind,
    pub(super) object: &'a str,
    /// For a Workload: which of its pod groups, and which copy of that.
    pub(super) part: Option<&'a WorkloadReference>,
    /// For a dialect that needs no object: where the pod has the name, and the key.
    pub(super) stated_in: Option<(&'static str, &'static str)>,
}

impl<'a> Reference<'a> {
    pub(super) fn of(pod: &'a Pod) -> Option<Self> {
        let to = |kind, object| Self { kind, object, part: None, stated_in: None };
        let stated = |place, (key, name)| Self { stated_in: Some((place, key)), ..to(POD_GROUP, name) };
        let upstream = || match pod.spec.scheduling_group.as_deref()? {
            SchedulingGroup::PodGroup(name) => Some(to(UPSTREAM_GROUP, name.as_str())),
            SchedulingGroup::Workload(part) => Some(Self { part: Some(part), ..to(WORKLOAD, &part.name) }),
        };
        (first(&pod.labels, &[GROUP_LABEL]).map(|(_, name)| to(POD_GROUP, name)))
            .or_else(|| first(&pod.labels, &NAME_LABELS).map(|it| stated("label", it)))
            .or_else(upstream)
            .or_else(|| first(&pod.annotations, &KOORDINATOR_NAME).map(|it| stated("annotation", it)))
            .or_else(|| volcano_group_of(pod).map(|name| to(VOLCANO_GROUP, name)))
    }

    pub(super) fn gang_name(&self) -> Text {
        match self.part {
            None => self.object.into(),
            Some(WorkloadReference { name, pod_group, pod_group_replica_key: copy }) => {
                format!("{name}/{pod_group}/{copy}").trim_end_matches('/').into()
            }
        }
    }
}
