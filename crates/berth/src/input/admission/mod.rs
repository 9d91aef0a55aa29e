//! What the API server's built-in admission plugins do to a new pod. Webhooks and policies are not run.

mod classes;
mod limit_range;
mod quota;
mod requirements;
mod rules;

pub(super) use quota::QuotaUsage;
pub(crate) use quota::QuotaUse;
pub(crate) use rules::AdmissionRules;
pub(super) use rules::{Admitted, TOLERATED};
