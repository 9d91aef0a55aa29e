//! Building a draft member by member. Each takes free room, or else the room that costs least beside the victims so far.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    draft::{Draft, Terms},
    rule::{Cost, Evicting},
};
use crate::{
    cycle::Cycle,
    nodes::{NodeId, NodeSet},
    plan::{
        arrange::{Entry, arrange},
        make_room::{Rule, Victim, cheapest_victims},
        placed::Placed,
        refusal::Refusal,
    },
    state::{FailedSearch, State, Trial},
};

/// Once there is some room, no more than this goes into comparing nodes for all the members together.
const STEPS_FOR_COMPARING: usize = 150_000;

/// What room costs on each node, for one kind of member. Equal members share it, since each changes only one node.
struct Survey {
    /// The first member of its kind.
    member: usize,
    /// The nodes still to look at. The last is next.
    unseen: Vec<NodeId>,
    /// `None` for a node whose cost may have fallen.
    costs: BTreeMap<NodeId, Option<Cost>>,
    /// The work that it may still spend on comparing.
    steps: usize,
}

struct Greedy<'a> {
    terms: Terms<'a>,
    rule: &'a mut Evicting,
    failure: &'a mut FailedSearch,
    entries: Vec<Entry>,
}

/// Gives the members their room in this order.
pub(super) fn draft(
    state: &mut State,
    terms: Terms,
    order: &[usize],
    rule: &mut Evicting,
    failure: &mut FailedSearch,
) -> Option<Draft> {
    let mut greedy = Greedy { terms, rule, failure, entries: Entry::of_members(state, terms.members) };
    let is_complete = greedy.place_all(&mut Trial::new(state), order);
    let (entries, victims) = (greedy.entries, std::mem::take(&mut rule.taken));
    rule.unmovable.clear();
    is_complete.then_some(Draft { entries, victims })
}

