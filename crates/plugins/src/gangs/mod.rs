//! Coscheduling: tells the engine which pods form a gang, how many must fit, and when to hold room.

mod quota;
#[cfg(test)]
mod tests;

use std::{
    num::{NonZeroU32, NonZeroUsize},
    sync::Arc,
};

use berth_engine::{
    Affects, Candidates, Cluster, ClusterEvents, CycleContext, ExtensionPoints, Filter, Gang, Grouping,
    Place, Plugin, Reason, RequestKey, Watch,
};
use berth_model::{Key, Kind, OtherObject, Pod, tree::Fault};
use jiff::SignedDuration;
use quota::GangQuotas;
use rustc_hash::FxHashMap;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    config::{Args, Built, per_profile},
    index::{decode, replace},
    resource_quota::RESOURCE_QUOTA,
};

const NAME: &str = "Coscheduling";
const POD_GROUP: Kind = Kind::grouped("scheduling.x-k8s.io", "PodGroup", "podgroups").at(&["v1alpha1"]);

const GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";
/// The labels that declare a gang's name and minimum without a PodGroup, each with both of its prefixes.
const NAME_LABELS: [&str; 2] =
    ["pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.x-k8s.io/name"];
const MINIMUM_LABELS: [&str; 2] =
    ["pod-group.scheduling.sigs.k8s.io/min-available", "pod-group.scheduling.x-k8s.io/min-available"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    hold_after_seconds: Option<NonZeroU32>,
    // The arguments of scheduler-plugins, of every release, are accepted and ignored.
    permit_waiting_time_seconds: Option<IgnoredAny>,
    pod_group_backoff_seconds: Option<IgnoredAny>,
    pod_group_reject_percentage: Option<IgnoredAny>,
    #[serde(rename = "deniedPGExpirationTimeSeconds")]
    denied_pg_expiration_time_seconds: Option<IgnoredAny>,
    kube_master: Option<IgnoredAny>,
    kube_config_path: Option<IgnoredAny>,
}

