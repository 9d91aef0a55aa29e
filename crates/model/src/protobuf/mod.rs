//! Kubernetes' protobuf encoding, which costs the API server a fraction of what JSON does.
//!
//! There are no generated types. [`schema`] gives the JSON name of each field that is read, and [`Message`] presents
//! those fields to serde, so both encodings fill the same structs by the same rules.

mod message;
pub mod schema;
mod wire;

pub use message::Message;
pub use wire::{MAGIC, Malformed, field, header, unwrap};
