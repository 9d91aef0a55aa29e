//! Defragment: tells the engine which pods may be moved for one that has waited long.

use berth_engine::{Affects, Cluster, Defragmentation, ExtensionPoints, MoveSettings, Plugin, Watch};
use berth_model::{Key, Kind, OtherObject, Pod};
use jiff::SignedDuration;
use serde::Deserialize;

use super::budgets::{BUDGET, Budgets, Reader};
use crate::config::{Args, Built, per_profile};

const NAME: &str = "Defragment";
/// Makes any pod movable that has an owner.
const EVICT: &str = "descheduler.alpha.kubernetes.io/evict";
/// The annotations that keep a pod where it is, each with the value that it needs, if any.
const STAY: [(&str, Option<&str>); 3] = [
    ("descheduler.alpha.kubernetes.io/prefer-no-eviction", None),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", Some("false")),
    ("karpenter.sh/do-not-disrupt", Some("true")),
];

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    after_seconds: u32,
    max_moves_per_hour: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { after_seconds: 300, max_moves_per_hour: 20 }
    }
}

struct Defragment {
    /// By profile.
    settings: Vec<MoveSettings>,
    is_on: bool,
    budgets: Budgets,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let settings = |args: &Args| {
        let Settings { after_seconds, max_moves_per_hour } = args.read(NAME)?;
        Ok(MoveSettings {
            after: SignedDuration::from_secs(after_seconds.into()),
            most_per_hour: max_moves_per_hour,
        })
    };
    let is_on = args.iter().any(|args| args.post_filters_as(NAME));
    Ok(Box::new(Defragment { settings: per_profile(args, settings)?, is_on, budgets: Budgets::default() }))
}

impl Plugin for Defragment {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { defragmentation: Some(self), ..Default::default() }
    }

    fn reads_annotation(&self, key: &str) -> bool {
        key == EVICT || STAY.iter().any(|&(other, _)| other == key)
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch { kind: BUDGET, namespace: None }]
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        budget: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        // DefaultPreemption reports a budget that cannot be read.
        let has_changed = kind == BUDGET && self.budgets.set(key, budget).unwrap_or(false);
        Ok(if has_changed && self.is_on { Affects::Pods } else { Affects::Nothing })
    }
}

impl Defragmentation for Defragment {
    fn settings(&self, profile: usize) -> MoveSettings {
        self.settings[profile]
    }

    fn is_movable(&self, pod: &Pod) -> bool {
        let stays = |&(key, wanted): &(&str, Option<&str>)| {
            pod.annotations
                .get(key)
                .is_some_and(|value| wanted.is_none_or(|it| value.trim().eq_ignore_ascii_case(it)))
        };
        let is_replaced = match pod.annotations.has(EVICT) {
            true => pod.owner.is_some() && !pod.belongs_to_node(),
            false => {
                pod.is_owned_by(&["ReplicaSet", "ReplicationController", "StatefulSet"])
                    && !pod.spec.has_local_storage
            }
        };
        is_replaced && pod.unreadable.is_none() && !STAY.iter().any(stays)
    }

    fn protect(&self, pods: &[&Pod], protected: &mut [bool]) {
        self.budgets.protect(Reader::EvictionApi, pods, protected);
    }
}
