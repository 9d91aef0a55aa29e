//! Rules that relate a pod to other pods.

pub(crate) mod affinity;
pub(crate) mod spread;
