//! ImageLocality: prefers nodes that already hold the pod's images.

use std::collections::{BTreeMap, hash_map};

use berth_engine::{CycleContext, ExtensionPoints, NodeId, NodeSet, PerNode, Plugin, Score, Scores};
use berth_model::{ImageId, Node};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

const MIB: i64 = 1 << 20;
/// Up to this many bytes of the pod's images score 0.
const MIN_THRESHOLD: i64 = 23 * MIB;
/// This many bytes for each container score 100.
const MAX_CONTAINER_THRESHOLD: i64 = 1000 * MIB;

#[derive(Default)]
pub(crate) struct ImageLocality {
    /// The size of each image on each node that holds it.
    sizes: FxHashMap<ImageId, BTreeMap<NodeId, i64>>,
}

impl Plugin for ImageLocality {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { score: Some(self), ..Default::default() }
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        let (old, new) = (old.map_or(&[][..], |node| &node.images), new.map_or(&[][..], |node| &node.images));
        if old == new {
            return;
        }
        for &(image, _) in old {
            if let hash_map::Entry::Occupied(mut sizes) = self.sizes.entry(image) {
                sizes.get_mut().remove(&id);
                if sizes.get().is_empty() {
                    sizes.remove();
                }
            }
        }
        for &(image, size) in new {
            self.sizes.entry(image).or_default().insert(id, size);
        }
    }
}

impl Score for ImageLocality {
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let containers = &cycle.pod.spec.containers;
        let mut images =
            containers.iter().filter_map(|container| self.sizes.get(&container.image)).peekable();
        if nodes.is_empty() || images.peek().is_none() {
            return;
        }
        let all_nodes = cycle.cluster.nodes().len() as f64;
        let mut bytes = PerNode::<i64>::default();
        for sizes in images {
            // Scales the size by the share of nodes that have the image, so that its pods do not all go to a few
            // nodes.
            let spread = sizes.len() as f64 / all_nodes;
            for (&node, &size) in sizes {
                bytes[node] = bytes[node].saturating_add((size as f64 * spread) as i64);
            }
        }
        let range = MAX_CONTAINER_THRESHOLD * containers.len() as i64 - MIN_THRESHOLD;
        for node in nodes.iter().filter(|&node| bytes[node] > MIN_THRESHOLD) {
            scores.add(node, (100 * (bytes[node] - MIN_THRESHOLD).min(range) / range) as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{World, node, pod};

    #[test]
    fn an_image_counts_by_its_size_and_by_the_share_of_nodes_that_hold_it() {
        let images = json!([{"names": ["model:latest"], "sizeBytes": 1000 << 20}]);
        let holder = |name| node(name).status("images", images.clone());
        let untagged = pod("a").spec("containers", json!([{"name": "app", "image": "model"}]));
        let mut world = World::new([holder("n1"), node("n2")]);
        assert_eq!(world.scores(untagged.clone(), "ImageLocality"), [48.0, 0.0]);
        world.apply(holder("n2"));
        assert_eq!(world.scores(untagged.clone(), "ImageLocality"), [100.0, 100.0]);
        world.apply(node("n1"));
        assert_eq!(world.scores(untagged, "ImageLocality"), [0.0, 48.0]);
    }
}
