//! Keeping every team's use in step with the cluster.
//!
//! A pod's requests are counted when it is added. Its cards are taken from the plugins' reports of its node, so a team's
//! figures are those that `top` shows. Reports cost more, so they wait until somebody asks: see [`Ledger::refresh`].

use std::{collections::BTreeSet, sync::Arc};

use berth_model::{Key, Node, Pod};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    account::{Account, SHARED, TeamId},
    charge::{Charge, Held, Sum},
    inventory::Inventory,
};
use crate::{
    cluster::{Cluster, given_up_at},
    framework::{CardReport, Describe, Holding, NamedPlugin, Teams},
    nodes::{NodeId, NodeSet},
};

/// Where the ledger's facts come from.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) plugins: &'a [NamedPlugin],
    pub(crate) teams: &'a dyn Teams,
}

impl<'a> Sources<'a> {
    pub(super) fn describers(self) -> impl Iterator<Item = &'a dyn Describe> {
        self.plugins.iter().filter_map(|named| named.plugin.extension_points().describe)
    }

    pub(crate) fn team_of(self, pod: &Pod) -> TeamId {
        TeamId::of(self.teams.team_of(pod))
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// By [`TeamId`]. Empty until the next refresh if the teams have changed, and nothing is counted meanwhile.
    pub(crate) accounts: Vec<Account>,
    pub(super) inventory: Inventory,
    /// What the cluster has, in the units of [`SHARED`].
    pub(crate) totals: [Sum; 3],
    pub(super) placed: FxHashMap<Key, Placed>,
    pub(super) nominees: FxHashMap<Key, Nominee>,
    /// How many nominations name each pod as a victim.
    victims: FxHashMap<Key, usize>,
    remote_holders: Vec<Key>,
    stale_nodes: NodeSet,
    has_stale_remote_cards: bool,
    stale_nominees: BTreeSet<Key>,
    /// Rises when the teams change, and with them the meaning of a [`TeamId`].
    pub(crate) generation: u64,
    /// The teams whose own pods' use has changed since somebody last took this.
    pub(crate) changed: BTreeSet<TeamId>,
}

pub(super) struct Placed {
    pub(super) team: TeamId,
    pub(super) charge: Charge,
    given_up_at: Option<Timestamp>,
    pub(super) is_leaving: bool,
}

/// A pod for which others are being evicted. It counts for its team unless a trial has placed it.
pub(super) struct Nominee {
    pub(super) team: TeamId,
    pub(super) charge: Charge,
}

// Following the state.
impl Ledger {
    pub(crate) fn add_pod(&mut self, sources: Sources, pod: &Pod, node: NodeId) {
        let team = if self.accounts.is_empty() { TeamId::ROOT } else { sources.team_of(pod) };
        let is_leaving = pod.deletion.is_some() || self.victims.contains_key(&pod.key);
        let placed = Placed { team, charge: Charge::of(pod), given_up_at: given_up_at(pod), is_leaving };
        self.mark_cards_stale(&placed.charge, node);
        self.count_nominee(&pod.key, -1);
        self.count(&pod.key, &placed, 1);
        self.placed.insert(pod.key.clone(), placed);
    }

    pub(crate) fn remove_pod(&mut self, key: &Key, node: NodeId) {
        let Some(placed) = self.placed.remove(key) else { return };
        self.mark_cards_stale(&placed.charge, node);
        self.count(key, &placed, -1);
        self.count_nominee(key, 1);
    }

