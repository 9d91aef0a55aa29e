//! The data that a [`World`](crate::world::World) holds. The other modules act on it.

mod faults;
mod machine;
pub(crate) mod mig;
mod process;
pub(crate) mod server;
mod shape;
mod teams;
mod time;
mod violation;

pub(crate) use faults::{Bug, Fault, FaultPlan};
pub(crate) use machine::{Hardware, Machine, NODE_CPUS, NODE_DEVICES, Robbery};
pub(crate) use process::{Origin, Process, Sender, WatchStream};
pub(crate) use server::{Change, Server};
pub(crate) use shape::{Gang, Shape};
pub(crate) use teams::{TEAMS, queues};
pub(crate) use time::{Millis, timestamp};
pub(crate) use violation::{Invariant, Violation};
