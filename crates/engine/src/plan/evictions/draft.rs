//! A plan in the making: its victims, and where the members and the replacements of moved pods go.

use std::{cmp::Reverse, sync::Arc};

use berth_model::{Key, Pod};

use super::rule::Evicting;
use crate::{
    plan::{
        arrange::{Entry, STEPS_FOR_BACKTRACKING, arrange},
        group::size,
        make_room::Victim,
        members::Members,
        placed::{Move, Plan},
        topology::Scope,
    },
    state::{State, Trial, replacement_key, replacement_of},
};

/// What every step of one search is given.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) members: &'a Members<'a>,
    pub(super) scope: &'a Scope,
    /// The count of steps at which the search ends.
    pub(super) until: usize,
}

#[derive(Clone)]
pub(super) struct Draft {
    /// The members, and then the replacements.
    pub(super) entries: Vec<Entry>,
    pub(super) victims: Vec<Victim>,
}

impl Draft {
    /// Places the members, and any replacements, with these victims gone.
    pub(super) fn without(
        state: &mut State,
        terms: Terms,
        rule: &Evicting,
        mut victims: Vec<Victim>,
    ) -> Option<Self> {
        victims.extend(rule.companions(&victims));
        let mut draft = Self { entries: Entry::of_members(state, terms.members), victims };
        if rule.permission.is_move() {
            let replacements = Self::replacements(state, &draft.victims).into_iter();
            draft.entries.extend(replacements.map(|(victim, entry)| Entry {
                preferred: entry.preferred.or(Some(victim.placement.node)),
                ..entry
            }));
        }
        let mut trial = Trial::new(state);
        draft.apply(&mut trial);
        let open: Vec<_> = (0..draft.entries.len()).collect();
        draft.arrange(&mut trial, terms, &open).then_some(draft)
    }

