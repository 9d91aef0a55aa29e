//! A pod as its node's ledger knows it: what it holds, and how far its hand-over has come.

use std::sync::Arc;

use berth_engine::{CardShare, Problem};
use berth_model::{Key, Phase, Pod, PodSpec, Text, is_extended};
use jiff::Timestamp;

use super::{
    cards::{Family, Slice},
    held::{self, Held},
    vendors::{Vendors, hami},
};

/// A pod on the node that asks for cards, or has a record of some.
pub(super) struct Holder {
    pub(super) key: Key,
    pub(super) spec: Arc<PodSpec>,
    pub(super) held: Vec<Held>,
    /// Why a family's record is missing or not believed.
    pub(super) problems: Vec<(Family, Problem)>,
    /// Whether it asked for cards that no other pod uses.
    pub(super) is_mutex: bool,
    /// Whether its record was written without knowing that the node's plugin reads one.
    pub(super) is_unconfirmed: bool,
    pub(super) stage: Stage,
    /// When it was bound.
    pub(super) since: Timestamp,
}

/// How far a pod's hand-over has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Not bound yet.
    Booked,
    /// Bound, and its record shows that the plugin has not served it.
    Unserved,
    /// Bound, and the kubelet has not reported on it.
    Unadmitted,
    /// It has its devices, or never will.
    Settled,
}

impl Holder {
    pub(super) fn of(pod: &Pod, vendors: &Vendors) -> Option<Self> {
        if pod.annotations.is_empty() && !pod.spec.requests.names().any(|name| is_extended(name)) {
            return None;
        }
        let (held, problems) = held::read(pod, vendors);
        if held.is_empty() && problems.is_empty() {
            return None;
        }
        // After admission the kubelet makes no call for the pod, and a plugin that follows the lock cannot serve it
        // by mistake. So what its annotations say by then holds nobody up.
        let can_be_served = |it: &Held| pod.started.is_none() || it.family.spec().matches_by_size();
        let says = |is_served| held.iter().any(|it| vendors.of(&it.family).is_served(pod) == Some(is_served));

        // Some plugins leave the pod unchanged, and its lock may go early, as when a node is deleted and comes
        // back. Then only the pod's start time shows that the plugin is done.
        let stage = if pod.node.is_none() {
            Stage::Booked
        } else if pod.phase != Phase::Pending || !held.iter().any(can_be_served) {
            Stage::Settled
        } else if !pod.takes_annotations(0) && hami::is_allocating(pod) {
            // No write to it succeeds, so it would hold up the node until it is deleted.
            Stage::Settled
        } else if says(false) {
            Stage::Unserved
        } else if pod.started.is_none()
            && (hami::is_allocating(pod) || held.iter().any(Held::is_guess))
            && !says(true)
        {
            Stage::Unadmitted
        } else {
            Stage::Settled
        };
        let since = pod.scheduled.as_ref().and_then(|condition| condition.since).unwrap_or(pod.created);
        let (key, spec, is_mutex) = (pod.key.clone(), pod.spec.clone(), hami::is_mutex(pod));
        let is_unconfirmed = hami::is_unconfirmed(pod);
        Some(Self { key, spec, held, problems, is_mutex, is_unconfirmed, stage, since })
    }

    pub(super) fn families(&self) -> impl Iterator<Item = &Family> {
        self.held.iter().map(|held| &held.family)
    }

    /// Whether it is bound, and may still await its devices.
    pub(super) fn is_awaiting(&self) -> bool {
        matches!(self.stage, Stage::Unserved | Stage::Unadmitted)
    }

    pub(super) fn has_record(&self) -> bool {
        self.held.iter().any(|held| !held.is_guess())
    }

    pub(super) fn shares(&self, family: &Family) -> impl Iterator<Item = &(Text, Slice)> {
        self.held.iter().filter(move |held| held.family == *family).flat_map(Held::recorded)
    }

    /// The ids of the cards that its records hold, of any family.
    pub(super) fn card_ids(&self) -> impl Iterator<Item = &Text> {
        self.held.iter().flat_map(Held::recorded).map(|(id, _)| id)
    }

    /// What the pod's record holds of a family over all cards, with the cores as a quota counts them.
    pub(super) fn total(&self, family: &Family) -> CardShare {
        let total: CardShare = self.shares(family).map(|(_, slice)| slice.share).sum();
        let recorded = self.held.iter().find(|held| held.family == *family && !held.is_guess());
        CardShare { cores: recorded.and_then(|held| held.asked_cores).unwrap_or(total.cores), ..total }
    }
}