    pub(crate) fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        self.inventory.node_changed(old, new);
        self.stale_nodes.insert(id);
    }

    /// An object has changed what the pods on these nodes hold, or whose they are.
    pub(crate) fn recount(&mut self, nodes: &NodeSet) {
        self.stale_nodes.add_all(nodes);
        self.has_stale_remote_cards |= !nodes.is_empty();
    }

    pub(crate) fn teams_changed(&mut self) {
        self.accounts.clear();
        self.stale_nominees.extend(self.nominees.drain().map(|(key, _)| key));
    }

    /// `old` and `new` have the victims of the pod's nomination, if it has one that evicts.
    pub(crate) fn nominate(&mut self, sources: Sources, pod: &Key, old: Option<&[Key]>, new: Option<&[Key]>) {
        self.count_nominee(pod, -1);
        self.nominees.remove(pod);
        self.stale_nominees.remove(pod);
        self.stale_nominees.extend(new.map(|_| pod.clone()));
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        new.iter().for_each(|victim| *self.victims.entry(victim.clone()).or_default() += 1);
        old.iter().for_each(|victim| _ = self.victims.entry(victim.clone()).and_modify(|count| *count -= 1));
        for victim in old.iter().chain(new) {
            let is_victim = self.victims.get(victim).is_some_and(|&count| count > 0);
            if !is_victim {
                self.victims.remove(victim);
            }
            let is_terminating = sources.cluster.pod(victim).is_some_and(|pod| pod.deletion.is_some());
            self.update(victim, |placed| placed.is_leaving = is_victim || is_terminating);
        }
    }

    fn mark_cards_stale(&mut self, charge: &Charge, node: NodeId) {
        if charge.may_have_cards() {
            self.stale_nodes.insert(node);
            self.has_stale_remote_cards |= self.inventory.has_remote_cards();
        }
    }
}

// Catching up.
impl Ledger {
    pub(crate) fn is_stale(&self) -> bool {
        self.accounts.is_empty()
            || self.has_stale_remote_cards
            || !self.stale_nominees.is_empty()
            || !self.stale_nodes.is_empty()
    }

    /// `nominated` looks up a nominated pod and its node.
    pub(crate) fn refresh<'a>(
        &mut self,
        sources: Sources,
        nominated: impl Fn(&Key) -> Option<(&'a Arc<Pod>, Option<NodeId>)>,
    ) {
        if self.accounts.is_empty() {
            self.open_accounts(sources);
        }
        std::mem::take(&mut self.stale_nodes).iter().for_each(|node| self.recount_node(sources, node));
        if std::mem::take(&mut self.has_stale_remote_cards) {
            self.recount_remote_cards(sources);
        }
        if std::mem::take(&mut self.inventory.has_changed) {
            self.totals = SHARED.each_ref().map(|unit| self.inventory.total(unit));
        }
        for key in std::mem::take(&mut self.stale_nominees) {
            if let Some((pod, node)) = nominated(&key) {
                let nominee = self.as_nominee(sources, pod, node);
                self.nominees.insert(key.clone(), nominee);
                self.count_nominee(&key, 1);
            }
        }
    }

    fn open_accounts(&mut self, sources: Sources) {
        let booked: Vec<_> = sources.describers().flat_map(Describe::card_resources).collect();
        self.accounts.push(Account::root());
        for team in sources.teams.teams() {
            let parent = TeamId::of(team.parent);
            self.accounts.push(Account::new(team, Some((parent, &self.accounts[parent.0])), &booked));
        }
        self.changed.clear();
        let mut placed = std::mem::take(&mut self.placed);
        for (key, placed) in &mut placed {
            placed.team = sources.cluster.pod(key).map_or(TeamId::ROOT, |pod| sources.team_of(pod));
            self.count(key, placed, 1);
        }
        self.placed = placed;
        self.generation += 1;
    }

    fn recount_node(&mut self, sources: Sources, id: NodeId) {
        let (cluster, mut cards, mut whole) = (sources.cluster, Vec::new(), Vec::new());
        if let Some(node) = cluster.node(id) {
            for plugin in sources.describers() {
                plugin.cards(Some(id), &mut cards);
                plugin.whole_devices(node, id, &mut whole);
            }
        }
        self.inventory.set_cards(Some(id), &cards, &whole);
        let mut held = self.by_holder(&cards);
        for pod in cluster.pods_on(id) {
            let mut cards = held.remove(&pod.key).unwrap_or_default();
            let counts = whole.iter().map(|it| (&it.card, pod.spec.requests.amount(&it.resource)));
            cards
                .extend(counts.filter(|&(_, count)| count > 0).map(|(card, count)| Held::whole(card, count)));
            let Some(old) = self.placed.get(&pod.key) else { continue };
            cards.extend(old.charge.cards.iter().filter(|it| it.is_remote).cloned());
            let team = sources.team_of(pod);
            if (old.team, &old.charge.cards) != (team, &cards) {
                self.update(&pod.key, |placed| (placed.team, placed.charge.cards) = (team, cards));
            }
        }
    }

