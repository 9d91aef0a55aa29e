//! Namespace quotas on card memory and cores, which the API server cannot enforce.

mod caps;
mod usage;

pub(super) use usage::{NamespaceQuota, Quotas};
