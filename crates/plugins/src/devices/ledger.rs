//! One node's cards and who holds them.
//!
//! Use is recounted from the holders after every change, so the ledger cannot drift from the annotations.

use std::{cmp::Reverse, sync::Arc};

use berth_engine::Problem;
use berth_model::{Key, Node, Phase, Pod, PodSpec, Role, Text, is_extended};
use jiff::Timestamp;

use super::{
    cards::{Card, CardState, Family, Pool, Share, demand::Ask, peak_by_card, shortfall::Lack},
    gpushare,
    hami::{self, list, lock::Lock},
    pause::Pause,
    vendors::Vendors,
};

#[derive(Default)]
pub(super) struct Ledger {
    /// The error says what could not be read.
    pools: Vec<(Family, Result<Pool, String>)>,
    /// Sorted by key, so that the count does not depend on the order of arrival.
    pub(super) holders: Vec<Holder>,
    /// HAMi's plugin pods on the node: NVIDIA's, and Ascend's.
    pub(super) plugin_pods: [u32; 2],
    /// Families in which some pod's record cannot be read.
    closed: Vec<Family>,
    pub(super) lock: Option<Lock>,
    /// The lock that the node had when we first saw it. A process that died may have sent a Binding under it, or
    /// its removal, and the watch of nodes can show the lock gone before that of pods shows the pod bound.
    pub(super) inherited_lock: Option<Lock>,
    pub(super) pause: Pause,
}

/// A pod that asks for an extended resource or has a record of devices.
pub(super) struct Holder {
    pub(super) key: Key,
    pub(super) spec: Arc<PodSpec>,
    records: Vec<(Family, Result<Charges, String>)>,
    /// Families that it asks for without having a record.
    unrecorded: Vec<(Family, Vec<Ask>)>,
    pub(super) stage: Stage,
    /// When it was bound.
    pub(super) since: Timestamp,
}

/// All that decides what a ledger can give a pod, but for the cards' ids and links.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Outline {
    pools: Vec<(Family, Option<Pool>)>,
    closed: Vec<Family>,
    has_plugins: [bool; 2],
}

/// What a pod holds of each card, by the card's id.
type Charges = Vec<(Text, Share)>;

/// How far a pod has come towards having its devices.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Booked,
    /// Bound, and its record shows that the plugin has not served it.
    Unserved,
    /// Bound, and the kubelet has not reported on it.
    Unadmitted,
    Settled,
}

