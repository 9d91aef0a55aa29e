//! Placing a few pods together by backtracking, where one pass in a fixed order could miss an arrangement.

use std::sync::Arc;

use berth_model::Pod;

use super::{members::Members, placed::Placed, topology::Scope};
use crate::{
    cycle::Cycle,
    nodes::{NodeId, NodeSet},
    state::{State, Trial},
};

/// How much work may go into other arrangements of a small group, once the first has failed.
pub(super) const STEPS_FOR_BACKTRACKING: usize = 2_000;

/// A pod that a plan must place.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) pod: Arc<Pod>,
    /// `None` for the replacement of a pod that is moved.
    pub(super) member: Option<usize>,
    /// The node to try first.
    pub(super) preferred: Option<NodeId>,
    pub(super) placed: Option<Placed>,
}

impl Entry {
    /// One for each member, largest first. Each prefers the node that it is nominated to.
    pub(super) fn of_members(state: &State, members: &Members) -> Vec<Self> {
        let entry = |member: usize| {
            let pod = members.pods[member].clone();
            Self { preferred: state.nominated_node(&pod.key), pod, member: Some(member), placed: None }
        };
        members.largest_first().into_iter().map(entry).collect()
    }

    /// Whether another member could be placed in its stead.
    pub(super) fn is_optional(&self, members: &Members) -> bool {
        self.member.is_some_and(|member| !members.is_mandatory(member))
    }

    fn cycle<'a>(&'a self, state: &mut State, members: &Members<'a>) -> Cycle<'a> {
        match self.member {
            Some(member) => members.cycle(state, member),
            None => Cycle::start(state, &self.pod, members.now),
        }
    }

    /// Whether it passes the filters beside all that was placed after it.
    pub(super) fn still_fits(&self, state: &mut State, members: &Members) -> bool {
        self.placed.as_ref().is_none_or(|it| self.cycle(state, members).fits_where_booked(state, it.node))
    }

    fn next_place(
        &self,
        state: &mut State,
        members: &Members,
        scope: &Scope,
        tried: &NodeSet,
    ) -> Option<Placed> {
        let mut nodes = match self.member {
            Some(member) => scope.nodes_for(&state.cluster, &members.topologies[member]),
            None => state.cluster.nodes().clone(),
        };
        nodes.remove_all(tried);
        let cycle = self.cycle(state, members);
        if let Some(node) = self.preferred.filter(|&node| nodes.contains(node) && cycle.fits(state, node)) {
            return Some(Placed::on(&cycle, state, node));
        }
        let feasible = cycle.feasible_within(state, &nodes);
        Placed::best(&cycle, state, &feasible)
    }
}

/// What has been tried for one entry.
#[derive(Default)]
struct Choice {
    /// The trial's length before the entry was placed.
    mark: usize,
    tried: NodeSet,
    was_left_out: bool,
    /// How many optional members must still be placed, and how many are left, this entry included.
    wanted: usize,
    left: usize,
}

/// Places the `open` entries in the trial, but no more members than are needed. It goes back on a choice until it has
/// done `steps` of work. If it fails, the trial and the entries are as before.
pub(super) fn arrange(
    trial: &mut Trial,
    (members, scope): (&Members, &Scope),
    entries: &mut [Entry],
    open: &[usize],
    steps: usize,
) -> bool {
    let (start, until) = (trial.len(), trial.steps() + steps);
    let placed = entries.iter().filter(|it| it.placed.is_some() && it.is_optional(members)).count();
    let left = open.iter().filter(|&&at| entries[at].is_optional(members)).count();
    let wanted = members.need.count.saturating_sub(members.need.mandatory.len() + placed).min(left);
    let mut choices = vec![Choice { mark: start, wanted, left, ..Choice::default() }];
    while let Some(mut choice) = choices.pop() {
        if let Some(&at) = open.get(choices.len()) {
            trial.undo_to(choice.mark);
            let entry = &mut entries[at];
            let is_optional = entry.is_optional(members);
            let is_wanted = !choice.was_left_out && (!is_optional || choice.wanted > 0);
            entry.placed =
                is_wanted.then(|| entry.next_place(trial, members, scope, &choice.tried)).flatten();
            let may_be_left_out = is_optional && !choice.was_left_out && choice.left > choice.wanted;
            if let Some(placed) = &entry.placed {
                choice.tried.insert(placed.node);
                trial.add(placed.placement());
            }
            if entry.placed.is_some() || may_be_left_out {
                choice.was_left_out = entry.placed.is_none();
                let wanted = choice.wanted - usize::from(is_optional && entry.placed.is_some());
                let left = choice.left - usize::from(is_optional);
                choices.extend([choice, Choice { mark: trial.len(), wanted, left, ..Choice::default() }]);
                continue;
            }
        } else {
            // Only these rules can be broken by a pod that was placed later.
            let depends =
                |pod: &Pod| !pod.spec.spread.is_empty() || !pod.spec.affinity.near.required.is_empty();
            if open.iter().all(|&at| !depends(&entries[at].pod) || entries[at].still_fits(trial, members)) {
                return true;
            }
        }
        if trial.steps() >= until {
            break;
        }
    }
    trial.undo_to(start);
    open.iter().for_each(|&at| entries[at].placed = None);
    false
}
