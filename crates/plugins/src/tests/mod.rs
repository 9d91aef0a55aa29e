//! Tests that span plugins, and the builders that every plugin's tests use.

mod bounded_work;
mod diagnoses;
mod gang_room;
pub(crate) mod live;
mod making_room;
mod moves;
mod properties;
pub(crate) mod testing;
mod warnings;
