//! What is booked, free and asked for. Metrics, `top` and `doctor` all count here, so they agree.

mod availability;
mod demand;
mod gangs;
mod team_problems;
mod teams;
mod totals;

pub(crate) use availability::{complete_cluster, complete_node};
pub use demand::Demand;
pub use gangs::IncompleteGang;
pub(crate) use gangs::incomplete_gangs;
pub(crate) use team_problems::{ReportedProblems, team_problems};
pub(crate) use teams::team_usage;
pub use teams::{Figure, TeamAmount, TeamUsage};
pub use totals::{Booked, ModelKey, ModelUsage, Usage};
