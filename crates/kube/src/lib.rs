//! Drives the engine against an API server: watches go in, writes and events come out.
//!
//! This crate is internal to Berth: its interface may change in any release.

mod advisers;
mod api;
mod ask;
mod connect;
mod driver;
mod events;
mod follow;
mod health;
mod metrics;
mod monitor;
mod once;
mod remote;
mod slim;
mod watch;
mod write;

pub use api::Api;
pub use ask::{Unanswered, ask};
pub use connect::{ConnectError, Connection, RateLimit};
pub use driver::Driver;
pub use follow::Follower;
pub use metrics::Exposition;
pub use monitor::Monitor;
pub use once::{list_json, patch};
pub use remote::{Access, Remote};
pub use watch::list;
