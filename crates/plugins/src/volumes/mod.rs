//! VolumeBinding, VolumeRestrictions, NodeVolumeLimits and VolumeZone, which share one index of storage objects.

mod available;
mod binding;
mod diagnosis;
mod limits;
mod objects;
mod pod_volumes;
mod pre_bind;
mod restrictions;
mod storage;
#[cfg(test)]
mod tests;
mod zones;

use berth_engine::{
    Affects, Assignment, BindStep, Candidates, Cluster, CycleContext, ExtensionPoints, Filter, NodeId,
    Plugin, PreBind, Watch,
};
use berth_model::{Key, Kind, Node, OtherObject, Pod, tree::Fault};
use jiff::SignedDuration;
use jiff::Timestamp;
pub use objects::VOLUME as PERSISTENT_VOLUME;
use objects::{ATTACHMENT, CAPACITY, CLASS, CSI_NODE, DRIVER, VOLUME};
use serde::{Deserialize, de::IgnoredAny};
use storage::{CHOICE_MEMO, Storage};

use crate::{
    config::{Args, Built, per_profile},
    index::Delta,
};

const BINDING: &str = "VolumeBinding";
const ZONE: &str = "VolumeZone";

type Stage = fn(&Storage, &CycleContext, &mut Candidates);

/// The prefilters and filters, each in kube-scheduler's order.
const PREFILTERS: [(&str, Stage); 2] = [(BINDING, binding::prefilter), (ZONE, zones::prefilter)];
const FILTERS: [(&str, Stage); 4] = [
    ("VolumeRestrictions", restrictions::filter),
    ("NodeVolumeLimits", limits::filter),
    (BINDING, binding::filter),
    (ZONE, zones::filter),
];

struct Settings {
    prefilters: Vec<Stage>,
    filters: Vec<Stage>,
    /// How long a booking waits for its claims to be bound. `None` if the profile turns VolumeBinding off.
    bind_timeout: Option<SignedDuration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingArgs {
    bind_timeout_seconds: Option<u32>,
    /// Accepted and ignored. kube-scheduler reads it only behind a feature gate, but prints it in its
    /// configuration.
    #[serde(rename = "shape")]
    _shape: Option<IgnoredAny>,
}

impl Settings {
    fn read(args: &Args) -> Result<Self, Fault> {
        for (name, _) in FILTERS.iter().filter(|(name, _)| *name != BINDING) {
            args.expect_none(name)?;
        }
        let seconds = args.read::<BindingArgs>(BINDING)?.bind_timeout_seconds.unwrap_or(600);
        let on = |stages: &[(&str, Stage)]| {
            stages.iter().filter(|(name, _)| args.filters_as(name)).map(|&(_, stage)| stage).collect()
        };
        Ok(Self {
            prefilters: on(&PREFILTERS),
            filters: on(&FILTERS),
            bind_timeout: args.filters_as(BINDING).then(|| SignedDuration::from_secs(seconds.into())),
        })
    }
}

struct Volumes {
    settings: Vec<Settings>,
    storage: Storage,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(Volumes { settings: per_profile(args, Settings::read)?, storage: Storage::default() }))
}

impl Volumes {
    fn run(&self, stages: &[Stage], cycle: &CycleContext, candidates: &mut Candidates) {
        for stage in stages {
            if !cycle.pod.volumes.is_empty() && !candidates.nodes().is_empty() {
                stage(&self.storage, cycle, candidates);
            }
        }
    }

    /// The bind timeout, or `None` if the pod has no volumes or its profile turns VolumeBinding off.
    fn bind_timeout(&self, cycle: &CycleContext) -> Option<SignedDuration> {
        if cycle.pod.volumes.is_empty() { None } else { self.settings[cycle.profile].bind_timeout }
    }
}

impl Plugin for Volumes {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), pre_bind: Some(self), ..Default::default() }
    }

    /// Keeps the volume choices on a simulated pod, since `simulate` does not write them to volumes or claims.
    fn reads_annotation(&self, key: &str) -> bool {
        key.starts_with(CHOICE_MEMO)
    }

    fn watches(&self) -> Vec<Watch> {
        let kinds = [Kind::CLAIM, VOLUME, CLASS, DRIVER, CSI_NODE, CAPACITY, ATTACHMENT];
        kinds.map(|kind| Watch { kind, namespace: None }).into()
    }

    fn node_changed(&mut self, _: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.storage.topologies.node_changed(old, new);
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.storage.update_pod(pod, node, Delta::Add);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.storage.update_pod(pod, node, Delta::Remove);
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let changed = self.storage.set(kind, key, object)?;
        Ok(if changed { Affects::Pods } else { Affects::Nothing })
    }
}

impl Filter for Volumes {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        self.run(&self.settings[cycle.profile].prefilters, cycle, candidates);
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        self.run(&self.settings[cycle.profile].filters, cycle, candidates);
    }
}

impl PreBind for Volumes {
    fn assign(&self, cycle: &CycleContext, node: NodeId, assignment: &mut Assignment) {
        if self.bind_timeout(cycle).is_some() {
            pre_bind::assign(&self.storage, cycle, node, assignment);
        }
    }

    fn pre_bind(&self, booked: &CycleContext, node: NodeId) -> BindStep {
        self.bind_timeout(booked)
            .map_or(BindStep::Ready, |timeout| pre_bind::pre_bind(&self.storage, booked, node, timeout))
    }
}
