//! The devices as cards for `top` and the metrics, their problems for `doctor`, and remarks for `explain`.
//!
//! Drivers name their attributes freely. A card's model, memory and cores are read by the names that most use.

use std::{collections::BTreeMap, rc::Rc};

use berth_engine::{
    CardReport, CardShare, Cluster, CycleContext, Describe, Holding, NodeId, Problem, Reconcile,
    ReconcileResult,
};
use berth_model::{Amount, Key, Pod, Text, tree};
use jiff::{SignedDuration, Timestamp};

use super::{
    allocator,
    budget::Budget,
    cel::Attribute,
    claims::{key_of, named_by},
    extended,
    objects::{Allocation, Device, ExactRequest, Reach},
    plugin::DynamicResources,
    pool::{Card, Layout, Member, Pool, Share, Stage, WHOLE},
};
use crate::words::some_of;

/// A claim's change does not reconcile a node, so a problem is looked at again after this long.
const REVISIT_AFTER: SignedDuration = SignedDuration::from_secs(15);

/// Billionths in one, and in one MiB.
const ONE: u128 = 1_000_000_000;
const MIB: u128 = ONE << 20;

impl Reconcile for DynamicResources {
    fn reconcile(&self, _: &Cluster, node: NodeId, now: Timestamp, result: &mut ReconcileResult) {
        // A pool that several nodes reach is reported on the first.
        for pool in self.inventory.pools_on(node).filter(|pool| pool.nodes.iter().next() == Some(node)) {
            let unusable = pool.fault.as_ref().map(|fault| Problem {
                kind: "unusable_pool",
                text: format!("the pool {} {fault}, so none of its devices is allocated", pool.name),
            });
            for problem in unusable.into_iter().chain(collision(pool)) {
                result.problems.push(problem);
                result.revisit_at(now + REVISIT_AFTER);
            }
        }
    }
}

/// The first card of the pool that is in more claims than it can serve.
fn collision(pool: &Pool) -> Option<Problem> {
    let Pool { layout, usage_with_leaving, .. } = pool;
    (0..layout.members.len()).find(|&at| usage_with_leaving.is_overbooked(layout, at))?;
    let written = || pool.taken().filter(|(holding, _)| holding.stage != Stage::Planned);
    let card_of = |result| layout.find(result).map(|(member, _)| layout.members[member].card);
    let card = written().filter(|(_, it)| pool.collides(it)).filter_map(|(_, it)| card_of(it)).min()?;
    let claims =
        some_of(written().filter(|(_, it)| card_of(it) == Some(card)).map(|(holding, _)| &holding.claim));
    let text =
        format!("the device {}/{} cannot serve all its claims: {claims}", pool.name, layout.cards[card].name);
    Some(Problem { kind: "overallocated_device", text })
}

impl Describe for DynamicResources {
    fn remark(&self, cycle: &CycleContext, node: NodeId, remarks: &mut Vec<String>) {
        let chosen = self.device_needs(cycle).and_then(|needs| self.choose(cycle, &needs, node));
        for (name, json) in chosen.into_iter().flatten() {
            let allocation: Allocation = tree::read(&json).unwrap_or_default();
            if !allocation.results().is_empty() {
                remarks.push(format!("claim {name} would get {}", some_of(allocation.results())));
            }
        }
    }

    fn cards(&self, node: Option<NodeId>, cards: &mut Vec<CardReport>) {
        let add = |pool| self.add_cards(pool, cards);
        match node {
            Some(node) => self.inventory.pools_on(node).filter(|it| it.is_local()).for_each(add),
            None => self.inventory.remote_pools().for_each(add),
        }
    }

