//! One node's cards and who holds them.
//!
//! Use is recounted from the holders after every change, so the ledger cannot drift from the annotations.

use std::{cmp::Reverse, sync::Arc};

use berth_engine::{CardShare, CardState, Problem};
use berth_model::{Key, Node, Phase, Pod, PodSpec, Role, Text, is_extended};
use jiff::Timestamp;

use super::{
    cards::{Card, ContainerRequest, Family, Lack, Pool, peak_by_card},
    pause::Pause,
    vendors::{
        Record, VENDORS, Vendors,
        hami::{self, lock::Lock},
    },
};

#[derive(Default)]
pub(super) struct Ledger {
    /// The registered families. An error says what could not be read.
    pools: Vec<(Family, Result<Pool, String>)>,
    /// Sorted by key, so that the count does not depend on the order of arrival.
    pub(super) holders: Vec<Holder>,
    /// How many pods of each vendor's device plugin are on the node.
    pub(super) plugin_pods: [u32; VENDORS.len()],
    /// Families in which some pod's record cannot be read.
    unreadable: Vec<Family>,
    pub(super) lock: Option<Lock>,
    /// The lock that the node had when we first saw it. A process that died may have sent a Binding under it, or
    /// removed it, and the node watch can show the lock gone before the pod watch shows the pod bound.
    pub(super) inherited_lock: Option<Lock>,
    pub(super) pause: Pause,
}

/// A pod on the node that asks for cards, or has a record of some.
pub(super) struct Holder {
    pub(super) key: Key,
    pub(super) spec: Arc<PodSpec>,
    records: Vec<Record>,
    /// What it asks of the families for which it has no record.
    unrecorded: Vec<(Family, Vec<ContainerRequest>)>,
    pub(super) stage: Stage,
    /// When it was bound.
    pub(super) since: Timestamp,
}

/// Everything in a ledger that decides what a pod can get, except for card ids and links.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct LedgerShape {
    pools: Vec<(Family, Option<Pool>)>,
    unreadable: Vec<Family>,
    has_plugins: [bool; VENDORS.len()],
}

/// How far a pod's hand-over has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Not bound yet.
    Booked,
    /// Bound, and its record shows that the plugin has not served it.
    Unserved,
    /// Bound, and the kubelet has not reported on it.
    Unadmitted,
    /// It has its devices, or never will.
    Settled,
}

impl Holder {
    pub(super) fn of(pod: &Pod, vendors: &Vendors) -> Option<Self> {
        if pod.annotations.is_empty() && !pod.spec.requests.names().any(|name| is_extended(name)) {
            return None;
        }
        let mut records = Vec::new();
        vendors.iter().for_each(|vendor| vendor.held(pod, &mut records));
        // Messages name the first family, which must not depend on the order of the vendors.
        records.sort_by(|(a, _), (b, _)| a.chip.cmp(&b.chip));
        let mut unrecorded = vendors.assumed_requests(pod);
        unrecorded.retain(|(family, _)| records.iter().all(|(recorded, _)| recorded != family));

        // Some plugins leave the pod unchanged, and its lock may go early, as when a node is deleted and comes
        // back. Then only the pod's start time shows that the plugin is done.
        let stage = if pod.node.is_none() {
            Stage::Booked
        } else if pod.phase != Phase::Pending {
            Stage::Settled
        } else if vendors.iter().any(|vendor| vendor.is_unserved(pod)) {
            Stage::Unserved
        } else if pod.started.is_none() && (hami::is_allocating(pod) || !unrecorded.is_empty()) {
            Stage::Unadmitted
        } else {
            Stage::Settled
        };
        let since = pod.scheduled.as_ref().and_then(|condition| condition.since).unwrap_or(pod.created);
        let has_cards = !records.is_empty() || !unrecorded.is_empty();
        has_cards.then(|| Self {
            key: pod.key.clone(),
            spec: pod.spec.clone(),
            records,
            unrecorded,
            stage,
            since,
        })
    }

    pub(super) fn families(&self) -> impl Iterator<Item = &Family> {
        self.records.iter().map(|(family, _)| family).chain(self.unrecorded.iter().map(|(family, _)| family))
    }