impl Holder {
    pub(super) fn of(pod: &Pod, vendors: &Vendors) -> Option<Self> {
        if pod.annotations.is_empty() && !pod.spec.requests.names().any(|name| is_extended(name)) {
            return None;
        }
        let lists = pod.annotations.iter().filter(|(_, list)| !list.is_empty()).filter_map(|(key, list)| {
            let family = list::family_of(key)?;
            let charges = list::decode(list).map(|segments| list::charges(segments, &pod.spec.containers));
            Some((
                family,
                charges.map_err(|cause| format!("{key} of pod {} cannot be read: {cause}", pod.key)),
            ))
        });
        let mut records: Vec<_> =
            lists.filter(|(_, charges)| !charges.as_ref().is_ok_and(Vec::is_empty)).collect();
        records.extend(gpushare::record(pod).map(|charge| (Family::GpuShare, Ok(vec![charge]))));
        let mut unrecorded = vendors.asks_of(pod);
        unrecorded.retain(|(family, _)| records.iter().all(|(recorded, _)| recorded != family));

        let is_allocating = pod.annotations.get(hami::PHASE) == Some(hami::ALLOCATING);
        // Ascend's plugins may leave the pod as it is, and its lock may have gone early, as with a node that was
        // deleted and came back. Then only the kubelet tells that they are done.
        let to_allocate = || pod.annotations.get(&list::to_allocate_key(&Family::Nvidia)).map(list::decode);
        let has_devices_left =
            || to_allocate().is_some_and(|list| list.is_ok_and(|list| list.iter().any(|it| !it.is_empty())));
        let stage = if pod.node.is_none() {
            Stage::Booked
        } else if pod.phase != Phase::Pending {
            Stage::Settled
        } else if gpushare::is_unassigned(pod) || (is_allocating && has_devices_left()) {
            Stage::Unserved
        } else if pod.started.is_none() && (is_allocating || !unrecorded.is_empty()) {
            Stage::Unadmitted
        } else {
            Stage::Settled
        };
        let since = pod.scheduled.as_ref().and_then(|condition| condition.since).unwrap_or(pod.created);
        (!records.is_empty() || !unrecorded.is_empty()).then(|| Self {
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

    pub(super) fn has_record(&self) -> bool {
        !self.records.is_empty()
    }

    fn charges(&self, family: &Family) -> impl Iterator<Item = &(Text, Share)> {
        self.records
            .iter()
            .filter(move |(recorded, _)| recorded == family)
            .flat_map(|(_, charges)| charges.iter().flatten())
    }

    /// What counts against the namespace's quota.
    pub(super) fn nvidia_total(&self) -> Share {
        self.charges(&Family::Nvidia).map(|&(_, share)| share).sum()
    }
}

const PLUGIN_LABEL: &str = "app.kubernetes.io/component";
const PLUGIN_NAMES: [&str; 2] = ["hami-device-plugin", "hami-ascend-device-plugin"];

impl Ledger {
    /// `None` on a node whose plugin, if it has one, serves whole devices.
    pub(super) fn pool(&self, family: &Family) -> Result<Option<&Pool>, Lack> {
        match self.pools.iter().find(|(registered, _)| registered == family) {
            Some((_, Ok(pool))) if !self.closed.contains(family) => Ok(Some(pool)),
            Some(_) => Err(Lack::ReadableRecords),
            // HAMi's plugins advertise their count before they register.
            None if *family != Family::GpuShare
                && self.plugin_pods[usize::from(*family != Family::Nvidia)] > 0 =>
            {
                Err(Lack::RegistrationYet)
            }
            None => Ok(None),
        }
    }

    pub(super) fn outline(&self) -> Outline {
        let nameless = |card: &Card| Card {
            id: Text::default(),
            links: Vec::new(),
            model: card.model.clone(),
            mode: card.mode.clone(),
            ..*card
        };
        let bare = |pool: &Pool| Pool { cards: pool.cards.iter().map(nameless).collect(), ..*pool };
        Outline {
            pools: self
                .pools
                .iter()
                .map(|(family, pool)| (family.clone(), pool.as_ref().ok().map(bare)))
                .collect(),
            closed: self.closed.clone(),
            has_plugins: self.plugin_pods.map(|count| count > 0),
        }
    }

    /// The ids in a pod's record.
    pub(super) fn cards_held_by(&self, pod: &Key, family: &Family) -> impl Iterator<Item = &Text> {
        let at = self.holders.binary_search_by(|holder| holder.key.cmp(pod));
        at.into_iter().flat_map(move |at| self.holders[at].charges(family)).map(|(id, _)| id)
    }

    pub(super) fn is_registered(&self, family: &Family) -> bool {
        self.pools.iter().any(|(registered, _)| registered == family)
    }

    pub(super) fn register(&mut self, node: Option<&Node>, excluded: &[u32]) {
        self.pools = node.into_iter().flat_map(|node| hami::registration::read(&node.annotations)).collect();
        self.pools.extend(
            node.and_then(|node| gpushare::pool(node, excluded)).map(|pool| (Family::GpuShare, pool)),
        );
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
        self.closed =
            records.filter(|(_, charges)| charges.is_err()).map(|(family, _)| family.clone()).collect();
        for (family, pool) in &mut self.pools {
            if let Ok(pool) = pool {
                count(&self.holders, family, pool, |_, _, _, _| {});
            }
        }
    }

    /// Closed ones too.
    pub(super) fn readable_pools(&self) -> impl Iterator<Item = (&Family, &Pool)> {
        self.pools.iter().filter_map(|(family, pool)| Some((family, pool.as_ref().ok()?)))
    }

    /// Repeats the count of a pool's use, for whoever wants to see its terms.
    pub(super) fn each_holding(
        &self,
        family: &Family,
        pool: &Pool,
        visit: impl FnMut(&Holder, usize, Share, bool),
    ) {
        let bare = |card: &Card| Card {
            id: card.id.clone(),
            total: card.total,
            state: card.state,
            ..Card::default()
        };
        let mut scratch = Pool { cards: pool.cards.iter().map(bare).collect(), ..Pool::default() };
        count(&self.holders, family, &mut scratch, visit);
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
            let slots = pool.cards.iter().map(|card| card.total).sum::<Share>().slots;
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
                for (_, charges) in holder.records.iter().filter(|(recorded, _)| recorded == family) {
                    charges
                        .as_ref()
                        .err()
                        .into_iter()
                        .for_each(|cause| report("unreadable_allocation", cause.clone()));
                }
                for (id, _) in
                    holder.charges(family).filter(|(id, _)| pool.cards.iter().all(|card| card.id != *id))
                {
                    report(
                        "vanished_card",
                        format!("pod {pod} holds {family} card {id}, which is not registered"),
                    );
                }
                if holder.unrecorded.iter().any(|(asked, _)| asked == family) {
                    report(
                        "unrecorded_pod",
                        format!("pod {pod} asks for {family} cards but has no record of which it holds"),
                    );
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
    mut visit: impl FnMut(&Holder, usize, Share, bool),
) {
    pool.cards.iter_mut().for_each(|card| card.used = Share::default());
    let mut charge = |pool: &mut Pool, holder, at: usize, share, is_guess| {
        pool.cards[at].used = pool.cards[at].used.plus(share);
        visit(holder, at, share, is_guess);
    };
    for holder in holders {
        for (id, share) in holder.charges(family) {
            if let Some(at) = pool.cards.iter().position(|card| card.id == *id) {
                charge(pool, holder, at, *share, false);
            }
        }
    }
    for holder in holders {
        for (_, asks) in holder.unrecorded.iter().filter(|(asked, _)| asked == family) {
            guess(pool, asks).into_iter().for_each(|(at, share)| charge(pool, holder, at, share, true));
        }
    }
}

/// Which cards a pod without a record holds is unknown, so it is counted on those that have room for it:
/// first those that other pods could get, and of these the roomiest.
fn guess(pool: &Pool, asks: &[Ask]) -> Vec<(usize, Share)> {
    let mut by_room: Vec<_> = (0..pool.cards.len()).collect();
    let mut free: Vec<_> = pool.cards.iter().map(|card| card.total.minus(card.used)).collect();
    let mut shares = Vec::new();
    for ask in asks {
        by_room.sort_by_key(|&at| {
            let card = &pool.cards[at];
            (ask.share_of(card).exceeds(free[at]), card.state != CardState::Usable, Reverse(free[at].memory))
        });
        for &at in by_room.iter().take(ask.cards) {
            let share = ask.share_of(&pool.cards[at]);
            if ask.role != Role::Init {
                free[at] = free[at].minus(share);
            }
            shares.push((ask.role, at, share));
        }
    }
    peak_by_card(shares)
}

/// Which of HAMi's plugins a pod is, as a position in [`Ledger::plugin_pods`].
pub(super) fn plugin_of(pod: &Pod) -> Option<usize> {
    let component = pod.labels.get(PLUGIN_LABEL)?;
    PLUGIN_NAMES.iter().position(|name| *name == component)
}
