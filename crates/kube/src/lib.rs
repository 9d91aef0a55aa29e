//! Drives the engine against an API server: watches go in, writes and events come out.
//!
//! This crate is internal to Berth: its interface may change in any release.

mod advisers;
mod api;
mod driver;
mod election;
mod events;
mod health;
mod metrics;
mod monitor;
mod once;
mod remote;
mod slim;
mod watch;
mod write;

pub use api::{Api, ConnectError, Connection, RateLimit, Unanswered, ask};
pub use driver::Driver;
pub use election::Election;
pub use metrics::Exposition;
pub use monitor::Monitor;
pub use once::{list_json, patch};
pub use remote::{Access, Remote};
pub use watch::{Follower, list};
