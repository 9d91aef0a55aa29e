//! A pool of devices, and what claims hold of it.

use std::{collections::BTreeMap, rc::Rc};

use berth_engine::NodeSet;
use berth_model::{Key, Text};
use rustc_hash::FxHashMap;

use super::objects::{Allocation, Device, DeviceResult, PoolName, Reach, Slice};
use crate::index::Delta;

/// What [`Layout::room`] gives for a card that nobody holds.
pub(super) const WHOLE: u32 = 1000;

#[derive(Default)]
pub(super) struct Pool {
    pub(super) name: PoolName,
    pub(super) slices: BTreeMap<Text, Slice>,
    /// The last one that was complete and valid.
    pub(super) layout: Layout,
    /// Why nothing can be allocated from the pool now. It completes the sentence "The pool ...".
    pub(super) fault: Option<String>,
    pub(super) reaches: Vec<Reach>,
    pub(super) nodes: NodeSet,
    pub(super) holdings: Vec<Holding>,
    /// Of the holdings that are not leaving.
    pub(super) usage: Usage,
    pub(super) usage_with_leaving: Usage,
}

#[derive(Clone)]
pub(super) struct Holding {
    pub(super) claim: Key,
    pub(super) allocation: Rc<Allocation>,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Chosen for a pod, and not yet seen on the server.
    Planned,
    Written,
    /// Written, and all its pods are gone. Another pod may book the devices, and waits until they are freed.
    Leaving,
}

impl PartialEq for Holding {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.allocation, &other.allocation) && self.stage == other.stage
    }
}

/// A pool's devices. Counters and the capacities of shared devices are alike in that each is a limit on a sum.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) members: Vec<Member>,
    pub(super) cards: Vec<Card>,
    /// In billionths.
    pub(super) limits: Vec<u128>,
    by_name: FxHashMap<Text, usize>,
}

pub(super) struct Member {
    pub(super) device: Rc<Device>,
    /// Differs from that of every other device, and from this one's in an earlier layout.
    pub(super) id: u64,
    pub(super) card: usize,
    /// Each counter that it consumes, as an index of `limits` and an amount.
    pub(super) consumes: Vec<(usize, u128)>,
    /// Where a shared device's capacities start in `limits`.
    first_capacity: usize,
}

/// One piece of hardware: a counter set, whose devices are its partitions, or a device that consumes no counter.
#[derive(Default)]
pub(super) struct Card {
    pub(super) name: Text,
    /// Each with its index in `limits`.
    pub(super) counters: BTreeMap<Text, usize>,
    pub(super) members: Vec<usize>,
}

/// An amount of each of a shared device's capacities, in billionths. `None` takes the whole device.
pub(super) type Share = Option<Vec<u128>>;

/// What is taken of a [`Layout`].
#[derive(Clone, Default)]
pub(super) struct Usage {
    /// By member: how many results take it whole, and how many a share.
    holders: Vec<[u32; 2]>,
    /// By card: how many results take a part of it.
    on_card: Vec<u32>,
    sums: Vec<u128>,
}

impl Pool {
    /// Whether only one node reaches it.
    pub(super) fn is_local(&self) -> bool {
        matches!(self.reaches[..], [Reach::Node(_)])
    }

    pub(super) fn update(&mut self, holding: &Holding, delta: Delta) {
        self.count(holding, delta);
        match delta {
            Delta::Add => self.holdings.push(holding.clone()),
            Delta::Remove => {
                if let Some(at) = self.holdings.iter().rposition(|other| other == holding) {
                    self.holdings.swap_remove(at);
                }
            }
        }
    }

    fn count(&mut self, holding: &Holding, delta: Delta) {
        for result in holding.allocation.taken_in(&self.name) {
            let Some((member, share)) = self.layout.find(result) else { continue };
            self.usage_with_leaving.update(&self.layout, member, &share, delta);
            if holding.stage != Stage::Leaving {
                self.usage.update(&self.layout, member, &share, delta);
            }
        }
    }

    /// The results that take a part of the pool, each with its holding.
    pub(super) fn taken(&self) -> impl Iterator<Item = (&Holding, &DeviceResult)> {
        self.holdings.iter().flat_map(|it| it.allocation.taken_in(&self.name).map(move |result| (it, result)))
    }

    /// Whether the claims on the server hold more of a result's device than it has. Plans do not count: they give way.
    pub(super) fn collides(&self, result: &DeviceResult) -> bool {
        let written = || self.taken().filter(|(it, _)| it.stage != Stage::Planned).map(|(_, result)| result);
        let Some((member, _)) = self.layout.find(result) else {
            // A driver that restarts withdraws its slices for a while.
            let same = || written().filter(|other| other.device == result.device);
            return same().count() > 1 && same().any(|other| other.share_id.is_none());
        };
        self.usage_with_leaving.is_overbooked(&self.layout, member) && {
            let mut usage = Usage::new(&self.layout);
            for (member, share) in written().filter_map(|result| self.layout.find(result)) {
                usage.update(&self.layout, member, &share, Delta::Add);
            }
            usage.is_overbooked(&self.layout, member)
        }
    }

