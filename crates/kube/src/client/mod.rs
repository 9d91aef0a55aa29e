//! The HTTP client for every server that Berth calls: the API server, extenders, the advisor and Prometheus.
//!
//! It is assembled from kube's layers. kube's stock client is not used because it refuses certificates and proxy
//! settings that kubectl accepts, and follows no redirect.

pub(crate) mod auth;
pub(crate) mod body;
mod connector;
pub(crate) mod errors;
pub(crate) mod http;
pub(crate) mod kubeconfig;
mod proxy;
mod redirect;
mod tls;
