//! What a placement costs the pods to come, and how that ranks it.

use std::fmt;

/// The weight of each term beside stranded capacity. `docs/packing.md` says what they were chosen on.
const STARVED: f64 = 2.0;
const SCARCE: f64 = 4.0;
const GAPS: f64 = 10.0;

/// Costs that round to the same multiple of this are equally good.
const GRAIN: f64 = 0.001;
const MOST_GRAINS: f64 = 1e6;
const MOST_KIN: u32 = 99;

/// What a node's free cards amount to. Everything is in cards.
#[derive(Clone, Copy, Default)]
pub(super) struct Stock {
    /// What a pod drawn from the mix could not use, on average.
    pub(super) stranded: f64,
    /// What the node has too little CPU or memory for.
    pub(super) starved: f64,
    /// What its gaps would add to the best packing of the mix.
    pub(super) worth: f64,
    /// What pods that need these very cards are expected to want of them.
    pub(super) scarce: f64,
}

/// What a placement adds to each kind of loss, in cards. Filling stranded room makes it negative.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    stranded: f64,
    starved: f64,
    gaps: f64,
    scarce: f64,
}

impl Cost {
    /// The pod would use up `least_worth` even in a perfect fit.
    pub(super) fn between(before: Stock, after: Stock, least_worth: f64) -> Self {
        Self {
            stranded: after.stranded - before.stranded,
            starved: after.starved - before.starved,
            gaps: before.worth - after.worth - least_worth,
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

    fn grains(self) -> f64 {
        let total = self.stranded + STARVED * self.starved + GAPS * self.gaps + SCARCE * self.scarce;
        (total / GRAIN).round().clamp(-MOST_GRAINS, MOST_GRAINS)
    }

    pub(super) fn is_nil(self) -> bool {
        self.grains() == 0.0
    }

    /// Less is better. In turn: the fewest members of the pod's gang on its cards, the cost, the fewest replicas
    /// on its cards, and the least `left` over.
    pub(super) fn rank(self, kin: u32, is_gang: bool, left: f64) -> f64 {
        let (kin, left) = (f64::from(kin.min(MOST_KIN)), (left / GRAIN).round() * GRAIN);
        let (members, replicas) = if is_gang { (kin, 0.0) } else { (0.0, kin) };
        (members * 4.0 * MOST_GRAINS + self.grains()) * f64::from(MOST_KIN + 1)
            + replicas
            + left / (left + 1.0)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Adding zero turns a negative zero into a plain one.
        write!(f, "packing costs {:.3}", self.grains() * GRAIN + 0.0)?;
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
