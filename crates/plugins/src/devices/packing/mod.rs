//! GPUPacking: chooses the node and the cards that take the least capacity from future pods.
//!
//! ```text
//! pods seen ─► mix ─► forecast ─► a node's free capacity before and after ─► cost ─► rank
//! ```

mod class_set;
mod cost;
mod forecast;
mod mix;
mod prices;
mod rank;
mod siblings;
mod state;

pub(super) use rank::NodeRanker;
pub(super) use state::Packing;
