//! Biren's plugin removes the devices that it has served from the record, and leaves the copy intact.

use berth_model::Pod;

use super::row::OwnRules;
use crate::devices::vendors::{
    hami,
    vendor::{FamilySpec, Record},
};

pub(crate) const COPY: &str = "hami.io/Biren-devices-to-allocate";

pub(super) struct Biren;

impl OwnRules for Biren {
    /// A pod holds every card that either list names, once.
    fn record(&self, pod: &Pod, spec: &FamilySpec, record: &mut Record) {
        let text = pod.annotations.get(COPY).unwrap_or_default();
        let Some(mut copy) = hami::read_list(pod, COPY, text, spec.family.clone()) else { return };
        let is_new = |id: &_| copy.segments.iter().flatten().all(|(known, _)| known != id);
        let others: Vec<_> = record.segments.drain(..).flatten().filter(|(id, _)| is_new(id)).collect();
        copy.segments.extend((!others.is_empty()).then_some(others));
        *record = Record { fault: record.fault.take().or(copy.fault), ..copy };
    }
}
