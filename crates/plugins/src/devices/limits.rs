//! The limits on what pods and nodes may write about cards. `docs/limits.md` states them.

/// Containers of one pod that ask for cards.
pub(super) const MAX_CONTAINERS: usize = 128;
/// Cards that a pod's containers ask for in all, and so the devices in its record.
pub(super) const MAX_DEVICES: usize = 1024;
/// Card ids in one annotation of a pod.
pub(super) const MAX_LISTED_IDS: usize = 1024;
/// Entries in any other list annotation of a pod, such as models or policies.
pub(super) const MAX_LISTED_NAMES: usize = 64;
/// Bytes in a card's id, model or mode, on a node or in a pod's list.
pub(super) const MAX_NAME_BYTES: usize = 256;
/// Cards of one family on a node.
pub(super) const MAX_CARDS: usize = 256;
/// Families of one vendor on a node.
pub(super) const MAX_FAMILIES: usize = 16;
/// MIG instances of one pod. Sixteen cards have 112.
pub(super) const MAX_INSTANCES: usize = 128;
/// Placements of one card, over all its profiles.
pub(super) const MAX_PLACEMENTS: usize = 64;
