//! Finds the gangs that have started and then lost a member. They hold their room and do no work.

use berth_model::{Key, Phase};

use crate::{
    plan::{is_bound, minimum_of},
    state::State,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IncompleteGang {
    pub gang: Key,
    pub minimum: usize,
    /// The members that have a node, are about to be bound, or have succeeded.
    pub placed: usize,
    /// The members that wait for a node. The other missing ones do not exist.
    pub waiting: Vec<Key>,
}

/// Only gangs with a running member that we serve, by name.
pub(crate) fn incomplete_gangs(state: &State) -> Vec<IncompleteGang> {
    let cluster = &state.cluster;
    let incomplete = |gang: &Key| {
        let members = || cluster.members(gang);
        let running = members().filter(|it| cluster.serves(it) && is_bound(cluster, it));
        let minimum = running.filter_map(|it| minimum_of(state, it)).max()?;
        let has_room = |key| cluster.placement(key).is_some();
        let placed = members()
            .filter(|it| it.phase == Phase::Succeeded || (it.deletion.is_none() && has_room(&it.key)));
        let placed = placed.count();
        let waiting = members().filter(|it| it.needs_node() && !has_room(&it.key)).map(|it| it.key.clone());
        (placed < minimum).then(|| IncompleteGang {
            gang: gang.clone(),
            minimum,
            placed,
            waiting: waiting.collect(),
        })
    };
    let mut gangs: Vec<_> = cluster.gangs.names().filter_map(incomplete).collect();
    gangs.sort_by(|a, b| a.gang.cmp(&b.gang));
    gangs
}
