//! One node's cards and who holds them.
//!
//! Use is recounted from the holders after every change, so the ledger cannot drift from the annotations.

use berth_engine::{CardShare, CardState, Problem};
use berth_model::{Key, Node, Pod, Text, is_extended};

use super::{
    cards::{Card, Family, Lack, Pool, Slice},
    held::{self, Held},
    holder::Holder,
    pause::Pause,
    recovery::Recovery,
    vendors::{Unrecorded, VENDORS, Vendors, hami::lock::Lock},
};
use crate::words::some_of;

/// Where HAMi's device plugins usually run.
const PLUGIN_NAMESPACES: [&str; 2] = ["kube-system", "hami-system"];

#[derive(Default)]
pub(super) struct Ledger {
    /// The registered families. An error says what could not be read.
    pools: Vec<(Family, Result<Pool, String>)>,
    /// Sorted by key, so that the count does not depend on the order of arrival.
    pub(super) holders: Vec<Holder>,
    /// How many pods of each vendor's device plugin are on the node.
    pub(super) plugin_pods: [u32; VENDORS.len()],
    /// The extended resources that the node lists.
    resources: Vec<Text>,
    /// This and the next two are boxed, since most nodes have none.
    pub(super) lock: Option<Box<Lock>>,
    /// The lock that the node had when we first saw it. A process that died may have sent a Binding under it, or
    /// removed it, and the node watch can show the lock gone before the pod watch shows the pod bound.
    pub(super) inherited_lock: Option<Box<Lock>>,
    pub(super) recovery: Option<Box<Recovery>>,
    pub(super) pause: Pause,
}

/// Everything in a ledger that decides what a pod can get, except for card ids and links.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct LedgerShape {
    pools: Vec<(Family, Option<Pool>)>,
    has_plugins: [bool; VENDORS.len()],
}

impl Ledger {
    /// The family's cards. `None` if the node has no plugin for it, or one that serves whole devices.
    pub(super) fn pool(&self, family: &Family) -> Result<Option<&Pool>, Lack> {
        match self.pools.iter().find(|(registered, _)| registered == family) {
            Some((_, Ok(pool))) => Ok(Some(pool)),
            Some((_, Err(_))) => Err(Lack::ReadableRegistration),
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
            profiles: card.profiles.clone(),
            ..*card
        };
        let bare = |pool: &Pool| Pool { cards: pool.cards.iter().map(without_id).collect(), ..*pool };
        let pools = self.pools.iter().map(|(family, pool)| (family.clone(), pool.as_ref().ok().map(bare)));
        let has_plugins = self.plugin_pods.map(|count| count > 0);
        LedgerShape { pools: pools.collect(), has_plugins }
    }

    /// The card ids in a pod's record.
    pub(super) fn cards_held_by(&self, pod: &Key, family: &Family) -> impl Iterator<Item = &Text> {
        let at = self.holders.binary_search_by(|holder| holder.key.cmp(pod));
        at.into_iter().flat_map(move |at| self.holders[at].shares(family)).map(|(id, _)| id)
    }

    pub(super) fn holder(&self, pod: &Key) -> Option<&Holder> {
        self.holders.binary_search_by(|holder| holder.key.cmp(pod)).ok().map(|at| &self.holders[at])
    }

    /// The node's recovery, unless that is only a precaution.
    pub(super) fn interruption(&self) -> Option<&Recovery> {
        self.recovery.as_deref().filter(|recovery| recovery.record.is_some())
    }

    pub(super) fn is_registered(&self, family: &Family) -> bool {
        self.pools.iter().any(|(registered, _)| registered == family)
    }

