//! The annotations that record a pod's cards for HAMi's plugins.

use berth_engine::{Assignment, Patch, Stamp};
use berth_model::{Kind, Pod, Text};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{list, lock};
use crate::devices::{
    cards::Family,
    vendors::vendor::{Allocation, Record},
};

/// The key of both an annotation and a label.
const NODE: &str = "hami.io/vgpu-node";
const PHASE: &str = "hami.io/bind-phase";
const ALLOCATING: &str = "allocating";

/// Only pods bound this recently get the label, so that taking over a cluster changes no running pod.
const LABEL_WITHIN: SignedDuration = SignedDuration::from_mins(5);

/// Handshakes and times are left out: they change often, and decide nothing.
pub(crate) fn reads_annotation(key: &str) -> bool {
    (key.starts_with("hami.io/") && !key.starts_with("hami.io/node-handshake") && !key.ends_with("-time"))
        || [lock::FENCED, lock::INTERRUPTED].contains(&key)
}

pub(crate) fn is_record(key: &str) -> bool {
    list::is_list(key) || key == PHASE
}

pub(crate) fn is_allocating(pod: &Pod) -> bool {
    pod.annotations.get(PHASE) == Some(ALLOCATING)
}

/// Writes the device lists under `hami.io/<stem>-devices-…`, and the annotations that go with them.
pub(crate) fn write(stem: &str, allocation: &Allocation, into: &mut Assignment) {
    let mut segments = vec![Vec::new(); allocation.pod.spec.containers.len()];
    for (container, card) in allocation.cards() {
        segments[container.index].push((card.id.clone(), container.share_of(card)));
    }
    let list = Text::from(list::encode(&allocation.request.family.chip, &segments));
    let annotations = [
        (list::to_allocate_key(stem), list.clone()),
        (list::allocated_key(stem), list),
        (NODE.into(), allocation.node.clone()),
        (PHASE.into(), ALLOCATING.into()),
    ];
    into.annotations = into.annotations.merged(&annotations.into_iter().collect());
    into.stamps
        .extend([("hami.io/vgpu-time", Stamp::UnixSeconds), ("hami.io/bind-time", Stamp::UnixSeconds)]);
}

/// Adds a record for each of the pod's device lists that has devices, and whose stem `family_of` accepts.
pub(crate) fn held(pod: &Pod, family_of: impl Fn(&str) -> Option<Family>, into: &mut Vec<Record>) {
    for (key, text) in pod.annotations.iter() {
        let Some(family) = list::stem_of(key).and_then(&family_of) else { continue };
        let (segments, fault) = list::decode_partly(text);
        let fault = fault.map(|cause| format!("{key} of pod {} cannot be read: {cause}", pod.key));
        let record = Record { family, segments, fault };
        if record.devices() > 0 || record.fault.is_some() {
            into.push(record);
        }
    }
}

/// The patch that sets the phase as a plugin does once it has served the pod.
pub(crate) fn mark_served(pod: &Pod) -> Patch {
    let body = json!({"metadata": {"uid": pod.uid, "annotations": {PHASE: "success"}}});
    Patch { kind: Kind::POD, key: pod.key.clone(), subresource: "", seen: pod.version.clone(), body }
}

/// The patch that adds the label by which HAMi's monitor finds pods. A Binding cannot carry labels.
pub(crate) fn missing_label(pod: &Pod, now: Timestamp) -> Option<Patch> {
    let node =
        pod.node.as_ref().filter(|&node| node.len() <= 63 && pod.annotations.get(NODE) == Some(node))?;
    let is_recent = now.duration_since(pod.scheduled.as_ref()?.since?) < LABEL_WITHIN;
    (is_recent && pod.takes_annotations(0) && pod.labels.get(NODE) != Some(node)).then(|| {
        let body = json!({"metadata": {"uid": pod.uid, "labels": {NODE: node}}});
        Patch { kind: Kind::POD, key: pod.key.clone(), subresource: "", seen: pod.version.clone(), body }
    })
}
