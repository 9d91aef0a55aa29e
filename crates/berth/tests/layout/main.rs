//! Checks on how the workspace's source is laid out.

mod circles;
mod imports;
mod links;