    fn recount_remote_cards(&mut self, sources: Sources) {
        let mut cards = Vec::new();
        sources.describers().for_each(|plugin| plugin.cards(None, &mut cards));
        self.inventory.set_cards(None, &cards, &[]);
        for pod in std::mem::take(&mut self.remote_holders) {
            self.update(&pod, |placed| placed.charge.cards.retain(|it| !it.is_remote));
        }
        for (pod, cards) in self.by_holder(&cards) {
            let cards = cards.into_iter().map(|mut held| (held.is_remote = true, held).1);
            self.update(pod, |placed| placed.charge.cards.extend(cards));
            self.remote_holders.push(pod.clone());
        }
    }

    /// A claim that several pods use counts once. It stays with the pod that is charged for it, so a pod that joins
    /// adds nothing.
    fn by_holder<'a>(&self, cards: &'a [CardReport]) -> FxHashMap<&'a Key, Vec<Held>> {
        let mut held = FxHashMap::<_, Vec<_>>::default();
        for card in cards {
            for holding in card.holders.iter().filter(|it| it.share != Default::default()) {
                let claim = (&holding.pod.namespace, &holding.claim);
                let uses_claim =
                    |it: &&Holding| it.claim.is_some() && (&it.pod.namespace, &it.claim) == claim;
                let others = card.holders.iter().filter(uses_claim).filter(|it| it.pod != holding.pod);
                let users = [holding].into_iter().chain(others);
                let mut placed: Vec<_> =
                    users.filter_map(|it| Some((&it.pod, self.placed.get(&it.pod)?))).collect();
                placed.sort_by_key(|(_, it)| it.charge.cards.iter().all(|held| held.is_shared));
                for (at, (pod, _)) in placed.into_iter().enumerate() {
                    let mut share = Held::of(card, holding.share);
                    share.is_shared = at > 0;
                    held.entry(pod).or_default().push(share);
                }
            }
        }
        held
    }
}

// Counting. A `sign` of 1 adds, and -1 takes away.
impl Ledger {
    fn update(&mut self, key: &Key, change: impl FnOnce(&mut Placed)) {
        let Some((key, mut placed)) = self.placed.remove_entry(key) else { return };
        self.count(&key, &placed, -1);
        change(&mut placed);
        self.count(&key, &placed, 1);
        self.placed.insert(key, placed);
    }

    fn count(&mut self, key: &Key, placed: &Placed, sign: Sum) {
        let Placed { team, charge, given_up_at, is_leaving } = placed;
        let Some(account) = self.accounts.get_mut(team.0) else { return };
        let shared = SHARED.each_ref().map(|unit| sign * charge.amount(unit));
        account.own.iter_mut().zip(shared).for_each(|(own, amount)| *own += amount);
        let pods = account.priorities.entry(charge.spec.priority).or_default();
        *pods = pods.saturating_add_signed(sign as isize);
        if *pods == 0 {
            account.priorities.remove(&charge.spec.priority);
        }
        self.each_account(*team, |account| {
            account.used.iter_mut().zip(shared).for_each(|(used, amount)| *used += amount);
            for limit in &mut account.limits {
                let amount = sign * charge.amount(&limit.unit);
                limit.used += amount;
                limit.leaving += if *is_leaving { amount } else { 0 };
            }
            match given_up_at.map(|at| (at, key.clone())) {
                Some(entry) if sign > 0 => _ = account.terminating.insert(entry),
                Some(entry) => _ = account.terminating.remove(&entry),
                None => {}
            }
        });
    }

    fn count_nominee(&mut self, key: &Key, sign: Sum) {
        if let Some(Nominee { team, charge }) = self.nominees.get(key)
            && !self.placed.contains_key(key)
        {
            let charge = charge.clone();
            self.each_account(*team, |account| {
                account
                    .limits
                    .iter_mut()
                    .for_each(|limit| limit.nominated += sign * charge.amount(&limit.unit));
            });
        }
    }

    /// Changes the account of a team, and those of the teams above it.
    fn each_account(&mut self, team: TeamId, mut change: impl FnMut(&mut Account)) {
        self.changed.insert(team);
        let mut next = Some(team);
        while let Some(account) = next.and_then(|team| self.accounts.get_mut(team.0)) {
            change(account);
            next = account.parent;
        }
    }
}
