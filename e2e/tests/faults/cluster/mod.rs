//! The model of a cluster. It keeps objects in the scheduler's types, but reads and writes every annotation
//! with code of its own, so a mistake in one of the scheduler's codecs cannot cancel out.

mod kubelet;
mod machine;
mod plugins;
mod server;
mod shape;

pub(crate) use machine::{Hardware, Machine, NODE_CPUS};
pub(crate) use plugins::{ASSIGNED, LOCK, charges};
pub(crate) use server::{Change, Server};
pub(crate) use shape::{Gang, Shape};
