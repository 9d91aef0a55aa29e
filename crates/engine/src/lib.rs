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

pub use cycle::{
    Decision, Diagnosis, Explanation, NodeVerdict, Plan, Planner, Preemption, Profile, Prospect, Refusal,
    Remedy, Review, Standing,
};
pub use nodes::{NodeId, NodeSet, PerNode};
pub use plugin::{
    Advice, Affects, Assignment, Attempt, Body, Cacheable, CardReport, CardShare, CardState, Changes, Chores,
    Custody, Gang, Gauge, Gauges, Handover, Holding, LoadReading, Mask, Move, NamedPlugin, NodeReport, Patch,
    Plugin, Preempts, Problem, Proposal, Question, Reason, Scores, Server, Sieve, Stamp, StrandedBy, Table,
    Tier, Trouble, Watch,
};
pub use run::{
    Action, AttemptResult, Backlog, Cause, Engine, Event, Inquiry, Notice, Outcome, Request, Write,
};
pub use state::{Cluster, Hindrance, Placement};
