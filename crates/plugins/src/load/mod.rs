//! Placing by measured load, read from node annotations.

pub(crate) mod aware;
pub(crate) mod balance;
