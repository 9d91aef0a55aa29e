//! Answers for `berth explain` and for shadow mode. Each is found by running the real cycle in a trial.

mod departures;
mod diagnose;
mod edit;
mod gangs;
mod remedies;
mod review;
mod subject;
mod verdicts;
mod wait_verdict;

pub use diagnose::Diagnosis;
pub(crate) use gangs::GangVerdicts;
pub use remedies::Remedy;
pub use review::Review;
pub(crate) use review::apply_and_review;
pub(crate) use verdicts::explain;
pub use verdicts::{Explanation, NodeScore, NodeVerdict};
pub use wait_verdict::WaitVerdict;
