//! Dense node indexes, and the sets and columns built on them.

use std::ops::{Index, IndexMut};

use fearless_simd::{Level, dispatch};
use fixedbitset::{Block, FixedBitSet};

/// A node's index. It is given to another node only once the node and all its pods are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

#[derive(Clone, Debug, Default)]
pub struct NodeSet(FixedBitSet);

impl NodeSet {
    pub fn contains(&self, node: NodeId) -> bool {
        self.0.contains(node.0)
    }

    pub fn insert(&mut self, node: NodeId) {
        self.0.grow_and_insert(node.0);
    }

    pub fn set(&mut self, node: NodeId, member: bool) {
        if member {
            self.insert(node);
        } else if self.contains(node) {
            self.0.remove(node.0);
        }
    }

    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = NodeId> + '_ {
        let (&block, later) = self.0.as_slice().split_first().unwrap_or((&0, &[]));
        Members { first: 0, block, later }
    }

    /// Every member's index is below this.
    pub(crate) fn span(&self) -> usize {
        self.0.len()
    }

    /// The set in strides of [`STRIDE`] indexes, without the empty ones.
    #[inline]
    pub(crate) fn strides(&self) -> impl Iterator<Item = Stride> + '_ {
        let blocks = self.0.as_slice().iter().enumerate().filter(|&(_, &block)| block != 0);
        blocks.map(|(index, &block)| Stride { first: index * STRIDE, block })
    }

    /// The nodes that are in both sets.
    #[must_use]
    pub fn and(&self, other: &NodeSet) -> NodeSet {
        Self(&self.0 & &other.0)
    }

    pub fn add_all(&mut self, other: &NodeSet) {
        self.0.union_with(&other.0);
    }

    pub fn remove_all(&mut self, other: &NodeSet) {
        self.0.difference_with(&other.0);
    }

    /// The members that pass `test`.
    #[inline]
    #[must_use]
    pub fn select(&self, test: impl Fn(NodeId) -> bool) -> NodeSet {
        let mut selected = FixedBitSet::with_capacity(self.0.len());
        for (index, (into, &block)) in selected.as_mut_slice().iter_mut().zip(self.0.as_slice()).enumerate() {
            let first = index * STRIDE;

            *into = match block {
                // A full block is the usual case, and a counted loop is much faster.
                Block::MAX => {
                    (0..STRIDE).rev().fold(0, |bits, at| bits * 2 + Block::from(test(NodeId(first + at))))
                }
                _ => Members { first, block, later: &[] }
                    .fold(0, |bits, node| bits | Block::from(test(node)) << (node.0 - first)),
            };
        }
        Self(selected)
    }

    /// The members whose entry in `column` passes `test`. A test without branches is vectorised, so it may also be
    /// called for nodes outside the set.
    #[must_use]
    pub fn select_from<T: Copy>(&self, column: &PerNode<T>, test: impl Fn(T) -> bool) -> NodeSet {
        let mut selected = FixedBitSet::with_capacity(self.0.len());
        vectorized(
            #[inline(always)]
            || {
                for stride in self.strides() {
                    let passed = match column.stride(stride) {
                        None => Block::from(test(column.unset)).wrapping_neg(),
                        Some(values) if stride.is_dense() => bits(values, &test),
                        Some(_) => (stride.members()).fold(0, |bits, node| {
                            bits | Block::from(test(column[node])) << (node.0 % STRIDE)
                        }),
                    };
                    selected.as_mut_slice()[stride.first / STRIDE] = passed & stride.block;
                }
            },
        );
        Self(selected)
    }

    /// The members with the highest key. `keys` gives those of a whole stride, and none of them may be zero.
    pub(crate) fn highest(&self, keys: impl Fn(Stride) -> [u64; STRIDE]) -> NodeSet {
        let mut leading = FixedBitSet::with_capacity(self.0.len());
        let (mut highest, mut first) = (0, 0);
        vectorized(
            #[inline(always)]
            || {
                for stride in self.strides() {
                    let (mut keys, mut top) = (keys(stride), 0);
                    for (at, key) in keys.iter_mut().enumerate() {
                        *key &= stride.mask(at);
                        top = top.max(*key);
                    }
                    if top > highest {
                        (highest, first) = (top, stride.first / STRIDE);
                    }
                    if top == highest {
                        leading.as_mut_slice()[stride.first / STRIDE] = bits(&keys, |key| key == top);
                    }
                }
            },
        );
        leading.as_mut_slice()[..first].fill(0);
        Self(leading)
    }
}

/// Runs `work` with the widest vectors that this processor has. The results are the same on any. It applies only to
/// the code that is inlined into `work`, so mark that and any large closure in it `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized(work: impl FnOnce()) {
    dispatch!(Level::new(), _ => work());
}

/// A bit for each of `values` that passes `test`.
#[inline(always)]
fn bits<T: Copy>(values: &[T; STRIDE], test: impl Fn(T) -> bool) -> Block {
    let mut bits = 0;
    for (at, &value) in values.iter().enumerate() {
        bits |= Block::from(test(value)) << at;
    }
    bits
}

pub(crate) const STRIDE: usize = Block::BITS as usize;

/// The members of a set among [`STRIDE`] neighbouring indexes.
#[derive(Clone, Copy)]
pub(crate) struct Stride {
    first: usize,
    block: Block,
}

