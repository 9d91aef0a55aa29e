//! kube-scheduler's plugins that match a pod against a node's own properties.

pub(crate) mod affinity;
pub(crate) mod features;
pub(crate) mod images;
pub(crate) mod name;
mod normalize;
pub(crate) mod ports;
pub(crate) mod taints;
pub(crate) mod unschedulable;
