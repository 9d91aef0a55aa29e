//! kube-scheduler's plugins that compare a pod's requests with what a node has left.

pub(crate) mod balance;
pub(crate) mod fit;
mod scoring;
mod strategy;
mod table;
