//! The scheduling engine. It is synchronous, does no I/O and knows no plugin; the clock is an argument.
//!
//! Three layers, each built on the one before:
//!
//! - `state` holds the cluster and keeps every [`Plugin`]'s index in step with it;
//! - `cycle` answers where a pod should go, and why not: the [`Planner`];
//! - `run` adds the queue, bookings and writes: the [`Engine`], which turns [`Event`]s into [`Action`]s.
//!
//! This crate is internal to Berth: its interface may change in any release.

mod cycle;
mod nodes;
mod plugin;
mod run;
mod state;

pub use cycle::{Decision, Explanation, NodeVerdict, Plan, Planner, Preemption, Profile, Refusal, Standing};
pub use cycle::{Diagnosis, Prospect, Remedy};
pub use nodes::{NodeId, NodeSet, PerNode};
pub use plugin::{
    Advice, Affects, Assignment, Attempt, Body, Cacheable, Changes, Chores, Custody, Gang, Mask, Move,
    NamedPlugin, Patch, Plugin, Preempts, Problem, Proposal, Question, Reason, Scores, Server, Sieve, Stamp,
    Tier, Trouble, Watch,
};
pub use plugin::{
    CardReport, CardShare, CardState, Gauge, Gauges, Handover, Holding, LoadReading, NodeReport, StrandedBy,
    Table,
};
pub use run::{
    Action, AttemptResult, Backlog, Cause, Engine, Event, Inquiry, Notice, Outcome, Request, Write,
};
pub use state::{Cluster, Hindrance, Placement};
