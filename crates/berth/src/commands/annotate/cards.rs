//! Reads a node's cards as the scheduler does, to find their series.

use berth_engine::Planner;
use berth_model::{Key, Kind, Object, Text};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    json::text,
    prometheus::{ByCard, CardKey},
};

/// Each card's id and key.
#[derive(Default)]
pub(super) struct NodeCards(Vec<(Text, CardKey)>);

impl NodeCards {
    /// The planner has the node only during this call.
    pub(super) fn of(node: &Value, planner: &mut Planner) -> Self {
        let (name, now) = (Text::from(text(&node["metadata"]["name"])), Timestamp::now());
        planner.apply(Object::from_json(Kind::NODE, &node.to_string()), now);
        let cards = planner.cluster().node_id(&name).map(|id| planner.report(id, now).cards);
        planner.delete(Kind::NODE, &Key::cluster_wide(name.clone()), now);
        planner.take_warnings();
        Self(cards.iter().flatten().map(|card| (card.id.clone(), CardKey::of(&name, card))).collect())
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &CardKey> {
        self.0.iter().map(|(_, key)| key)
    }

    /// The loads that are known, or `None` if the node has no cards.
    pub(super) fn loads(&self, loads: &ByCard) -> Option<Vec<(Text, f64)>> {
        let known = self.0.iter().filter_map(|(id, key)| Some((id.clone(), loads.of(key)?)));
        (!self.0.is_empty()).then(|| known.collect())
    }
}
