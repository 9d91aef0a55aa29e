//! Reads measured use from Prometheus, for `annotate` and `top`.

mod cards;
mod client;

pub(crate) use cards::{ByCard, CardKey};
pub(crate) use client::Prometheus;
