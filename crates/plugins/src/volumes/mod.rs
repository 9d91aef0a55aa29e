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

use berth_engine::{Affects, Assignment, Attempt, Cluster, Move, NodeId, Plugin, Sieve, Watch};
use berth_model::{Key, Kind, Node, OtherObject, Pod, tree::Fault};
use jiff::SignedDuration;
use objects::{ATTACHMENT, CAPACITY, CLASS, CSI_NODE, DRIVER, VOLUME};
use serde::{Deserialize, de::IgnoredAny};
use storage::{CHOICE_MEMO, Storage};

use crate::{
    setup::{Args, Built, per_profile},
    topology::Step,
};

const BINDING: &str = "VolumeBinding";
const ZONE: &str = "VolumeZone";

type Stage = fn(&Storage, &Attempt, &mut Sieve);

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
    fn run(&self, stages: &[Stage], attempt: &Attempt, sieve: &mut Sieve) {
        for stage in stages {
            if !attempt.pod.volumes.is_empty() && !sieve.nodes().is_empty() {
                stage(&self.storage, attempt, sieve);
            }
        }
    }

    /// `None` if there is nothing to bind.
    fn patience(&self, attempt: &Attempt) -> Option<SignedDuration> {
        self.settings[attempt.profile].patience.filter(|_| !attempt.pod.volumes.is_empty())
    }
}

impl Plugin for Volumes {
    /// A simulated pod keeps its memos, in place of the writes that nobody makes.
    fn reads_annotation(&self, key: &str) -> bool {
        key.starts_with(CHOICE_MEMO)
    }

    fn watches(&self) -> Vec<Watch> {
        let kinds = [Kind::CLAIM, VOLUME, CLASS, DRIVER, CSI_NODE, CAPACITY, ATTACHMENT];
        kinds.map(|kind| Watch { kind, namespace: None }).into()
    }

    fn node_changed(&mut self, _: NodeId, old: Option<&Node>, new: Option<&Node>) {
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

    fn prefilter(&self, attempt: &Attempt, sieve: &mut Sieve) {
        self.run(&self.settings[attempt.profile].prefilters, attempt, sieve);
    }

    fn filter(&self, attempt: &Attempt, sieve: &mut Sieve) {
        self.run(&self.settings[attempt.profile].filters, attempt, sieve);
    }

    fn assign(&self, attempt: &Attempt, node: NodeId, assignment: &mut Assignment) {
        if self.patience(attempt).is_some() {
            moves::assign(&self.storage, attempt, node, assignment);
        }
    }

    fn next_move(&self, booked: &Attempt, node: NodeId) -> Move {
        self.patience(booked)
            .map_or(Move::Ready, |patience| moves::next_move(&self.storage, booked, node, patience))
    }
}
