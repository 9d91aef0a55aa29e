//! Runs the engine against an API server: it passes watch events to the engine, and sends the engine's writes and
//! Kubernetes events.
//!
//! This crate is internal to Berth: its interface may change in any release.

mod advisors;
mod api;
mod client;
mod driver;
mod election;
mod events;
mod health;
mod metrics;
mod monitor;
mod once;
mod remote;
mod watch;
mod watchdog;
mod write;

pub use api::{Api, ApiError, ConnectError, Connection, RateLimit, get_or_post};
pub use driver::Driver;
pub use election::Election;
pub use metrics::Exposition;
pub use monitor::Monitor;
pub use once::{list_json, patch};
pub use remote::{Access, Remote};
pub use watch::{WatchSet, list};
