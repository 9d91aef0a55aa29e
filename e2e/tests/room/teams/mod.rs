//! Sharing the cluster between teams.

mod model;
mod properties;
mod server;
