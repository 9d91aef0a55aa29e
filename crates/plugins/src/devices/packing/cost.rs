//! How much capacity a placement takes from future pods, and how that ranks it.

use std::fmt;

/// The weight of each term, where stranded capacity has 1. `docs/packing.md` says how they were chosen.
const STARVED: f64 = 2.0;
const SCARCE: f64 = 4.0;
const GAPS: f64 = 10.0;

/// Costs that round to the same multiple of this are equally good.
const PRECISION: f64 = 0.001;
const MAX_ROUNDED: f64 = 1e6;
const MAX_SIBLINGS: u32 = 99;

/// More than costs make two results of [`Cost::rank`] differ by, and less than a member of the pod's gang does.
pub(super) const ABOVE_ANY_COST: f64 = 3.0 * MAX_ROUNDED * (MAX_SIBLINGS + 1) as f64;
/// More than twice what any two results of [`Cost::rank`] differ by.
pub(super) const ABOVE_ANY_RANK: f64 = 1e11;

/// A node's free capacity, measured in four ways. The unit is one card.
#[derive(Clone, Copy, Default)]
pub(super) struct FreeCapacity {
    /// The part that a pod drawn from the mix could not use, on average.
    pub(super) stranded: f64,
    /// The part for which the node has too little CPU or memory.
    pub(super) starved: f64,
    /// The summed price of each card's free part; see `prices.rs`.
    pub(super) price: f64,
    /// The part that is expected to be wanted by pods that cannot use other card types.
    pub(super) scarce: f64,
}

/// What a placement adds to each kind of loss, in cards. Using stranded capacity makes it negative.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    stranded: f64,
    starved: f64,
    gaps: f64,
    scarce: f64,
}

impl Cost {
    /// The cost of going from `before` to `after`. `least_price` is deducted, since even a perfect fit uses that
    /// up.
    pub(super) fn between(before: FreeCapacity, after: FreeCapacity, least_price: f64) -> Self {
        Self {
            stranded: after.stranded - before.stranded,
            starved: after.starved - before.starved,
            gaps: before.price - after.price - least_price,
            scarce: before.scarce - after.scarce,
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            stranded: self.stranded + other.stranded,
            starved: self.starved + other.starved,
            gaps: self.gaps + other.gaps,
            scarce: self.scarce + other.scarce,
        }
    }

    fn rounded(self) -> f64 {
        let total = self.stranded + STARVED * self.starved + GAPS * self.gaps + SCARCE * self.scarce;
        (total / PRECISION).round().clamp(-MAX_ROUNDED, MAX_ROUNDED)
    }

    pub(super) fn is_zero(self) -> bool {
        self.rounded() == 0.0
    }

    /// Orders placements, lowest first, by: the members of the pod's gang on its cards, then the cost, then the
    /// replicas on its cards, then what is `left` free.
    pub(super) fn rank(self, siblings: u32, is_gang: bool, left: f64) -> f64 {
        let (siblings, left) =
            (f64::from(siblings.min(MAX_SIBLINGS)), (left / PRECISION).round() * PRECISION);
        let (members, replicas) = if is_gang { (siblings, 0.0) } else { (0.0, siblings) };
        (members * 4.0 * MAX_ROUNDED + self.rounded()) * f64::from(MAX_SIBLINGS + 1)
            + replicas
            + left / (left + 1.0)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Adding zero turns a negative zero into a plain one.
        write!(f, "packing costs {:.3}", self.rounded() * PRECISION + 0.0)?;
        let terms = [
            (self.stranded, "stranded"),
            (self.starved, "short of CPU or memory"),
            (self.gaps, "lost to gaps"),
            (self.scarce, "taken from pods that need this model"),
        ];
        let shown = terms.iter().filter(|(cards, _)| cards.abs() >= 0.005);
        let shown: Vec<_> = shown.map(|(cards, what)| format!("{cards:+.2} cards {what}")).collect();
        if shown.is_empty() { Ok(()) } else { write!(f, ": {}", shown.join(", ")) }
    }
}