    /// Call it after a slice has changed. Only the slices of the newest generation count, and only once all exist.
    pub(super) fn rebuild(&mut self, last_id: &mut u64) {
        let newest = self.slices.values().map(|slice| slice.generation).max();
        let current: Vec<_> = self.slices.values().filter(|slice| Some(slice.generation) == newest).collect();
        self.reaches = current.iter().flat_map(|slice| &slice.reaches).cloned().collect();
        self.reaches.dedup();
        let layout = match current.first().map_or(0, |slice| slice.count) {
            count if count == 0 || count == current.len() => Layout::new(&current, last_id),
            count => Err(format!("has {} ResourceSlice(s), and its driver announces {count}", current.len())),
        };
        self.fault = layout.as_ref().err().cloned();
        if let Ok(layout) = layout {
            (self.usage, self.usage_with_leaving) = (Usage::new(&layout), Usage::new(&layout));
            self.layout = layout;
            self.holdings.clone().iter().for_each(|holding| self.count(holding, Delta::Add));
        }
    }
}

impl Layout {
    fn new(slices: &[&Slice], last_id: &mut u64) -> Result<Self, String> {
        let mut layout = Self::default();
        // For each name of a counter set: the slices that define it, and its card there.
        let mut sets = FxHashMap::<&Text, Vec<(usize, usize)>>::default();
        for (at, slice) in slices.iter().enumerate() {
            for set in &slice.counter_sets {
                let namesakes = sets.entry(&set.name).or_default();
                let name =
                    if namesakes.is_empty() { set.name.clone() } else { format!("{}/{at}", set.name).into() };
                namesakes.push((at, layout.cards.len()));
                let counters = set.counters.keys().cloned().zip(layout.limits.len()..).collect();
                layout.limits.extend(set.counters.values().map(|counter| counter.value.nanos()));
                layout.cards.push(Card { name, counters, members: Vec::new() });
            }
        }
        for (at, slice) in slices.iter().enumerate() {
            // Through Kubernetes 1.34 a set is in its devices' slice, and its name is unique only there.
            let card_of = |set: &Text| match sets.get(set).map_or(&[][..], Vec::as_slice) {
                [(_, card)] => Some(*card),
                several => several.iter().find(|(slice, _)| *slice == at).map(|(_, card)| *card),
            };
            for device in &slice.devices {
                *last_id += 1;
                layout.add(device, *last_id, card_of)?;
            }
        }
        Ok(layout)
    }

    fn add(
        &mut self,
        device: &Rc<Device>,
        id: u64,
        card_of: impl Fn(&Text) -> Option<usize>,
    ) -> Result<(), String> {
        let (name, index) = (&device.name, self.members.len());
        if self.by_name.insert(name.clone(), index).is_some() {
            return Err(format!("lists the device {name} twice"));
        }
        let (mut card, mut consumes) = (None, Vec::new());
        for set in &device.consumes {
            let at = card_of(&set.name).ok_or_else(|| format!("has no single counter set {}", set.name))?;
            card.get_or_insert(at);
            for (counter, amount) in &set.counters {
                let limit = self.cards[at].counters.get(counter);
                let limit =
                    limit.ok_or_else(|| format!("has no counter {counter} in the set {}", set.name))?;
                consumes.push((*limit, amount.value.nanos()));
            }
        }
        let card = card.unwrap_or_else(|| {
            self.cards.push(Card { name: name.clone(), ..Card::default() });
            self.cards.len() - 1
        });
        self.cards[card].members.push(index);
        self.members.push(Member {
            device: device.clone(),
            id,
            card,
            consumes,
            first_capacity: self.limits.len(),
        });
        if device.is_shared() {
            self.limits.extend(device.capacity.iter().map(|(_, capacity)| capacity.value.nanos()));
        }
        Ok(())
    }

    /// The member that a result names, and what it takes of it.
    pub(super) fn find(&self, result: &DeviceResult) -> Option<(usize, Share)> {
        let member = *self.by_name.get(&result.device)?;
        let device = &self.members[member].device;
        let amount = |(name, _): &(Text, _)| result.consumed_capacity.get(name).map_or(0, |it| it.nanos());
        let is_share = device.is_shared() && result.share_id.is_some();
        Some((member, is_share.then(|| device.capacity.iter().map(amount).collect())))
    }

