//! Cards, what pods request of them, and which ones a pod gets. Nothing here knows a vendor or a wire format.

mod card;
mod check;
mod choose;
mod container;
mod group;
mod instances;
mod policy;
mod profile;
mod request;
mod rules;
mod search;
mod selector;
mod shortfall;
mod slice;

pub(super) use card::{Card, CoreUnit, Family, Pool, Slicing};
pub(super) use choose::{choose, fits, is_too_full};
pub(super) use container::{ContainerRequest, Memory};
pub(super) use instances::largest_instance;
pub(super) use policy::{CardPolicy, NodePolicy, Policy};
pub(super) use profile::Profile;
pub(super) use request::{CardRequest, Mismatch};
pub(super) use rules::{NO_RULES, Rules};
pub(super) use search::SearchBudget;
pub(super) use selector::CardSelector;
pub(super) use shortfall::{Lack, Shortfall};
pub(super) use slice::{CardChoice, Cut, Shares, Slice, Slices, peak_by_card};
