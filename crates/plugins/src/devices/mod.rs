//! Shared GPUs and NPUs: one ledger of cards, whichever vendor's device plugin serves them.
//!
//! ```text
//! node annotations ─► vendors ─► ledger ◄─ vendors ◄─ pod annotations
//!                                  │
//! pod ─► vendors ─► CardRequest ─► choose ─► CardChoice ─► vendors ─► annotations on the Binding ─► handover
//!                                  ▲
//!                               packing
//! ```
//!
//! Imports point one way: `cards` < `vendors` < `held`, `recovery` < `holder` < `ledger` < `handover`, `packing` < `plugin`.
//! `plugin` holds the state; `cycle` and `report` implement the engine's other traits on it.
//!
//! A booking is counted by reading back the annotations that its Binding will carry, so the live ledger equals
//! one that is rebuilt after a restart.

mod admission;
mod cards;
mod cycle;
mod gauges;
mod handover;
mod held;
mod holder;
mod ledger;
mod limits;
mod packing;
mod pause;
mod plugin;
mod quota;
mod recovery;
mod report;
mod shapes;
#[cfg(test)]
mod tests;
mod vendors;
mod warnings;

pub use admission::{Admission, PinnedPod};
pub(crate) use plugin::build;
pub(crate) use vendors::{NAMES, REPLACED_EXTENDERS};
pub use vendors::{exporters, hook_commands, plugins_with_expiring_tokens};
