//! The cheapest plan that lets all the needed members in.
//!
//! A plan that is underway is kept for as long as it works. Otherwise drafts are built in each topology domain and in
//! several orders, and the cheapest is taken. For a small group, single victims are then swapped for others.

use std::cmp::Reverse;

use berth_model::Text;

use super::{
    draft::{Draft, Terms},
    greedy,
    rule::{Cost, Evicting},
};
use crate::{
    framework::Topology,
    nodes::{NodeId, NodeSet},
    plan::{
        attempt::MOST_STEPS,
        domains::domains,
        make_room::{Rule, Victim},
        members::Members,
        placed::Plan,
        refusal::Refusal,
        topology::Scope,
    },
    state::{FailedSearch, State, Trial},
};

/// Once there is a plan, no new try starts after this much work.
const STEPS_FOR_ALTERNATIVES: usize = MOST_STEPS / 8;
/// A move can wait, so its search may take less.
const MOST_STEPS_FOR_MOVES: usize = MOST_STEPS / 4;
/// How many pods are tried in the place of a small group's victims.
const FEW_PODS: usize = 16;

struct Search<'a> {
    members: &'a Members<'a>,
    rule: &'a mut Evicting,
    failure: &'a mut FailedSearch,
    started: usize,
    until: usize,
    best: Option<(Cost, Draft, Scope)>,
}

/// If there is no plan, `failure` says why not.
pub(in crate::plan) fn find_room(
    state: &mut State,
    members: &Members,
    rule: &mut Evicting,
    failure: &mut FailedSearch,
) -> Option<Plan> {
    let (all, started) = (state.cluster.nodes().clone(), state.steps());
    let until = started + if rule.permission.is_move() { MOST_STEPS_FOR_MOVES } else { MOST_STEPS };
    let mut trial = Trial::new(state);
    let leaving = remove_terminating(&mut trial, &all, rule);
    let planned = members.pods.iter().map(|pod| &pod.key).filter(|key| trial.is_preempting(key));
    let nominated: NodeSet = planned.filter_map(|key| trial.nominated_node(key)).collect();

    let mut search = Search { members, rule, failure, started, until, best: None };
    if !nominated.is_empty() {
        let victims = known_victims(&trial, search.rule);
        search.try_without(&mut trial, &Scope::of(nominated.clone()), victims);
    }
    if search.best.is_none() {
        search.try_everywhere(&mut trial, nominated);
        search.swap_victims(&mut trial);
    }
    search.failure.was_stopped = trial.steps() > until;
    let (_, draft, _) = search.best?;
    Some(draft.into_plan(rule, leaving))
}

/// The plan that is underway for a lone pod, if some of its victims still run and it still works. A new one could
/// choose other victims as well, since the watch may not show the last ones terminating yet.
pub(in crate::plan) fn keep_on_node(
    state: &mut State,
    members: &Members,
    rule: &mut Evicting,
) -> Option<Plan> {
    let node = state.nominated_node(&members.pods.first()?.key)?;
    let victims = Some(known_victims(state, rule)).filter(|victims| !victims.is_empty())?;
    complete_on_node(state, members, rule, node, victims)
}

/// The plan in which a lone pod gets this node from these victims, and from the gangs that must go with them.
pub(in crate::plan) fn complete_on_node(
    state: &mut State,
    members: &Members,
    rule: &mut Evicting,
    node: NodeId,
    victims: Vec<Victim>,
) -> Option<Plan> {
    let (started, failure) = (state.steps(), &mut FailedSearch::default());
    let mut trial = Trial::new(state);
    let leaving = remove_terminating(&mut trial, &node.into(), rule);
    let mut search = Search { members, rule, failure, started, until: started + MOST_STEPS, best: None };
    search.try_without(&mut trial, &Scope::of(node.into()), victims);
    let (_, draft, _) = search.best?;
    Some(draft.into_plan(rule, leaving))
}

