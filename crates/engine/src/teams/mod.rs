//! Teams: what each uses, which pods a guarantee covers, and which would pass a max. From the bottom up:
//!
//! - `charge`: what a pod counts for, in each unit;
//! - `inventory`: the card models and resources that the cluster has;
//! - `account`: one team's limits and use;
//! - `ledger`: keeping all of that in step with the cluster;
//! - `choices`: what pods that have no node yet would hold;
//! - `rules`: what follows from those for a pod;
//! - `view`: the ledger as the rest of the engine reads it;
//! - `turns`: whose pod is next.

mod account;
mod charge;
mod choices;
mod inventory;
mod ledger;
mod rules;
mod turns;
mod view;

pub(crate) use account::{Account, TeamId};
pub(crate) use charge::{Charge, Sum, Unit};
pub(crate) use ledger::{Ledger, Sources};
pub(crate) use rules::{Excess, Losses};
pub(crate) use turns::Turns;
pub(crate) use view::{TeamState, TeamView};