    /// Whether it is bound, and may still await its devices.
    pub(super) fn is_awaiting(&self) -> bool {
        matches!(self.stage, Stage::Unserved | Stage::Unadmitted)
    }

    pub(super) fn has_record(&self) -> bool {
        !self.records.is_empty()
    }

    fn shares(&self, family: &Family) -> impl Iterator<Item = &(Text, CardShare)> {
        let records = self.records.iter().filter(move |(recorded, _)| recorded == family);
        records.flat_map(|(_, shares)| shares.iter().flatten())
    }

    /// What the pod's record holds of a family, over all cards.
    pub(super) fn total(&self, family: &Family) -> CardShare {
        self.shares(family).map(|&(_, share)| share).sum()
    }
}

impl Ledger {
    /// The family's cards. `None` if the node has no plugin for it, or one that serves whole devices.
    pub(super) fn pool(&self, family: &Family) -> Result<Option<&Pool>, Lack> {
        match self.pools.iter().find(|(registered, _)| registered == family) {
            Some((_, Ok(pool))) if !self.unreadable.contains(family) => Ok(Some(pool)),
            Some(_) => Err(Lack::ReadableRecords),
            // HAMi's plugins advertise their count before they register.
            None if self.plugin_pods[family.vendor] > 0 => Err(Lack::RegistrationYet),
            None => Ok(None),
        }
    }

    pub(super) fn shape(&self) -> LedgerShape {
        let without_id = |card: &Card| Card {
            id: Text::default(),
            links: Vec::new(),
            model: card.model.clone(),
            mode: card.mode.clone(),
            ..*card
        };
        let bare = |pool: &Pool| Pool { cards: pool.cards.iter().map(without_id).collect(), ..*pool };
        let pools = self.pools.iter().map(|(family, pool)| (family.clone(), pool.as_ref().ok().map(bare)));
        let has_plugins = self.plugin_pods.map(|count| count > 0);
        LedgerShape { pools: pools.collect(), unreadable: self.unreadable.clone(), has_plugins }
    }

    /// The card ids in a pod's record.
    pub(super) fn cards_held_by(&self, pod: &Key, family: &Family) -> impl Iterator<Item = &Text> {
        let at = self.holders.binary_search_by(|holder| holder.key.cmp(pod));
        at.into_iter().flat_map(move |at| self.holders[at].shares(family)).map(|(id, _)| id)
    }

    pub(super) fn is_registered(&self, family: &Family) -> bool {
        self.pools.iter().any(|(registered, _)| registered == family)
    }

    /// Reads the node's cards anew. `excluded` has the card numbers in the node's ConfigMap of exclusions.
    pub(super) fn register(&mut self, node: Option<&Node>, vendors: &Vendors, excluded: &[u32]) {
        self.pools = node.iter().flat_map(|node| vendors.iter().flat_map(|it| it.cards(node))).collect();
        for (_, pool) in self.pools.iter_mut().filter(|(family, _)| family.spec().exclusions.is_some()) {
            for card in pool.iter_mut().flat_map(|it| &mut it.cards).filter(|it| excluded.contains(&it.index))
            {
                card.state = CardState::Cordoned;
            }
        }
        self.recount();
    }

