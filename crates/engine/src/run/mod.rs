//! The live scheduler, as a state machine: [`Event`]s go in and [`Action`]s come out.

mod booking;
mod decide;
mod engine;
mod eviction;
mod extenders;
mod gang;
mod nominate;
mod observe;
mod protocol;
mod reconcile;
mod release;
mod shadow;
mod status;
mod throttle;
mod writes;

pub use engine::Engine;
pub use protocol::{
    Action, AttemptResult, Event, Eviction, KubeEvent, Outcome, PendingQuestion, PodReference, Request, Write,
};
