//! Answers for `berth explain` and for shadow mode. Each is found by running the real cycle in a trial.

mod diagnose;
mod edit;
mod gangs;
mod review;
mod verdicts;
mod wait_verdict;

pub(crate) use diagnose::diagnose;
pub use diagnose::{Diagnosis, Remedy};
pub(crate) use gangs::GangVerdicts;
pub use review::Review;
pub(crate) use review::apply_and_review;
pub(crate) use verdicts::explain;
pub use verdicts::{Explanation, NodeScore, NodeVerdict};
pub use wait_verdict::WaitVerdict;
