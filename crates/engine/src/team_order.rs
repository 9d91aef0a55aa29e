//! A queue for commands that have no live engine, in the order in which that would decide.

use std::{collections::BTreeMap, sync::Arc};

use berth_model::Pod;

use crate::{planner::Planner, teams::Turns};

/// Groups of pods in the order of their keys, but team by team in turn if there are teams.
pub struct TeamOrder<K> {
    groups: BTreeMap<K, Vec<Arc<Pod>>>,
    turns: Turns<K>,
}

impl<K> Default for TeamOrder<K> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), turns: Turns::default() }
    }
}

impl<K: Copy + Ord> TeamOrder<K> {
    /// Adds a pod to the group of this key. The group's first pod says whose it is.
    pub fn push(&mut self, key: K, pod: Arc<Pod>) {
        self.groups.entry(key).or_default().push(pod);
        self.turns.extend([key], |key| self.groups.contains_key(&key));
    }

    /// Whose turn it is depends on what the planner has placed by now.
    pub fn pop(&mut self, planner: &mut Planner) -> Option<Vec<Arc<Pod>>> {
        self.turns.teams_changed(&planner.state.take_changed_teams());
        let key = match planner.state.teams() {
            Some(teams) => self.turns.pop(&teams, |key| self.groups.get(&key)?.first())?,
            None => *self.groups.first_key_value()?.0,
        };
        self.groups.remove(&key)
    }
}