    /// Counts each request's first choice, on one card of the model.
    fn demand(&self, pod: &Pod, _: usize, models: &[&CardReport], shares: &mut [Option<CardShare>]) {
        let entries = named_by(pod).filter_map(|name| self.claims.get(&key_of(pod, name)));
        // A claim that a booked pod has planned takes no further device.
        let claims = entries.filter(|entry| entry.plan().is_none()).filter_map(|entry| entry.claim.as_ref());
        let specs = claims.filter(|it| it.allocation.is_none()).filter_map(|it| it.spec.as_ref().ok());
        let mut requests: Vec<_> =
            specs.flat_map(|it| &it.requests).filter_map(|it| it.0.first().cloned()).collect();
        if extended::recorded(pod).is_none() {
            requests.extend(extended::served(pod, &self.catalog).into_iter().map(|(resource, class)| {
                let count = pod.spec.requests.amount(resource).try_into().ok();
                Rc::new(ExactRequest { class: class.clone(), count, ..ExactRequest::default() })
            }));
        }
        requests.retain(|request| !request.admin_access);
        if requests.is_empty() {
            return;
        }
        let budget = Budget::default();
        for (model, total) in models.iter().zip(shares) {
            let Some((layout, card)) = self.example_of(model) else { continue };
            let sizes = requests.iter().filter_map(|request| {
                let class = self.catalog.classes.get(&request.class)?;
                let selectors = || class.selectors.iter().chain(&request.selectors);
                let passes = |&&at: &&usize| {
                    let verdict =
                        |text| self.catalog.selectors.get(text).matches(&layout.members[at], &budget);
                    selectors().all(|text| matches!(verdict(text), Ok(true)))
                };
                let size = |&at: &usize| {
                    let share = allocator::share_of(&layout.members[at].device, request).ok()?;
                    Some(share_of(layout, at, &share))
                };
                let sizes = card.members.iter().filter(passes).filter_map(size);
                let smallest = sizes.min_by(|&a, &b| model.in_cards(a).total_cmp(&model.in_cards(b)))?;
                Some(smallest.times(request.count.unwrap_or(1).try_into().unwrap_or(Amount::MAX)))
            });
            *total = sizes.reduce(CardShare::plus).or(*total);
        }
    }
}

impl DynamicResources {
    fn add_cards(&self, pool: &Pool, into: &mut Vec<CardReport>) {
        let Pool { name, layout, usage, .. } = pool;
        let mut holders = BTreeMap::<usize, Vec<Holding>>::new();
        for (holding, result) in pool.taken().filter(|(holding, _)| holding.stage != Stage::Leaving) {
            let Some((at, share)) = layout.find(result) else { continue };
            let Member { card, device, .. } = &layout.members[at];
            let profile =
                (layout.size(at) < WHOLE).then(|| text(device, &["profile"]).unwrap_or(device.name.clone()));
            let mut share = share_of(layout, at, &share);
            for pod in self.pods_of(&holding.claim) {
                let (claim, share) = (Some(holding.claim.name.clone()), std::mem::take(&mut share));
                let holder = Holding { pod, claim, profile: profile.clone(), share, is_guess: false };
                holders.entry(*card).or_default().push(holder);
            }
        }
        let (taints, budget) = (self.catalog.taints_in(name), Budget::default());
        let is_nodes_own = matches!(&pool.reaches[..], [Reach::Node(node)] if *node == name.pool);
        let prefix = if is_nodes_own { String::new() } else { format!("{}/", name.pool) };
        for (index, card) in layout.cards.iter().enumerate() {
            let Some(whole) = whole(layout, card) else { continue };
            let mut holders = holders.remove(&index).unwrap_or_default();
            holders.sort_by(|a, b| (&a.pod, &a.claim).cmp(&(&b.pod, &b.claim)));
            let is_tainted =
                |&at: &usize| taints.untolerated(&layout.members[at], |_| false, &budget).is_some();
            let (mut total, booked) =
                (total_of(layout, card), holders.iter().map(|holder| holder.share).sum());
            // Partitions may have more memory together than the largest, if no counter says how much there is.
            if !card.members.iter().any(|&at| usage.is_overbooked(layout, at)) {
                total = total.max(booked);
            }
            let free = card.members.iter().filter(|&&at| !is_tainted(&at) && usage.fits(layout, at, &None));
            let largest_slice = (card.members.len() > 1 && total.memory > 0)
                .then(|| free.map(|&at| share_of(layout, at, &None).memory).max().unwrap_or(0));
            into.push(CardReport {
                family: name.driver.clone(),
                id: format!("{prefix}{}", card.name).into(),
                uuid: text(&whole.device, &["parentUUID", "uuid"]),
                index: index.try_into().unwrap_or(u32::MAX),
                model: model_of(&whole.device),
                in_mib: true,
                total,
                booked,
                holders,
                largest_slice,
                blocked_by: (pool.fault.as_ref().map(|_| "unusable-pool")).or(card
                    .members
                    .iter()
                    .all(is_tainted)
                    .then_some("device-taint")),
                ..CardReport::default()
            });
        }
    }

