//! The result of every search: these pods go to these nodes, once those pods have left.

use std::sync::Arc;

use berth_model::{Key, Pod, Text};
use jiff::Timestamp;

use crate::{
    cluster::Placement,
    cycle::Cycle,
    framework::Assignment,
    nodes::{NodeId, NodeSet},
    state::{Nomination, Purpose, State},
};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub placements: Vec<Placed>,
    /// The pods to evict.
    pub evictions: Vec<Arc<Pod>>,
    pub cause: EvictionCause,
    /// If the cause is a move: where each evicted pod's replacement goes.
    pub moves: Vec<Move>,
    /// The pods whose room is needed too, and which are expected to leave by themselves.
    pub awaits: Vec<Arc<Pod>>,
    /// When to plan again even if nothing changes.
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Move {
    pub pod: Arc<Pod>,
    pub to: Placed,
}

/// What permits an eviction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EvictionCause {
    /// The victim has a lower priority than the pod that needs its room.
    #[default]
    Priority,
    /// The victim borrows what the newcomer's team was promised.
    Guarantee,
    /// The victim fits elsewhere.
    Move,
    /// The victim's gang has stayed below its minimum for too long.
    Release,
}

impl EvictionCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Priority => "priority",
            Self::Guarantee => "guarantee",
            Self::Move => "move",
            Self::Release => "release",
        }
    }
}

impl Plan {
    pub fn placement_of(&self, pod: &Key) -> Option<&Placed> {
        self.placements.iter().find(|placed| placed.pod.key == *pod)
    }
}

/// One pod's part of a [`Plan`].
#[derive(Clone, Debug)]
pub struct Placed {
    pub pod: Arc<Pod>,
    pub node: NodeId,
    pub node_name: Text,
    pub assignment: Assignment,
}

impl Placed {
    /// The cycle's pod on a node where it fits.
    pub(super) fn on(cycle: &Cycle, state: &mut State, node: NodeId) -> Self {
        let assignment = cycle.assign(state, node);
        Self { pod: cycle.pod.clone(), node, node_name: state.cluster.node_name(node).clone(), assignment }
    }

    /// The cycle's pod on the best of the nodes where it fits.
    pub(super) fn best(cycle: &Cycle, state: &mut State, feasible: &NodeSet) -> Option<Self> {
        let mut node = cycle.select(state, feasible)?;
        if state.has_teams() && cycle.within_max(state, node.into()).is_empty() {
            let others = cycle.within_max(state, feasible.clone());
            node = cycle.select(state, &others)?;
        }
        Some(Self::on(cycle, state, node))
    }

    /// The pod as plugins count it on the node.
    pub(crate) fn placement(&self) -> Placement {
        Placement::new(Arc::new(self.assignment.applied_to(&self.pod)), self.node)
    }

    pub(crate) fn nomination(&self, purpose: Purpose) -> Nomination {
        // With a time in it, a hold would differ at each attempt, and so wake the refused pods for ever.
        let pod = Arc::new(Assignment { booked_at: None, ..self.assignment.clone() }.applied_to(&self.pod));
        Nomination { pod, node: self.node_name.clone(), purpose, victims: Vec::new() }
    }
}

impl From<Placed> for Plan {
    fn from(placed: Placed) -> Self {
        Self { placements: vec![placed], ..Self::default() }
    }
}