impl Stride {
    /// All ones if the index at this position in the stride is a member, and else zero.
    #[inline]
    pub(crate) fn mask(self, at: usize) -> u64 {
        u64::from(self.block >> at & 1 == 1).wrapping_neg()
    }

    /// Whether working on all its indexes is quicker than picking out its members.
    #[inline]
    pub(crate) fn is_dense(self) -> bool {
        self.block.count_ones() as usize > STRIDE / 4
    }

    pub(crate) fn members(self) -> impl Iterator<Item = NodeId> {
        Members { first: self.first, block: self.block, later: &[] }
    }
}

/// Iterates over a set. Written by hand, because with `flat_map` the plugins' loop bodies were not inlined.
struct Members<'a> {
    /// The index for which the lowest bit of `block` stands.
    first: usize,
    block: Block,
    later: &'a [Block],
}

impl Iterator for Members<'_> {
    type Item = NodeId;

    #[inline]
    fn next(&mut self) -> Option<NodeId> {
        while self.block == 0 {
            (self.block, self.first) = (*self.later.split_off_first()?, self.first + STRIDE);
        }
        let lowest = self.block.trailing_zeros() as usize;
        self.block &= self.block - 1;
        Some(NodeId(self.first + lowest))
    }
}

impl From<NodeId> for NodeSet {
    fn from(node: NodeId) -> Self {
        Self::from_iter([node])
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        Self(nodes.into_iter().map(|node| node.0).collect())
    }
}

/// A column with a value for every node. A node that was never written reads as the default.
#[derive(Clone, Debug, Default)]
pub struct PerNode<T> {
    values: Vec<T>,
    unset: T,
}

impl<T> PerNode<T> {
    /// By node index. The nodes beyond its end have the default.
    pub(crate) fn written(&self) -> &[T] {
        &self.values
    }

    /// `None` if no node of the stride has been written.
    #[inline]
    pub(crate) fn stride(&self, stride: Stride) -> Option<&[T; STRIDE]> {
        self.values.get(stride.first..)?.first_chunk()
    }
}

impl<T> Index<NodeId> for PerNode<T> {
    type Output = T;

    #[inline]
    fn index(&self, node: NodeId) -> &T {
        self.values.get(node.0).unwrap_or(&self.unset)
    }
}

impl<T: Default> IndexMut<NodeId> for PerNode<T> {
    #[inline]
    fn index_mut(&mut self, node: NodeId) -> &mut T {
        if node.0 >= self.values.len() {
            self.grow_to(node);
        }
        &mut self.values[node.0]
    }
}

impl<T: Default> PerNode<T> {
    #[inline]
    pub(crate) fn stride_mut(&mut self, Stride { first, .. }: Stride) -> &mut [T] {
        if first >= self.values.len() {
            self.grow_to(NodeId(first));
        }
        &mut self.values[first..first + STRIDE]
    }

    /// Grows by whole strides, since a fresh column is written in order of index.
    #[cold]
    fn grow_to(&mut self, node: NodeId) {
        self.values.resize_with((node.0 + 1).next_multiple_of(STRIDE), T::default);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(ids: &[usize]) -> NodeSet {
        ids.iter().copied().map(NodeId).collect()
    }

    fn ids(set: &NodeSet) -> Vec<usize> {
        set.iter().map(|node| node.0).collect()
    }

    #[test]
    fn sets_of_different_lengths_combine() {
        let (short, mut long) = (set(&[1, 63]), set(&[1, 64, 700]));
        assert_eq!(ids(&short.and(&long)), [1]);
        assert_eq!(ids(&long.select(|node| node.0 > 1)), [64, 700]);
        long.remove_all(&short);
        long.set(NodeId(9000), false);
        assert_eq!(ids(&long), [64, 700]);
    }

    #[test]
    fn full_sparse_and_empty_blocks_are_selected_from_alike() {
        let mut members: Vec<_> = [3].into_iter().chain(64..130).chain([700]).collect();
        let selected = set(&members).select(|node| node.0 % 3 != 2);
        members.retain(|member| member % 3 != 2);
        assert_eq!(ids(&selected), members);
    }

    #[test]
    fn the_highest_members_are_those_that_a_plain_search_finds() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (span, density, most) = (rng.usize(..400), rng.u8(..), 1 << rng.u32(..12));
            let members: NodeSet = (0..span).filter(|_| rng.u8(..) <= density).map(NodeId).collect();
            let mut keys = PerNode::default();
            (0..400).for_each(|index| keys[NodeId(index)] = u64::MAX - rng.u64(..most));
            let top = members.iter().map(|node| keys[node]).max();
            let highest =
                members.highest(|stride| keys.stride(stride).copied().unwrap().map(|key| key.max(1)));
            assert_eq!(ids(&highest), ids(&members.select(|node| Some(keys[node]) == top)), "seed {seed}");
        }
    }

    #[test]
    fn selecting_from_a_column_equals_testing_each_member() {
        // Strides that are sparse, full and dense, and then one that the column does not reach.
        let members = set(&Vec::from_iter([3, 5].into_iter().chain(64..170).chain(640..700)));
        let mut column = PerNode::<usize>::default();
        (0..200).for_each(|index| column[NodeId(index)] = index % 3);
        for wanted in 0..3 {
            let plainly = members.select(|node| column[node] == wanted);
            assert_eq!(ids(&members.select_from(&column, |value| value == wanted)), ids(&plainly));
        }
    }
}
