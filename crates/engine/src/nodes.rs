//! Dense node indexes, and the sets and columns built on them.

use std::ops::{Index, IndexMut};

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
        self.0.as_slice().iter().enumerate().flat_map(|(index, &block)| members(index, block))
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
    pub fn select(&self, mut test: impl FnMut(NodeId) -> bool) -> NodeSet {
        let mut selected = FixedBitSet::with_capacity(self.0.len());
        for (index, (into, &block)) in selected.as_mut_slice().iter_mut().zip(self.0.as_slice()).enumerate() {
            let bit = |node: NodeId| Block::from(test(node)) << (node.0 % BLOCK_BITS);
            *into = members(index, block).map(bit).fold(0, |bits, bit| bits | bit);
        }
        Self(selected)
    }
}

const BLOCK_BITS: usize = Block::BITS as usize;

#[inline]
fn members(index: usize, mut block: Block) -> impl Iterator<Item = NodeId> {
    std::iter::from_fn(move || {
        let lowest = (block != 0).then(|| block.trailing_zeros() as usize)?;
        block &= block - 1;
        Some(NodeId(index * BLOCK_BITS + lowest))
    })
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
    pub(crate) fn is_unwritten(&self) -> bool {
        self.values.is_empty()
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
            self.values.resize_with(node.0 + 1, T::default);
        }
        &mut self.values[node.0]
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
}
