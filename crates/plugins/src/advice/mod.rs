//! Plugins that leave a part of the decision to an HTTP server.

pub(crate) mod advisor;
pub(crate) mod extenders;
mod http;