    /// Reads the node's cards anew. `excluded` has the card numbers in the node's ConfigMap of exclusions.
    pub(super) fn register(&mut self, node: Option<&Node>, vendors: &Vendors, excluded: &[u32]) {
        let listed = node.iter().flat_map(|node| node.capacity.names().chain(node.allocatable.names()));
        self.resources = listed.filter(|name| is_extended(name)).cloned().collect();
        // Cards are known from annotations or from extended resources, so no vendor is asked about a plain node.
        let node = node.filter(|node| !(node.annotations.is_empty() && self.resources.is_empty()));
        self.pools = node.iter().flat_map(|node| vendors.iter().flat_map(|it| it.cards(node))).collect();
        for (_, pool) in self.pools.iter_mut().filter(|(family, _)| family.spec().exclusions.is_some()) {
            for card in pool.iter_mut().flat_map(|it| &mut it.cards).filter(|it| excluded.contains(&it.index))
            {
                card.state = CardState::Cordoned;
            }
        }
        self.recount();
    }

    pub(super) fn mark_busy(&mut self, is_busy: impl Fn(&str) -> bool) {
        let cards = self.pools.iter_mut().flat_map(|(_, pool)| pool).flat_map(|pool| &mut pool.cards);
        cards.for_each(|card| card.is_busy = is_busy(&card.id));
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
        for (family, pool) in &mut self.pools {
            if let Ok(pool) = pool {
                count(&self.holders, &self.resources, family, pool, |_, _, _, _| {});
            }
        }
    }

    /// The pools whose registration can be read.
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
        count(&self.holders, &self.resources, family, &mut pool.clone(), visit);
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
            if pool.is_plain() {
                continue;
            }
            let unknown = some_of(pool.cards.iter().filter(|card| card.has_unknown_use).map(|card| &card.id));
            if !unknown.is_empty() {
                let pods = count(&self.holders, &self.resources, family, &mut pool.clone(), |_, _, _, _| {});
                let pods = some_of(pods.into_iter().map(|holder| &holder.key));
                let text = format!(
                    "{family} card {unknown} takes no pod, since the record of pod {pods} is missing or does not agree with the card or its other pods"
                );
                report("unknown_card_use", text);
            }
            let uncut = some_of(pool.cards.iter().filter(|it| it.state == CardState::Mig).map(|it| &it.id));
            if !uncut.is_empty() {
                let text = format!(
                    "{family} card {uncut} is in MIG mode, and knownMigGeometries has no entry for its model"
                );
                report("unknown_geometry", text);
            }
            for card in pool.cards.iter().filter(|card| card.used.exceeds(card.total)) {
                report("overbooked_card", format!("pods hold more of {family} card {} than it has", card.id));
            }
            let slots = pool.cards.iter().map(|card| card.total).sum::<CardShare>().slots;
            if family.spec().lists_slots
                && !pool.has_mig()
                && let Some((resource, listed)) = vendors.count_capacity(family, node)
                && listed != slots
            {
                let text = format!(
                    "its registration has {slots} slots but it lists {listed} {resource}; is HAMi's plugin still the one that runs?"
                );
                report("registration_mismatch", text);
            }
            for Holder { key: pod, held, problems, .. } in &self.holders {
                let held = held.iter().find(|held| held.family == *family);
                if let Some(held) = held.filter(|held| !is_served(held, &self.resources)) {
                    let counts = some_of(&held.counts);
                    let text =
                        format!("pod {pod} holds no {family} card, since the node does not list {counts}");
                    report("unrequested_card", text);
                    continue;
                }
                for (_, Problem { kind, text }) in problems.iter().filter(|(of, _)| of == family) {
                    report(kind, text.clone());
                }
                let ids = held.into_iter().flat_map(Held::recorded).map(|(id, _)| id);
                let vanished = some_of(ids.filter(|&id| pool.cards.iter().all(|card| card.id != *id)));
                if !vanished.is_empty() {
                    let text = format!("pod {pod} holds {family} card {vanished}, which is not registered");
                    report("vanished_card", text);
                }
            }
        }
    }
}

