//! The scheduling engine. It is synchronous, does no I/O and knows no plugin; the clock is an argument.
//!
//! Each module uses only those above it in this list:
//!
//! - `nodes`: node indexes, and sets and columns of them;
//! - `cluster`: the nodes and pods that exist;
//! - `framework`: the traits that a [`Plugin`] implements;
//! - `teams`: what each team uses, and what its guarantee and max mean for a pod;
//! - `state`: the cluster and the plugins' indexes of it, and trials on them;
//! - `cycle`: filtering and scoring for one pod;
//! - `plan`: placing a pod or a gang, and making room for it;
//! - `explain`: each node's verdict, and what would cure a refusal;
//! - `usage`: what is booked, free and asked for, as metrics, `top` and `doctor` show it;
//! - `planner`: the [`Planner`], through which every command uses all of these;
//! - `team_order`: the teams' turns, for the commands that have no live engine;
//! - `queue`: the pending pods, and the work to do for them;
//! - `run`: the live [`Engine`], which turns [`Event`]s into [`Action`]s.
//!
//! This crate is internal to Berth: its interface may change in any release.

mod cluster;
mod cycle;
mod explain;
mod framework;
mod nodes;
mod plan;
mod planner;
mod queue;
mod run;
mod state;
mod team_order;
mod teams;
mod usage;

pub use cluster::{Cluster, Placement};
pub use explain::{Diagnosis, Explanation, NodeScore, NodeVerdict, Remedy, Review, WaitVerdict};
pub use framework::*;
pub use nodes::{NodeId, NodeSet, PerNode};
pub use plan::{Decision, EvictionCause, Group, Move, PendingGang, Placed, Plan, Preemption, Refusal};
pub use planner::Planner;
pub use queue::{Backlog, Cause};
pub use run::{
    Action, AttemptResult, Engine, Event, Eviction, KubeEvent, Outcome, PendingQuestion, PodReference,
    Request, Write,
};
pub use state::Profile;
pub use team_order::TeamOrder;
pub use usage::{Booked, Demand, Figure, IncompleteGang, ModelKey, ModelUsage, TeamAmount, TeamUsage, Usage};