impl Settings {
    /// A warning for each argument that is given and has no effect.
    fn ignored(&self) -> impl Iterator<Item = Fault> {
        const BOOKS_NOTHING: &str = "a gang books nothing until it fits";
        const ONE_CONNECTION: &str = "all plugins use the scheduler's connection";
        let arguments = [
            ("permitWaitingTimeSeconds", self.permit_waiting_time_seconds, BOOKS_NOTHING),
            ("podGroupBackoffSeconds", self.pod_group_backoff_seconds, BOOKS_NOTHING),
            ("podGroupRejectPercentage", self.pod_group_reject_percentage, BOOKS_NOTHING),
            ("deniedPGExpirationTimeSeconds", self.denied_pg_expiration_time_seconds, BOOKS_NOTHING),
            ("kubeMaster", self.kube_master, ONE_CONNECTION),
            ("kubeConfigPath", self.kube_config_path, ONE_CONNECTION),
        ];
        let given = arguments.into_iter().filter(|(_, value, _)| value.is_some());
        given.map(|(key, _, why)| Fault::new(format_args!("{key} is ignored: {why}")))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodGroup {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    min_member: usize,
}

struct Coscheduling {
    holds_after: Vec<Option<SignedDuration>>,
    /// Each PodGroup's minimum, or why it cannot be read.
    groups: FxHashMap<Key, Result<usize, String>>,
    quotas: GangQuotas,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let holds_after = |args: &Args| {
        let settings: Settings = args.read(NAME)?;
        settings.ignored().for_each(|warning| args.warn(args.locate(NAME, warning)));
        Ok(settings.hold_after_seconds.map(|seconds| SignedDuration::from_secs(seconds.get().into())))
    };
    Ok(Box::new(Coscheduling {
        holds_after: per_profile(args, holds_after)?,
        groups: FxHashMap::default(),
        quotas: GangQuotas::default(),
    }))
}

/// The first of these labels that the pod has, with its value. An empty one counts as absent.
fn first_label<'a>(pod: &'a Pod, keys: &[&'static str]) -> Option<(&'static str, &'a str)> {
    keys.iter().find_map(|&key| Some((key, pod.labels.get(key).filter(|value| !value.is_empty())?)))
}

fn name_of(pod: &Pod) -> Option<(&'static str, &str)> {
    first_label(pod, &[GROUP_LABEL]).or_else(|| first_label(pod, &NAME_LABELS))
}

impl Coscheduling {
    /// The gang's minimum, from the pod's labels or else its PodGroup. `label` is the label that `name` came from.
    fn minimum(&self, pod: &Pod, label: &str, name: &str) -> Result<usize, Reason> {
        if let Some((key, value)) = first_label(pod, &MINIMUM_LABELS) {
            return value.parse().map(NonZeroUsize::get).map_err(|_| {
                Reason::new(format!("label {key} has the invalid value {value:?}"))
                    .detail("Write a whole number, 1 or more")
            });
        }
        let reason = match self.groups.get(&Key::new(pod.key.namespace.clone(), name)) {
            Some(Ok(minimum)) => return Ok(*minimum),
            Some(Err(cause)) => Reason::new(format!("PodGroup {name} could not be read"))
                .detail(format!("Berth stopped at {cause}")),
            None if label == GROUP_LABEL => {
                Reason::new(format!("pod waits for its PodGroup {name}")).detail(format!(
                    "Create it with apiVersion scheduling.x-k8s.io/v1alpha1, or give the pod the label {}",
                    MINIMUM_LABELS[0]
                ))
            }
            None => Reason::new(format!("gang {name} has no minimum"))
                .detail(format!("Give the pod the label {}", label.replace("/name", "/min-available"))),
        };
        Err(reason.retry_on(ClusterEvents::OBJECT).wait())
    }
}

impl Plugin for Coscheduling {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), grouping: Some(self), ..Default::default() }
    }

    fn request_keys(&self) -> Vec<RequestKey> {
        let labels = [GROUP_LABEL].into_iter().chain(NAME_LABELS).chain(MINIMUM_LABELS);
        labels.map(|key| Place::Label.key(key)).collect()
    }

    fn warn(&self, pod: &Pod, _: usize, warnings: &mut Vec<String>) {
        if let (Some((key, _)), None) = (first_label(pod, &MINIMUM_LABELS), name_of(pod)) {
            let name = key.replace("/min-available", "/name");
            warnings.push(format!("The label {key} has no effect without the label {name}."));
        }
    }

    fn watches(&self) -> Vec<Watch> {
        [POD_GROUP, RESOURCE_QUOTA].map(|kind| Watch { kind, namespace: None }).into()
    }

    fn object_changed(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind == RESOURCE_QUOTA {
            return Ok(self.quotas.set(cluster, key, object));
        } else if kind != POD_GROUP {
            return Ok(Affects::Nothing);
        }
        let new =
            decode(object).transpose().map(|group| group.map(|PodGroup { spec }| spec.min_member.max(1)));
        // The PodGroup's controller rewrites its status whenever a member changes, which must retry no pod.
        if !replace(&mut self.groups, key, new.clone()) {
            return Ok(Affects::Nothing);
        }
        new.transpose().map(|_| Affects::Pods)
    }
}

impl Filter for Coscheduling {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Some((label, name)) = name_of(cycle.pod)
            && let Err(reason) = self.minimum(cycle.pod, label, name)
        {
            candidates.refuse_pod(reason);
        }
    }
}

impl Grouping for Coscheduling {
    fn holds_after(&self, profile: usize) -> Option<SignedDuration> {
        self.holds_after[profile]
    }

    /// The missing members are taken to be like the newest one.
    fn obstacle(&self, cluster: &Cluster, waiting: &[Arc<Pod>], missing: usize) -> Option<String> {
        self.quotas.obstacle(cluster, waiting.iter().max_by_key(|member| member.created)?, missing)
    }

    fn gang(&self, pod: &Pod) -> Option<Gang> {
        let (label, name) = name_of(pod)?;
        Some(Gang { name: name.into(), minimum: self.minimum(pod, label, name).ok() })
    }
}