    /// An entry for the replacement of each victim, largest first.
    pub(super) fn replacements<'v>(state: &State, victims: &'v [Victim]) -> Vec<(&'v Victim, Entry)> {
        let entry = |victim: &'v Victim| {
            let pod = Arc::new(replacement_of(victim.pod()));
            (victim, Entry { preferred: state.nominated_node(&pod.key), pod, member: None, placed: None })
        };
        let mut entries: Vec<_> = victims.iter().map(entry).collect();
        entries.sort_by_key(|(_, entry)| Reverse(size(&entry.pod)));
        entries
    }

    fn apply(&self, trial: &mut Trial) {
        self.victims.iter().for_each(|victim| trial.remove(&victim.pod().key));
        self.entries.iter().flat_map(|entry| &entry.placed).for_each(|placed| trial.add(placed.placement()));
    }

    fn arrange(&mut self, trial: &mut Trial, Terms { members, scope, .. }: Terms, open: &[usize]) -> bool {
        // Equal members use up the same room in any order.
        let order_matters = || self.entries.len() > members.pods.len() || !members.are_all_alike();
        let steps = if members.is_small() && order_matters() { STEPS_FOR_BACKTRACKING } else { 0 };
        arrange(trial, (members, scope), &mut self.entries, open, steps)
    }

    /// Whether every pod passes the filters beside all the others, as it must before its Binding.
    pub(super) fn is_sound(&self, state: &mut State, members: &Members) -> bool {
        let mut trial = Trial::new(state);
        self.apply(&mut trial);
        self.entries.iter().all(|entry| entry.still_fits(&mut trial, members))
    }

    /// Strikes out each victim without which there is room too. They are tried in the order of `victims`.
    pub(super) fn spare_needless(&mut self, state: &mut State, terms: Terms, rule: &Evicting) {
        let mut trial = Trial::new(state);
        self.apply(&mut trial);
        let goes_whole = |gang: &&Key| !rule.losses.of(gang).whole.is_empty();
        loop {
            let (before, mut whole) = (self.victims.clone(), Vec::new());
            // Such a gang is spared only if it then keeps its minimum.
            for gang in rule.gangs_broken_by(&before).into_iter().filter(goes_whole) {
                let (saved, mark) = (self.clone(), trial.len());
                for victim in before.iter().filter(|it| it.gang.as_ref() == Some(gang)) {
                    self.put_back(&mut trial, terms, victim);
                }
                if rule.gangs_broken_by(&self.victims).contains(&gang) {
                    *self = saved;
                    trial.undo_to(mark);
                }
                whole.push(gang);
            }
            for victim in
                before.iter().filter(|it| it.gang.as_ref().is_none_or(|gang| !whole.contains(&gang)))
            {
                self.put_back(&mut trial, terms, victim);
            }
            // A pod that stays needs no other place, which may let an earlier one stay too.
            if !rule.permission.is_move() || self.victims.len() == before.len() {
                break;
            }
        }
    }

    /// Lets a victim stay if the plan's pods can be arranged around it. In a large gang, only those on its node are.
    fn put_back(&mut self, trial: &mut Trial, terms: Terms, victim: &Victim) {
        if trial.steps() > terms.until {
            return;
        }
        let (mark, replacement) = (trial.len(), replacement_key(&victim.pod().key));
        let mut lifted = Vec::new();
        for (at, entry) in self.entries.iter_mut().enumerate() {
            let is_beside = entry.placed.as_ref().is_some_and(|it| it.node == victim.placement.node);
            if terms.members.is_small() || is_beside || entry.pod.key == replacement {
                trial.remove(&entry.pod.key);
                entry.preferred = entry.placed.as_ref().map(|it| it.node);
                lifted.push((at, entry.placed.take()));
            }
        }
        trial.add(victim.placement.clone());
        let open = lifted.iter().map(|&(at, _)| at).filter(|&at| self.entries[at].pod.key != replacement);
        let open: Vec<_> = open.collect();
        if self.arrange(trial, terms, &open) {
            self.entries.retain(|entry| entry.pod.key != replacement);
            self.victims.retain(|other| other.pod().key != victim.pod().key);
        } else {
            trial.undo_to(mark);
            lifted.into_iter().for_each(|(at, placed)| self.entries[at].placed = placed);
        }
    }

    /// `leaving` has the terminating pods that the search has counted as gone.
    pub(super) fn into_plan(mut self, rule: &Evicting, mut leaving: Vec<Victim>) -> Plan {
        self.entries.sort_by_key(|entry| entry.member);
        let (members, replacements): (Vec<_>, Vec<_>) =
            self.entries.into_iter().partition(|it| it.member.is_some());
        let placements: Vec<_> = members.into_iter().filter_map(|entry| entry.placed).collect();
        // A restart may lose the victims that are evicted only with their gang, so those on other nodes go first.
        self.victims
            .sort_by_key(|victim| placements.iter().any(|placed| placed.node == victim.placement.node));
        let evictions: Vec<Arc<Pod>> = self.victims.into_iter().map(|victim| victim.placement.pod).collect();
        let moved = |entry: Entry| {
            let pod = evictions.iter().find(|pod| replacement_key(&pod.key) == entry.pod.key)?.clone();
            Some(Move { pod, to: entry.placed? })
        };
        let moves = replacements.into_iter().filter_map(moved).collect();

        // A pod on another node can be in the way too, by anti-affinity, say.
        let is_beside = |it: &Victim| placements.iter().any(|placed| placed.node == it.placement.node);
        if !evictions.is_empty() || leaving.iter().any(is_beside) {
            leaving.retain(is_beside);
        }
        let expires = leaving.iter().filter_map(|it| rule.permission.stuck_at(it.pod())).min();
        let awaits = leaving.into_iter().map(|it| it.placement.pod).collect();
        Plan { placements, evictions, cause: rule.permission.cause(), moves, awaits, expires }
    }
}
