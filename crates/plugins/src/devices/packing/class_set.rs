//! Sets of request classes as bits, to find quickly which classes fit into some free capacity.

use berth_model::Amount;

/// Bit `i` stands for the class at position `i`.
pub(super) type ClassSet = u64;

pub(super) const MAX_CLASSES: usize = ClassSet::BITS as usize;

/// The amounts of one resource that the classes need, in rising order, each with all the classes that need no more.
pub(super) struct Thresholds(Vec<(Amount, ClassSet)>);

impl Thresholds {
    /// Takes each class's need, or `None` for a class that no amount would satisfy.
    pub(super) fn new(needs: impl Iterator<Item = Option<Amount>>) -> Self {
        let mut steps: Vec<(_, ClassSet)> =
            needs.enumerate().filter_map(|(at, need)| Some((need?, 1 << at))).collect();
        steps.sort_unstable();
        let mut below = 0;
        for (_, classes) in &mut steps {
            below |= *classes;
            *classes = below;
        }
        Self(steps)
    }

    pub(super) fn highest(&self) -> Amount {
        self.0.last().map_or(0, |&(need, _)| need)
    }

    /// The classes that need no more than `free`.
    pub(super) fn within(&self, free: Amount) -> ClassSet {
        let reached = self.0.partition_point(|&(need, _)| need <= free);
        reached.checked_sub(1).map_or(0, |step| self.0[step].1)
    }
}

/// The share of all requests that any set of classes has, as a lookup table for each byte of the set.
pub(super) struct Frequencies(Vec<[f64; 256]>);

impl Frequencies {
    pub(super) fn new(counts: &[f64]) -> Self {
        let all: f64 = counts.iter().sum();
        let table = |counts: &[f64]| {
            std::array::from_fn(|byte| {
                let members = counts.iter().enumerate().filter(|(bit, _)| byte >> bit & 1 == 1);
                members.map(|(_, count)| count / all).sum()
            })
        };
        Self(counts.chunks(8).map(table).collect())
    }

    pub(super) fn of(&self, classes: ClassSet) -> f64 {
        self.0.iter().zip(classes.to_le_bytes()).map(|(table, byte)| table[usize::from(byte)]).sum()
    }
}