    /// How much is free of what the member is a part of, from 0 to [`WHOLE`].
    pub(super) fn room(&self, usage: &Usage, member: usize) -> u32 {
        let it = &self.members[member];
        let free = |limit: usize| (limit, self.limits[limit].saturating_sub(usage.sums[limit]));
        let room = match usage.holders[member] {
            _ if usage.on_card[it.card] == 0 => return WHOLE,
            [_, shares] if shares > 0 => self.mean_part(it.capacities().map(free)),
            _ => self.mean_part(self.cards[it.card].counters.values().copied().map(free)),
        };
        room.min(WHOLE - 1)
    }

    /// How much of its card the member is, from 0 to [`WHOLE`].
    pub(super) fn size(&self, member: usize) -> u32 {
        let Member { card, consumes, .. } = &self.members[member];
        let parts: u32 = consumes.iter().map(|&(limit, amount)| self.part(limit, amount)).sum();
        parts.checked_div(self.cards[*card].counters.len() as u32).map_or(WHOLE, |size| size.min(WHOLE))
    }

    fn mean_part(&self, amounts: impl ExactSizeIterator<Item = (usize, u128)>) -> u32 {
        let count = amounts.len().max(1) as u32;
        amounts.map(|(limit, amount)| self.part(limit, amount)).sum::<u32>() / count
    }

    fn part(&self, limit: usize, amount: u128) -> u32 {
        (amount * u128::from(WHOLE)).checked_div(self.limits[limit]).unwrap_or(0).min(WHOLE.into()) as u32
    }
}

impl Member {
    /// The indexes in [`Layout::limits`] of a shared device's capacities.
    pub(super) fn capacities(&self) -> std::ops::Range<usize> {
        let count = if self.device.is_shared() { self.device.capacity.len() } else { 0 };
        self.first_capacity..self.first_capacity + count
    }
}

impl Usage {
    pub(super) fn new(layout: &Layout) -> Self {
        Self {
            holders: vec![[0; 2]; layout.members.len()],
            on_card: vec![0; layout.cards.len()],
            sums: vec![0; layout.limits.len()],
        }
    }

    pub(super) fn update(&mut self, layout: &Layout, member: usize, share: &Share, delta: Delta) {
        let (it, was_held) = (&layout.members[member], self.is_held(member));
        let sign = if let Delta::Add = delta { 1 } else { -1 };
        for count in [&mut self.holders[member][usize::from(share.is_some())], &mut self.on_card[it.card]] {
            *count = count.saturating_add_signed(sign);
        }
        // A device consumes its counters once, however many hold it.
        let counters = if was_held == self.is_held(member) { &[][..] } else { &it.consumes };
        let capacities = it.capacities().zip(share.iter().flatten().copied());
        for (limit, amount) in counters.iter().copied().chain(capacities) {
            self.sums[limit] = self.sums[limit].saturating_add_signed(i128::from(sign) * amount as i128);
        }
    }

    pub(super) fn is_held(&self, member: usize) -> bool {
        self.holders[member] != [0, 0]
    }

    pub(super) fn is_held_whole(&self, member: usize) -> bool {
        self.holders[member][0] > 0
    }

    pub(super) fn free(&self, layout: &Layout, limit: usize) -> u128 {
        layout.limits[limit].saturating_sub(self.sums[limit])
    }

    pub(super) fn has_capacity(&self, layout: &Layout, member: usize, share: &Share) -> bool {
        let mut capacities = layout.members[member].capacities().zip(share.iter().flatten());
        capacities.all(|(limit, amount)| self.sums[limit] + amount <= layout.limits[limit])
    }

    pub(super) fn fits(&self, layout: &Layout, member: usize, share: &Share) -> bool {
        let has_counters = || {
            let mut counters = layout.members[member].consumes.iter();
            counters.all(|&(limit, amount)| self.sums[limit] + amount <= layout.limits[limit])
        };
        match self.holders[member] {
            [0, 0] => has_counters() && self.has_capacity(layout, member, share),
            [0, _] => share.is_some() && self.has_capacity(layout, member, share),
            _ => false,
        }
    }

    /// Whether a member that is held is held twice, or is part of a sum that is over its limit.
    pub(super) fn is_overbooked(&self, layout: &Layout, member: usize) -> bool {
        let (it, [whole, shares]) = (&layout.members[member], self.holders[member]);
        let mut limits = it.consumes.iter().map(|&(limit, _)| limit).chain(it.capacities());
        (whole > 0 && whole + shares > 1)
            || (self.is_held(member) && limits.any(|limit| self.sums[limit] > layout.limits[limit]))
    }

    /// How many cards nobody holds a part of.
    pub(super) fn whole_cards(&self) -> usize {
        self.on_card.iter().filter(|&&holders| holders == 0).count()
    }
}
