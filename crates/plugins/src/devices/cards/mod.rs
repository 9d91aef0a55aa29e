//! Cards, what pods request of them, and which ones a pod gets. Nothing here knows a vendor or a wire format.

mod card;
mod choose;
mod policy;
mod request;
mod shortfall;

pub(super) use card::{Card, Family, Pool, Shares, Slicing, peak_by_card};
pub(super) use choose::{CardChoice, choose, fits};
pub(super) use policy::{CardPolicy, NodePolicy, Policy};
pub(super) use request::{CardRequest, CardSelector, ContainerRequest, Memory, Mismatch};
pub(super) use shortfall::{Lack, Shortfall};