impl Greedy<'_> {
    fn place_all(&mut self, trial: &mut Trial, order: &[usize]) -> bool {
        let Terms { members, scope, until } = self.terms;
        let kinds = 1 + order.windows(2).filter(|pair| !members.are_alike(pair[0], pair[1])).count();
        let mut position = vec![0; order.len()];
        self.entries.iter().enumerate().for_each(|(at, entry)| position[entry.member.unwrap_or(0)] = at);
        let mut wanted = members.need.count.saturating_sub(members.need.mandatory.len());
        let (mut left, mut survey) = (order.len() - members.need.mandatory.len(), None::<Survey>);
        for &member in order {
            let is_optional = !members.is_mandatory(member);
            if is_optional && wanted == 0 {
                continue;
            }
            let nodes = scope.nodes_for(&trial.cluster, &members.topologies[member]);
            let cycle = members.cycle(trial, member);
            let in_free_room = |trial: &mut Trial| {
                let free = cycle.feasible_within(trial, &nodes);
                Placed::best(&cycle, trial, &free)
            };
            let mut placed = in_free_room(trial);
            if placed.is_none() && self.rule.permission.may_displace(trial) {
                self.displace(trial, &cycle, &nodes);
                placed = in_free_room(trial);
            }
            if let Some(placed) = &placed {
                trial.add(placed.placement());
            } else {
                survey.take_if(|it| !members.are_alike(it.member, member));
                let survey = survey.get_or_insert_with(|| self.survey(trial, member, nodes, kinds));
                placed = self.evict_for(trial, member, survey);
            }
            left -= usize::from(is_optional);
            wanted -= usize::from(is_optional && placed.is_some());
            if (placed.is_none() && !is_optional) || left < wanted || trial.steps() > until {
                return false;
            }
            self.entries[position[member]].placed = placed;
        }
        true
    }

    /// Takes pods that count towards a max, wherever they run, until the member is within it.
    fn displace(&mut self, trial: &mut Trial, cycle: &Cycle, nodes: &NodeSet) {
        let mut candidates = BTreeMap::new();
        while trial.steps() <= self.terms.until
            && let Some(max) = Refusal::among(cycle, trial, nodes.clone()).over_max()
            && let Some(victim) =
                candidates.entry(max.clone()).or_insert_with(|| self.rule.displaceable(trial, max)).pop()
        {
            let mut victims = vec![victim];
            victims.extend(self.rule.companions(&victims));
            let is_placed = trial.cluster.placement(&victims[0].pod().key).is_some();
            if is_placed && self.rule.first_forbidden(trial, &victims).is_none() {
                victims.iter().for_each(|victim| trial.remove(&victim.pod().key));
                self.rule.taken.extend(victims);
            }
        }
    }

    fn survey(&mut self, state: &mut State, member: usize, nodes: NodeSet, kinds: usize) -> Survey {
        let cycle = self.terms.members.cycle(state, member);
        let refusal = Refusal::among(&cycle, state, nodes.clone());
        self.failure.hint = self.failure.hint.or(refusal.retry_hint());
        let (mut unseen, tie_break): (Vec<_>, _) =
            (refusal.preemptable_nodes(&nodes).iter().collect(), cycle.tie_break(state));
        // The survey may end early. Fewest moves are likeliest where there are fewest pods.
        let pods = |node| if self.rule.permission.is_move() { state.cluster.pods_on(node).len() } else { 0 };
        unseen.sort_by_key(|&node| Reverse((pods(node), tie_break.of(node))));
        Survey { member, unseen, costs: BTreeMap::new(), steps: STEPS_FOR_COMPARING / kinds }
    }

    /// Looks at further nodes until the best is good enough.
    fn widen(&mut self, state: &mut State, member: usize, survey: &mut Survey) {
        let cycle = self.terms.members.cycle(state, member);
        let mut best = survey.costs.values().flatten().min().cloned();
        while state.steps() <= self.terms.until
            && best
                .as_ref()
                .is_none_or(|best| survey.steps > 0 && !self.rule.is_enough(survey.costs.len(), best))
            && let Some(node) = survey.unseen.pop()
        {
            let started = state.steps();
            if let Some((cost, _)) = cheapest_victims(&cycle, state, node, &*self.rule, self.failure) {
                best = best.into_iter().chain([cost.clone()]).min();
                survey.costs.insert(node, Some(cost));
            }
            survey.steps = survey.steps.saturating_sub(state.steps() - started);
        }
    }

    /// Takes the cheapest room. The costs in the survey are those of earlier turns, so the best is worked out again.
    fn evict_for(&mut self, trial: &mut Trial, member: usize, survey: &mut Survey) -> Option<Placed> {
        while trial.steps() <= self.terms.until {
            self.widen(trial, member, survey);
            let hashes = trial.cluster.name_hashes();
            let (&node, _) = survey.costs.iter().min_by_key(|&(node, cost)| (cost, hashes[*node]))?;
            survey.costs.remove(&node);
            let cycle = self.terms.members.cycle(trial, member);
            let Some((cost, mut victims)) = cheapest_victims(&cycle, trial, node, &*self.rule, self.failure)
            else {
                continue;
            };
            let is_beaten = survey.costs.values().any(|other| other.as_ref() < Some(&cost));
            survey.costs.insert(node, Some(cost));
            if is_beaten {
                continue;
            }
            victims.extend(self.rule.companions(&victims));
            let (mark, entries, unmovable) = (trial.len(), self.entries.len(), self.rule.unmovable.len());
            if let Some(placed) = self.take(trial, member, node, &victims) {
                // The other members of a broken gang now cost less.
                for gang in self.rule.gangs_broken_by(&victims) {
                    let nodes =
                        self.terms.scope.nodes_for(&trial.cluster, &self.terms.members.topologies[member]);
                    let others =
                        trial.cluster.members(gang).filter_map(|it| trial.cluster.placement(&it.key));
                    survey
                        .costs
                        .extend(others.filter(|it| nodes.contains(it.node)).map(|it| (it.node, None)));
                }
                self.rule.taken.extend(victims);
                return Some(placed);
            }
            trial.undo_to(mark);
            self.entries.truncate(entries);
            if self.rule.unmovable.len() == unmovable {
                survey.costs.remove(&node);
            }
        }
        None
    }

    /// Puts the member in the victims' place, and their replacements elsewhere. Marks a victim that must stay.
    fn take(&mut self, trial: &mut Trial, member: usize, node: NodeId, victims: &[Victim]) -> Option<Placed> {
        let Terms { members, scope, .. } = self.terms;
        if let Some(victim) = self.rule.first_forbidden(trial, victims) {
            self.rule.unmovable.insert(victim.pod().key.clone());
            return None;
        }
        victims.iter().for_each(|victim| trial.remove(&victim.pod().key));
        let cycle = members.cycle(trial, member);
        // Some filters pass a lone node that they reject among others.
        if !cycle.fits_among_all(trial, node) {
            return None;
        }
        let placed = Placed::on(&cycle, trial, node);
        trial.add(placed.placement());
        let moved = if self.rule.permission.is_move() { victims } else { &[] };
        for (victim, entry) in Draft::replacements(trial, moved) {
            let open = [self.entries.len()];
            self.entries.push(entry);
            if !arrange(trial, (members, scope), &mut self.entries, &open, 0) {
                self.rule.unmovable.insert(victim.pod().key.clone());
                return None;
            }
        }
        Some(placed)
    }
}
