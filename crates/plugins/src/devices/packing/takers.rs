//! Which classes of request could take some room, as sets of bits.

use berth_model::Amount;

/// Bit `i` stands for the class at position `i`.
pub(super) type Takers = u64;

pub(super) const MOST_CLASSES: usize = Takers::BITS as usize;

/// What each class needs of one resource: in rising order, with all the classes that need no more.
pub(super) struct Ladder(Vec<(Amount, Takers)>);

impl Ladder {
    /// `None` for a class that no amount would satisfy.
    pub(super) fn new(needs: impl Iterator<Item = Option<Amount>>) -> Self {
        let mut rungs: Vec<(_, Takers)> =
            needs.enumerate().filter_map(|(at, need)| Some((need?, 1 << at))).collect();
        rungs.sort_unstable();
        let mut below = 0;
        for (_, takers) in &mut rungs {
            below |= *takers;
            *takers = below;
        }
        Self(rungs)
    }

    pub(super) fn within(&self, free: Amount) -> Takers {
        let reached = self.0.partition_point(|&(need, _)| need <= free);
        reached.checked_sub(1).map_or(0, |rung| self.0[rung].1)
    }
}

/// The share of all requests that any set of classes has: a table for each byte of the set.
pub(super) struct Popularity(Vec<[f64; 256]>);

impl Popularity {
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

    pub(super) fn of(&self, takers: Takers) -> f64 {
        self.0.iter().zip(takers.to_le_bytes()).map(|(table, byte)| table[usize::from(byte)]).sum()
    }
}