/// Whether the kubelet can have called a plugin for it. It skips the resources that the node does not list. A node
/// that lists none has lost them, and so tells nothing.
fn is_served(held: &Held, listed: &[Text]) -> bool {
    held.counts.is_empty() || listed.is_empty() || held.counts.iter().any(|count| listed.contains(count))
}

/// Sets each card's use, and returns the holders that leave some card's use unknown. `visit` sees each holder's
/// share, with the card's position and whether it is a guess.
fn count<'a>(
    holders: &'a [Holder],
    listed: &[Text],
    family: &Family,
    pool: &mut Pool,
    mut visit: impl FnMut(&Holder, usize, CardShare, bool),
) -> Vec<&'a Holder> {
    for card in &mut pool.cards {
        card.set_usage(Slice::default());
        (card.has_mutex_pod, card.has_unknown_use) = (false, false);
    }
    let spec = family.spec();
    let mut book = |card: &mut Card, holder: &Holder, at: usize, slice: Slice, is_guess| {
        let share = card.charge(slice.share);
        card.set_usage(card.usage().plus(Slice { share, ..slice }));
        card.has_mutex_pod |= holder.is_mutex && spec.hami_section.is_some();
        visit(holder, at, share, is_guess);
    };
    // Guesses come last, since they depend on the cards' use.
    let (mut guesses, mut doubted, mut is_confirmed) = (Vec::new(), Vec::new(), !pool.is_unconfirmed);
    for holder in holders {
        let is_unreadable = |(of, it): &(Family, Problem)| of == family && it.kind == held::UNREADABLE;
        let mut may_hold_any = pool.needs_every_record && holder.problems.iter().any(is_unreadable);
        let mut is_doubted = false;
        for held in holder.held.iter().filter(|held| held.family == *family && is_served(held, listed)) {
            guesses.extend(held.is_guess().then_some((holder, held)));
            may_hold_any |= held.is_guess();
            is_confirmed |= !held.is_guess() && !holder.is_unconfirmed;
            for (id, slice) in held.recorded() {
                let Some(at) = pool.cards.iter().position(|card| card.id == *id) else {
                    may_hold_any |= pool.needs_every_record;
                    continue;
                };
                let card = &mut pool.cards[at];
                if card.is_mig && !card.profiles.is_empty() && !card.can_locate(*slice) {
                    (card.has_unknown_use, is_doubted) = (true, true);
                }
                book(card, holder, at, *slice, false);
            }
        }
        if may_hold_any {
            // No guess is safe on a MIG card: a wrong one has the plugin destroy a running instance.
            for card in
                pool.cards.iter_mut().filter(|it| it.is_mig || spec.unrecorded != Unrecorded::IsGuessed)
            {
                (card.has_unknown_use, is_doubted) = (true, true);
            }
        }
        doubted.extend(is_doubted.then_some(holder));
    }
    // A guess keeps to the cards that its record names, so the others must see it there.
    guesses.sort_by_key(|(_, held)| held.names_no_card());
    for (holder, held) in guesses {
        for (at, share) in held.guess(pool) {
            book(&mut pool.cards[at], holder, at, share, true);
        }
    }
    pool.takes_plain_counts =
        spec.unrecorded == Unrecorded::MakesCountsPlain && !(is_confirmed && doubted.is_empty());
    doubted
}

/// The index of the vendor whose device plugin this pod is. Any tenant can set the label, so it counts only in the
/// usual namespaces and in that of the device configuration, which the plugin mounts.
pub(super) fn plugin_of(pod: &Pod, config_map: Option<&Key>) -> Option<usize> {
    let (component, namespace) = (pod.labels.get("app.kubernetes.io/component")?, &pod.key.namespace);
    let is_trusted = PLUGIN_NAMESPACES.contains(&namespace.as_str())
        || config_map.is_some_and(|it| it.namespace == *namespace);
    VENDORS.iter().position(|spec| is_trusted && spec.plugin_label == Some(component))
}
