//! The rules of fit that are a vendor's own.

use super::{card::Pool, container::ContainerRequest, selector::CardSelector};

/// Restates a container's amounts for a node's cards. False if they cannot be cut to that size.
type Resize = fn(&mut ContainerRequest, &Pool) -> bool;

/// Those of the fitting cards that go together, from the positions of all that fit. Both lists come best first.
/// With fewer than the container needs, the node does not fit.
type Narrow = fn(&Pool, &[usize], &ContainerRequest, &CardSelector) -> Vec<usize>;

/// What a vendor adds to the check of slots, memory and cores. Each rule has the words for its refusal.
#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) resize: Option<Resize>,
    /// A sentence that says which sizes `resize` accepts.
    pub(crate) sizes: &'static str,
    pub(crate) narrow: Option<Narrow>,
    /// Completes "The pod needs 4 cards ...". Empty if `narrow` only prefers some cards, and never refuses.
    pub(crate) group: &'static str,
    /// Completes "pods of another ...", for slices whose tags keep them apart.
    pub(crate) tags: &'static str,
}

pub(crate) static NO_RULES: Rules = Rules::NONE;

impl Rules {
    pub(crate) const NONE: Self = Self { resize: None, sizes: "", narrow: None, group: "", tags: "kind" };

    /// Whether enough fitting cards may still not do.
    pub(super) fn needs_group(&self) -> bool {
        !self.group.is_empty()
    }
}

/// Each vendor has one static value, and functions cannot be compared.
impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
