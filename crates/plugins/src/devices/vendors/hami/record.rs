//! The annotations that record a pod's cards for HAMi's plugins.

use berth_engine::{Assignment, CardShare, Patch, Stamp};
use berth_model::{Pod, Text};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{list, lock, mig};
use crate::devices::{
    cards::{Card, Family, Slice},
    vendors::vendor::{Allocation, Record},
};

/// The key of both an annotation and a label.
const NODE: &str = "hami.io/vgpu-node";
const PHASE: &str = "hami.io/bind-phase";
const ALLOCATING: &str = "allocating";

/// Marks a record that was written in case the node's plugin reads one. It is no sign that HAMi serves the node.
pub(crate) const UNCONFIRMED: &str = "berth.scheduler/plugin-unconfirmed";

/// Only pods bound this recently get the label, so that taking over a cluster changes no running pod.
const LABEL_WITHIN: SignedDuration = SignedDuration::from_mins(5);

/// Handshakes and times are left out: they change often, and decide nothing.
pub(crate) fn reads_annotation(key: &str) -> bool {
    (key.starts_with("hami.io/") && !key.starts_with("hami.io/node-handshake") && !key.ends_with("-time"))
        || matches!(key, lock::FENCED | UNCONFIRMED)
        || lock::is_key(key)
}

pub(crate) fn tracks_handover(key: &str) -> bool {
    matches!(key, PHASE | NODE) || list::is_to_allocate(key) || lock::is_key(key)
}

pub(crate) fn is_record(key: &str) -> bool {
    list::is_list(key) || matches!(key, PHASE | UNCONFIRMED | mig::RESERVATIONS)
}

pub(crate) fn is_allocating(pod: &Pod) -> bool {
    pod.annotations.get(PHASE) == Some(ALLOCATING)
}

pub(crate) fn is_unconfirmed(pod: &Pod) -> bool {
    pod.annotations.get(UNCONFIRMED) == Some("true")
}

/// Writes the device lists under `hami.io/<stem>-devices-…`, and the annotations that go with them.
pub(crate) fn write(stem: &str, allocation: &Allocation, into: &mut Assignment) {
    let (keys, chip) =
        ([list::to_allocate_key(stem), list::allocated_key(stem)], &allocation.request.family.chip);
    write_lists(&keys, allocation, |_, slice| (chip.clone(), slice.share), into);
}

/// Like [`write`], under any keys. `fields` gives each device's type and amounts.
pub(crate) fn write_lists(
    keys: &[Text],
    allocation: &Allocation,
    fields: impl Fn(&Card, Slice) -> (Text, CardShare),
    into: &mut Assignment,
) {
    let mut segments = vec![Vec::new(); allocation.pod.spec.containers.len()];
    for (container, card, cut) in allocation.cuts() {
        let (kind, share) = fields(card, cut.slice);
        segments[container.index].push((list::id_of(&card.id, cut.slice), kind, share));
    }
    let list = Text::from(list::encode(&segments));
    let lists = keys.iter().map(|key| (key.clone(), list.clone()));
    let others = [(NODE.into(), allocation.node.clone()), (PHASE.into(), ALLOCATING.into())];
    into.annotations = into.annotations.merged(&lists.chain(others).collect());
    into.stamps
        .extend([("hami.io/vgpu-time", Stamp::UnixSeconds), ("hami.io/bind-time", Stamp::UnixSeconds)]);
}

/// Adds a record for each of the pod's device lists that has devices, and whose stem `family_of` accepts.
pub(crate) fn held(pod: &Pod, family_of: impl Fn(&str) -> Option<Family>, into: &mut Vec<Record>) {
    for (key, text) in pod.annotations.iter() {
        if let Some(family) = list::stem_of(key).and_then(&family_of) {
            into.extend(read_list(pod, key, text, family));
        }
    }
}

/// The record in one device list, unless that has no devices.
pub(crate) fn read_list(pod: &Pod, key: &str, text: &str, family: Family) -> Option<Record> {
    let (segments, fault) = list::decode_partly(text);
    let fault = fault.map(|cause| format!("{key} of pod {} cannot be read: {cause}", pod.key));
    Some(Record { family, segments, fault }).filter(|record| record.devices() > 0 || record.fault.is_some())
}

/// The patch that sets the phase as a plugin does once it has served the pod.
pub(crate) fn mark_served(pod: &Pod) -> Patch {
    Patch::of_pod(pod, json!({"annotations": {PHASE: "success"}}))
}

/// The patch that adds the label by which HAMi's monitor finds pods. A Binding cannot carry labels.
pub(crate) fn missing_label(pod: &Pod, now: Timestamp) -> Option<Patch> {
    let node =
        pod.node.as_ref().filter(|&node| node.len() <= 63 && pod.annotations.get(NODE) == Some(node))?;
    let is_recent = now.duration_since(pod.scheduled.as_ref()?.since?) < LABEL_WITHIN;
    // The plugin's own write of the instances fails the pod if anyone has changed the pod since the plugin read it.
    let is_being_written = || mig::has_reservations(pod) && is_allocating(pod) && !pod.has_kubelet_verdict();
    (is_recent && !is_being_written() && pod.takes_annotations(0) && pod.labels.get(NODE) != Some(node))
        .then(|| Patch::of_pod(pod, json!({"labels": {NODE: node}})))
}
