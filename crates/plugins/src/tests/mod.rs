//! Tests that span plugins, and the builders that every plugin's tests use.

mod diagnoses;
mod making_room;
mod properties;
pub(crate) mod testing;
