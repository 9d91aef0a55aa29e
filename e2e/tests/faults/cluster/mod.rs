//! The simulated cluster. It keeps objects in the scheduler's types, but reads and writes every annotation with its
//! own code, so the same encoding mistake cannot be made on both sides.

mod claims;
mod kubelet;
mod machine;
mod plugins;
mod server;

pub(crate) use claims::{RIVAL, claims_of};
pub(crate) use plugins::{ASSIGNED, INTERRUPTED, LOCK, PHASE, charges, lock_holder, lock_of};
