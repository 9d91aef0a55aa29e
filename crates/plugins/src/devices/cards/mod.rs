//! Cards, what pods request of them, and which ones a pod gets. Nothing here knows a vendor or a wire format.

mod card;
mod check;
mod choose;
mod group;
mod policy;
mod request;
mod search;
mod shortfall;

pub(super) use card::{Card, CardChoice, Family, Pool, Shares, Slicing, peak_by_card};
pub(super) use choose::{choose, fits};
pub(super) use policy::{CardPolicy, NodePolicy, Policy};
pub(super) use request::{CardRequest, CardSelector, ContainerRequest, Memory, Mismatch};
pub(super) use search::SearchBudget;
pub(super) use shortfall::{Lack, Shortfall};
