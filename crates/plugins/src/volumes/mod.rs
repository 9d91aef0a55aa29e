//! Upstream's four volume plugins, over one index of the storage objects.

mod bag;
mod binding;
mod diagnosis;
mod limits;
mod moves;
mod objects;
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
use objects::{ATTACHMENT, CAPACITY, CLASS, CSI_NODE, DRIVER, VOLUME};
use serde::{Deserialize, de::IgnoredAny};
use storage::{CHOICE_MEMO, Storage};

use crate::{
    config::{Args, Built, per_profile},
    topology::Step,
};

const BINDING: &str = "VolumeBinding";
const ZONE: &str = "VolumeZone";

type Stage = fn(&Storage, &CycleContext, &mut Candidates);

/// Both are in upstream's order.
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
    /// How long a booking waits for its claims; `None` if the profile binds none.
    patience: Option<SignedDuration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingArgs {
    bind_timeout_seconds: Option<u32>,
    /// Upstream reads it only behind a feature gate, but writes it into the configurations that it prints.
    #[serde(rename = "shape")]
    _shape: Option<IgnoredAny>,
}

impl Settings {
    fn read(args: &Args) -> Result<Self, Fault> {
        FILTERS
            .iter()
            .filter(|(name, _)| *name != BINDING)
            .try_for_each(|(name, _)| args.expect_none(name))?;
        let seconds = args.read::<BindingArgs>(BINDING)?.bind_timeout_seconds.unwrap_or(600);
        let on = |stages: &[(&str, Stage)]| {
            stages.iter().filter(|(name, _)| args.filters_as(name)).map(|&(_, stage)| stage).collect()
        };
        Ok(Self {
            prefilters: on(&PREFILTERS),
            filters: on(&FILTERS),
            patience: args.filters_as(BINDING).then(|| SignedDuration::from_secs(seconds.into())),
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

    /// `None` if there is nothing to bind.
    fn patience(&self, cycle: &CycleContext) -> Option<SignedDuration> {
        self.settings[cycle.profile].patience.filter(|_| !cycle.pod.volumes.is_empty())
    }
}

impl Plugin for Volumes {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), pre_bind: Some(self), ..Default::default() }
    }

    /// A simulated pod keeps its memos, in place of the writes that nobody makes.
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
        self.storage.step(pod, node, Step::Add);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.storage.step(pod, node, Step::Remove);
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let changed = self.storage.set(kind, key, object).map_err(|fault| fault.to_string())?;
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
        if self.patience(cycle).is_some() {
            moves::assign(&self.storage, cycle, node, assignment);
        }
    }

    fn pre_bind(&self, booked: &CycleContext, node: NodeId) -> BindStep {
        self.patience(booked)
            .map_or(BindStep::Ready, |patience| moves::pre_bind(&self.storage, booked, node, patience))
    }
}
