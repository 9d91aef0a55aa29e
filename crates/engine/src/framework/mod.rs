//! The traits that plugins implement, and their arguments.

mod bind;
mod candidates;
mod context;
mod disruption;
mod extender;
mod gauges;
mod grouping;
mod plugin;
mod reason;
mod report;
mod request_key;
mod scores;
mod teams;
mod vocabulary;

pub use bind::{Assignment, BindStep, Patch, PodWarning, Problem, ReconcileResult, Stamp, Verb};
pub use candidates::Candidates;
pub(crate) use candidates::Rejection;
pub use context::{CycleContext, PodClass};
pub use disruption::{Defragmentation, Disruption, MoveSettings, PreemptionMode, PreemptionSettings};
pub use extender::{Advice, Body, ExtenderError, FilterResult, Question, Server};
pub use gauges::{Gauge, Gauges, Table};
pub use grouping::{Gang, GangSettings, Grouping, Topology};
pub use plugin::{
    Affects, Describe, Extender, ExtensionPoints, Filter, NamedPlugin, Plugin, PreBind, Proposal, Reconcile,
    Score, Watch,
};
pub use reason::{ClusterEvents, Reason, RetryHint};
pub(crate) use reason::{Distance, TeamMax};
pub use report::{
    CardReport, CardResource, CardShare, CardState, ClusterReport, Handover, Holding, LoadReading,
    NodeReport, QuotaReport, StrandedBy, WholeDevices, names_model,
};
pub use request_key::{Place, RequestKey};
pub use scores::{Scores, Tier};
pub use teams::{CARDS, Team, Teams};
pub use vocabulary::Vocabulary;