    pub(super) fn add(&mut self, holder: Holder) {
        let at = self.holders.partition_point(|other| other.key < holder.key);
        self.holders.insert(at, holder);
        self.recount();
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Holder> {
        let at = self.holders.binary_search_by(|holder| holder.key.cmp(key)).ok()?;
        let holder = self.holders.remove(at);
        self.recount();
        Some(holder)
    }

    fn recount(&mut self) {
        let records = self.holders.iter().flat_map(|holder| &holder.records);
        self.unreadable =
            records.filter(|(_, shares)| shares.is_err()).map(|(family, _)| family.clone()).collect();
        for (family, pool) in &mut self.pools {
            if let Ok(pool) = pool {
                count(&self.holders, family, pool, |_, _, _, _| {});
            }
        }
    }

    /// The pools whose registration can be read, even if some pod's record cannot.
    pub(super) fn readable_pools(&self) -> impl Iterator<Item = (&Family, &Pool)> {
        self.pools.iter().filter_map(|(family, pool)| Some((family, pool.as_ref().ok()?)))
    }

    /// Calls `visit` for each share that is counted on the pool, as [`count`] does.
    pub(super) fn each_holding(
        &self,
        family: &Family,
        pool: &Pool,
        visit: impl FnMut(&Holder, usize, CardShare, bool),
    ) {
        count(&self.holders, family, &mut pool.clone(), visit);
    }

    pub(super) fn problems(&self, node: &Node, vendors: &Vendors, into: &mut Vec<Problem>) {
        let mut report = |kind, text| into.push(Problem { kind, text });
        for (family, pool) in &self.pools {
            let pool = match pool {
                Ok(pool) => pool,
                Err(cause) => {
                    report("unreadable_registration", cause.clone());
                    continue;
                }
            };
            for card in pool.cards.iter().filter(|card| card.used.exceeds(card.total)) {
                report("overbooked_card", format!("pods hold more of {family} card {} than it has", card.id));
            }
            let slots = pool.cards.iter().map(|card| card.total).sum::<CardShare>().slots;
            if let Some((resource, listed)) =
                vendors.count_capacity(family, node).filter(|&(_, listed)| listed != slots)
            {
                let text = format!(
                    "its registration has {slots} slots but it lists {listed} {resource}; is HAMi's plugin still the one that runs?"
                );
                report("registration_mismatch", text);
            }
            for holder in &self.holders {
                let pod = &holder.key;
                for (recorded, shares) in &holder.records {
                    if recorded == family
                        && let Err(cause) = shares
                    {
                        report("unreadable_allocation", cause.clone());
                    }
                }
                for (id, _) in
                    holder.shares(family).filter(|(id, _)| pool.cards.iter().all(|card| card.id != *id))
                {
                    let text = format!("pod {pod} holds {family} card {id}, which is not registered");
                    report("vanished_card", text);
                }
                if holder.unrecorded.iter().any(|(asked, _)| asked == family) {
                    let text =
                        format!("pod {pod} asks for {family} cards but has no record of which it holds");
                    report("unrecorded_pod", text);
                }
            }
        }
    }
}

/// Sets each card's use. `visit` sees each holder's share, with the card's position and whether it is a guess.
fn count(
    holders: &[Holder],
    family: &Family,
    pool: &mut Pool,
    mut visit: impl FnMut(&Holder, usize, CardShare, bool),
) {
    pool.cards.iter_mut().for_each(|card| card.used = CardShare::default());
    let mut book = |pool: &mut Pool, holder, at: usize, share, is_guess| {
        pool.cards[at].used = pool.cards[at].used.plus(share);
        visit(holder, at, share, is_guess);
    };
    for holder in holders {
        for (id, share) in holder.shares(family) {
            if let Some(at) = pool.cards.iter().position(|card| card.id == *id) {
                book(pool, holder, at, *share, false);
            }
        }
    }
    for holder in holders {
        for (_, containers) in holder.unrecorded.iter().filter(|(asked, _)| asked == family) {
            guess(pool, containers).into_iter().for_each(|(at, share)| book(pool, holder, at, share, true));
        }
    }
}

/// Guesses the cards of a pod without a record. It prefers cards with room for the pod, then those in service, then
/// those with the most free memory.
fn guess(pool: &Pool, containers: &[ContainerRequest]) -> Vec<(usize, CardShare)> {
    let mut by_room: Vec<_> = (0..pool.cards.len()).collect();
    let mut free: Vec<_> = pool.cards.iter().map(|card| card.total.minus(card.used)).collect();
    let mut shares = Vec::new();
    for container in containers {
        by_room.sort_by_key(|&at| {
            let card = &pool.cards[at];
            let lacks_room = container.share_of(card).exceeds(free[at]);
            (lacks_room, card.state != CardState::Usable, Reverse(free[at].memory))
        });
        for &at in by_room.iter().take(container.cards) {
            let share = container.share_of(&pool.cards[at]);
            if container.role != Role::Init {
                free[at] = free[at].minus(share);
            }
            shares.push((container.role, at, share));
        }
    }
    peak_by_card(shares)
}

/// The index of the vendor whose device plugin this pod is.
pub(super) fn plugin_of(pod: &Pod) -> Option<usize> {
    let component = pod.labels.get("app.kubernetes.io/component")?;
    VENDORS.iter().position(|spec| spec.plugin_label == Some(component))
}