/// The room that terminating pods will free is used before any victim's.
fn remove_terminating(trial: &mut Trial, nodes: &NodeSet, rule: &Evicting) -> Vec<Victim> {
    let mut leaving = Vec::new();
    for node in nodes.iter().filter(|&node| trial.cluster.has_terminating_pod(node)) {
        leaving.extend(Victim::all_on(trial, node, |pod| {
            pod.deletion.is_some() && rule.permission.may_remove(trial, pod)
        }));
    }
    leaving.iter().for_each(|it| trial.remove(&it.pod().key));
    leaving
}

fn known_victims(state: &State, rule: &Evicting) -> Vec<Victim> {
    let placements = rule.permission.known_victims.iter().filter_map(|key| state.cluster.placement(key));
    let running = placements.filter(|it| it.pod.deletion.is_none() && it.sent().is_none());
    running.filter(|it| rule.permission.may_remove(state, &it.pod)).cloned().map(Victim::new).collect()
}

impl Search<'_> {
    fn may_go_on(&self, state: &State) -> bool {
        match &self.best {
            Some((cost, ..)) => {
                cost.harm.evictions > 0 && state.steps() - self.started < STEPS_FOR_ALTERNATIVES
            }
            None => state.steps() <= self.until,
        }
    }

    fn try_everywhere(&mut self, state: &mut State, nominated: NodeSet) {
        let (members, all) = (self.members, state.cluster.nodes().clone());
        let orders = self.orders(state);
        let named_first = |label: fn(&Topology) -> &Option<Text>| {
            let mut topologies = orders[0].iter().map(|&member| &members.topologies[member]);
            topologies.find_map(|topology| Some((topology, label(topology).as_ref()?)))
        };
        // After a restart, this finds the rest of the old plan. It wins a tie.
        if !nominated.is_empty() {
            self.try_scope(state, &Scope::of(nominated), &orders);
        }
        let mut scopes = vec![Scope::default()];
        if let Some((topology, label)) = named_first(|it| &it.required) {
            scopes = Scope::default().split(&state.cluster, topology, label);
            // The search may end early, so it starts where the most room is free or about to be.
            let lead = members.topologies.iter().position(|it| it == topology).unwrap_or(0);
            let free = members.cycle(state, lead).feasible_among(state, all.clone());
            scopes.sort_by_cached_key(|scope| {
                Reverse(scope.nodes_for(&state.cluster, topology).and(&free).len())
            });
        }
        scopes.iter().for_each(|scope| self.try_scope(state, scope, &orders));
        if self.best.is_none() && members.need.count > 1 {
            for domain in domains(state, members.pods, &all, false) {
                self.try_scope(state, &Scope::of(domain), &orders);
            }
        }

        // A preferred topology is worth no further victim.
        if let Some((topology, label)) = named_first(|it| &it.preferred)
            && let Some(scattered) = self.best.take()
        {
            let until = self.until.min(state.steps() + STEPS_FOR_ALTERNATIVES);
            let mut close = Search {
                members,
                rule: self.rule,
                failure: self.failure,
                started: state.steps(),
                until,
                best: None,
            };
            for scope in scattered.2.split(&state.cluster, topology, label) {
                close.try_scope(state, &scope, &orders);
            }
            self.best = close.best.filter(|close| close.0.harm <= scattered.0.harm).or(Some(scattered));
        }
    }

    /// The members that could have the fewest nodes come first, and then the largest. If they differ, the reverse is
    /// tried too.
    fn orders(&self, state: &mut State) -> Vec<Vec<usize>> {
        let (members, all) = (self.members, state.cluster.nodes().clone());
        let mut order = members.largest_first();
        if members.are_all_alike() {
            return vec![order];
        }
        let (mut choices, mut last) = (vec![0; order.len()], None);
        for &member in &order {
            choices[member] = match last {
                Some(last) if members.are_alike(last, member) || state.steps() > self.until => choices[last],
                _ => Refusal::among(&members.cycle(state, member), state, all.clone())
                    .preemptable_nodes(&all)
                    .len(),
            };
            last = Some(member);
        }
        // A member that can have no node yet may need another beside it.
        order.sort_by_key(|&member| (choices[member] == 0, choices[member]));
        let reversed = order.iter().rev().copied().collect();
        vec![order, reversed]
    }

    fn try_scope(&mut self, state: &mut State, scope: &Scope, orders: &[Vec<usize>]) {
        let terms = Terms { members: self.members, scope, until: self.until };
        let mut has_draft = false;
        for order in orders {
            for takes_largest in [false, true] {
                if !self.may_go_on(state) {
                    return;
                }
                self.rule.takes_largest = takes_largest;
                let mut draft = greedy::draft(state, terms, order, self.rule, self.failure);
                draft.iter_mut().for_each(|draft| self.rule.sort(state, &mut draft.victims));
                self.rule.takes_largest = false;
                let victims = draft.as_ref().map_or(0, |draft| draft.victims.len());
                has_draft |= draft.is_some_and(|draft| self.offer(state, scope, draft));
                // Larger victims can only be fewer.
                if victims < 2 {
                    break;
                }
            }
        }
        // One member's choice can take the only room of another, or the only place for a moved pod.
        if !has_draft
            && self.members.is_small()
            && (self.members.pods.len() > 1 || self.rule.permission.is_move())
        {
            let victims = self.candidates(state, scope, &[], FEW_PODS + 1);
            if victims.len() <= FEW_PODS {
                self.try_without(state, scope, victims);
            }
        }
    }

    /// Up to `most` pods that may be taken in the scope, those on the nodes `first` before the others.
    fn candidates(&self, state: &State, scope: &Scope, first: &[NodeId], most: usize) -> Vec<Victim> {
        let mut nodes = NodeSet::default();
        self.members.topologies.iter().for_each(|it| nodes.add_all(&scope.nodes_for(&state.cluster, it)));
        first.iter().for_each(|&node| nodes.set(node, false));
        let pods = first.iter().copied().chain(nodes.iter()).flat_map(|node| self.rule.victims(state, node));
        pods.filter(|it| it.placement.sent().is_none()).take(most).collect()
    }

    fn try_without(&mut self, state: &mut State, scope: &Scope, mut victims: Vec<Victim>) {
        self.rule.sort(state, &mut victims);
        let terms = Terms { members: self.members, scope, until: self.until };
        if let Some(draft) = Draft::without(state, terms, self.rule, victims) {
            self.offer(state, scope, draft);
        }
    }

    /// Adds one more victim at a time, in case that lets several others stay.
    fn swap_victims(&mut self, state: &mut State) {
        let Some((_, draft, scope)) = self.best.as_ref().filter(|_| self.members.is_small()) else { return };
        let mut nodes: Vec<_> = draft.victims.iter().map(|victim| victim.placement.node).collect();
        nodes.sort();
        nodes.dedup();
        let (candidates, scope) = (self.candidates(state, scope, &nodes, FEW_PODS), scope.clone());
        let terms = Terms { members: self.members, scope: &scope, until: self.until };
        for candidate in candidates {
            let Some((_, draft, _)) = &self.best else { return };
            if draft.victims.len() < 2 || !self.may_go_on(state) {
                return;
            }
            if draft.victims.iter().all(|victim| victim.pod().key != candidate.pod().key) {
                let victims = draft.victims.iter().cloned().chain([candidate]).collect();
                if let Some(draft) = Draft::without(state, terms, self.rule, victims) {
                    self.offer(state, &scope, draft);
                }
            }
        }
    }

    /// Strikes out the draft's needless victims, and keeps it if it is the cheapest. Returns whether it is valid.
    fn offer(&mut self, state: &mut State, scope: &Scope, draft: Draft) -> bool {
        let mut spared = draft.clone();
        spared.spare_needless(state, Terms { members: self.members, scope, until: self.until }, self.rule);
        // In a large gang a victim is put back with a look at its own node alone, which can miss a zone's rule.
        let Some(mut draft) = [spared, draft].into_iter().find(|it| it.is_sound(state, self.members)) else {
            return false;
        };
        self.rule.sort(state, &mut draft.victims);
        if self.rule.first_forbidden(state, &draft.victims).is_some() {
            return false;
        }
        let cost = self.rule.cost(&draft.victims);
        if self.best.as_ref().is_none_or(|(lowest, ..)| cost.harm < lowest.harm) {
            self.best = Some((cost, draft, scope.clone()));
        }
        true
    }
}