    /// The pods that use or have reserved a claim, by name. If there are none, a key with only the namespace.
    pub(super) fn pods_of(&self, claim: &Key) -> Vec<Key> {
        let entry = self.claims.get(claim);
        let users = entry.iter().flat_map(|entry| &entry.users).map(|user| &user.name);
        let consumers = self.claims.claim(claim).into_iter().flat_map(|it| &it.consumers).map(|it| &it.name);
        let mut names: Vec<_> = users.chain(consumers).cloned().collect();
        names.sort();
        names.dedup();
        names.resize(names.len().max(1), Text::default());
        names.into_iter().map(|name| Key::new(claim.namespace.clone(), name)).collect()
    }

    fn example_of(&self, CardReport { family, model, .. }: &CardReport) -> Option<(&Layout, &Card)> {
        let find = || {
            self.inventory.pools().filter(|pool| pool.name.driver == *family).find_map(
                |Pool { name, layout, .. }| {
                    let is_of_model =
                        |card| whole(layout, card).is_some_and(|it| model_of(&it.device) == *model);
                    Some((name.clone(), layout.cards.iter().position(is_of_model)?))
                },
            )
        };
        let mut examples = self.examples.borrow_mut();
        let (pool, card) = examples.entry((family.clone(), model.clone())).or_insert_with(find).as_ref()?;
        let layout = &self.inventory.pool(pool)?.layout;
        Some((layout, layout.cards.get(*card)?))
    }
}

/// The card's largest device, which is the card itself if the driver offers that.
fn whole<'a>(layout: &'a Layout, card: &Card) -> Option<&'a Member> {
    card.members.iter().rev().max_by_key(|&&at| layout.size(at)).map(|&at| &layout.members[at])
}

fn model_of(device: &Device) -> Text {
    text(device, &["productName", "model"]).unwrap_or_default()
}

fn is_named(qualified: &str, name: &str) -> bool {
    qualified.rsplit('/').next() == Some(name)
}

/// The first of these attributes that the device has as a string, in any domain.
fn text(device: &Device, names: &[&str]) -> Option<Text> {
    names.iter().find_map(|name| {
        match device.properties.attributes.iter().find(|(it, _)| is_named(it, name))? {
            (_, Attribute::String(text)) => Some(text.clone()),
            _ => None,
        }
    })
}

fn in_units(billionths: u128, unit: u128) -> Amount {
    (billionths / unit).try_into().unwrap_or(Amount::MAX)
}

fn total_of(layout: &Layout, card: &Card) -> CardShare {
    let largest =
        card.members.iter().map(|&at| share_of(layout, at, &None)).fold(CardShare::default(), CardShare::max);
    let counter = card.counters.iter().find(|(name, _)| is_named(name, "memory"));
    let memory = counter.map_or(largest.memory, |(_, &limit)| in_units(layout.limits[limit], MIB));
    let is_divided =
        card.members.len() > 1 || card.members.iter().any(|&at| layout.members[at].device.is_shared());
    let slots = match (is_divided, memory > 0 || largest.cores > 0) {
        (true, true) => CardShare::UNLIMITED,
        (true, false) => WHOLE.into(),
        (false, _) => 1,
    };
    CardShare { slots, memory, cores: largest.cores }
}

/// What a result takes of its card. Of a divided card that has no memory or cores, a slot is a thousandth.
fn share_of(layout: &Layout, at: usize, share: &Share) -> CardShare {
    let Member { device, card, consumes, .. } = &layout.members[at];
    let (card, taken) = (&layout.cards[*card], |at: usize| match share {
        Some(amounts) => amounts[at],
        None => device.capacity[at].1.value.nanos(),
    });
    let amount = |name| device.capacity.iter().position(|(it, _)| is_named(it, name)).map_or(0, taken);
    let counter = card.counters.iter().find(|(name, _)| is_named(name, "memory"));
    let consumed = counter.and_then(|(_, limit)| consumes.iter().find(|(it, _)| it == limit));
    let memory = consumed.filter(|_| share.is_none()).map_or(amount("memory"), |&(_, amount)| amount);
    let cores = if device.is_shared() { in_units(amount("cores"), ONE) } else { 0 };
    let is_measured = counter.is_some()
        || device
            .capacity
            .iter()
            .any(|(it, _)| is_named(it, "memory") || (device.is_shared() && is_named(it, "cores")));
    let slots = if is_measured || (card.members.len() == 1 && !device.is_shared()) {
        1
    } else {
        let part =
            |at: usize| (taken(at) * u128::from(WHOLE)).checked_div(device.capacity[at].1.value.nanos());
        let part = (0..device.capacity.len()).filter_map(part).max().unwrap_or(WHOLE.into());
        in_units(part * u128::from(layout.size(at)), WHOLE.into())
    };
    CardShare { slots, memory: in_units(memory, MIB), cores }
}
