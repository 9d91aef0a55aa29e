//! The devices on a node that one request could have, taken one at a time.

use std::borrow::Cow;

use berth_model::{Node, Text};

use super::{
    demand::{Demand, MOST_DEVICES_OF_A_CLAIM, Want},
    miss::{Amount, Lack, Miss},
};
use crate::{
    dra::{
        budget::Budget,
        catalog::Taints,
        cel::Attribute,
        objects::{Device, ExactRequest},
        pool::{Member, Pool, Share, Usage},
        selectors::NoVerdict,
    },
    words::abridged,
};

/// A pool as one search sees it.
pub(super) struct Source<'a> {
    pub(super) pool: &'a Pool,
    pub(super) usage: Cow<'a, Usage>,
    pub(super) taints: Taints<'a>,
}

pub(super) struct Offer<'a> {
    pub(super) source: usize,
    /// The index of `member` in its pool.
    pub(super) at: usize,
    pub(super) member: &'a Member,
    pub(super) share: Share,
    /// Whether another claim must be freed first.
    pub(super) waits: bool,
    /// See `Layout::room`.
    pub(super) room: u32,
}

impl Offer<'_> {
    pub(super) fn has_conditions(&self) -> bool {
        !self.member.device.binding_conditions.is_empty()
    }
}

pub(super) struct Offers<'a> {
    /// The best first.
    pub(super) list: Vec<Offer<'a>>,
    pub(super) needed: usize,
    /// A selector failed on a device that kube-scheduler looks at only if the ones before it lead to no solution.
    pub(super) late_error: Option<Miss>,
}

pub(super) fn attribute<'a>(device: &'a Device, name: &str) -> Option<&'a Attribute> {
    device.properties.attributes.get(name).filter(|&value| *value != Attribute::Unsupported)
}

pub(super) struct Lister<'a, 's> {
    pub(super) demand: &'a Demand,
    pub(super) sources: &'s [Source<'a>],
    pub(super) node: &'a Node,
    pub(super) packs: bool,
    pub(super) budget: &'a Budget,
}

/// What has been seen of a node's devices for one request.
#[derive(Default)]
struct Tally {
    /// How many selectors the device that came nearest has passed.
    passed: Option<usize>,
    /// The nearest miss among the devices that pass the selectors and can never serve the request.
    unfit: Option<Miss>,
    total: usize,
    /// The capacity that a shared device came nearest to having free.
    short: Option<Amount>,
    error: Option<Miss>,
}

impl<'a> Lister<'a, '_> {
    pub(super) fn offers(&self, index: usize) -> Result<Offers<'a>, Miss> {
        let want = &self.demand.wants[index];
        let named = |miss| Miss { want: index, ..miss };
        let (mut list, mut tally) = (Vec::new(), Tally::default());
        for (source, Source { pool, .. }) in
            self.sources.iter().enumerate().filter(|(_, it)| it.pool.fault.is_none())
        {
            for (at, member) in pool.layout.members.iter().enumerate() {
                if !self.budget.step(1 + want.selectors.len()) {
                    return Err(Miss::of(Lack::Steps));
                }
                if pool.reaches.len() == 1 || member.device.reach.includes(self.node) {
                    list.extend(self.look_at(want, source, at, list.len(), &mut tally).map_err(named)?);
                }
            }
        }
        let needed = want.request.count.unwrap_or(tally.total.max(1));
        if let Some(miss) = self.miss(want, needed, list.len(), &mut tally) {
            return Err(named(Miss { needed, total: tally.total, free: list.len(), ..miss }));
        }
        // The fullest card comes first, and on it the smallest partition.
        list.sort_by_cached_key(|it: &Offer| {
            let size = self.sources[it.source].pool.layout.size(it.at);
            (it.waits, it.has_conditions(), self.packs.then_some((it.room, size, it.source, it.member.card)))
        });
        Ok(Offers { list, needed, late_error: tally.error.map(named) })
    }

    /// `found` is the number of offers so far. An error ends the request on this node.
    fn look_at(
        &self,
        want: &Want,
        source: usize,
        at: usize,
        found: usize,
        tally: &mut Tally,
    ) -> Result<Option<Offer<'a>>, Miss> {
        let (Source { pool, usage, taints }, request) = (&self.sources[source], &*want.request);
        let pool: &'a Pool = pool;
        let (layout, member) = (&pool.layout, &pool.layout.members[at]);
        for (passed, selector) in want.selectors.iter().enumerate() {
            tally.passed = tally.passed.max(Some(passed));
            match selector.matches(member, self.budget) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(NoVerdict::Unfinished) => return Err(Miss::of(Lack::Evaluation)),
                Err(NoVerdict::Error(_))
                    if usage.is_held_whole(at) && request.count.is_some() && !request.admin_access => {}
                Err(NoVerdict::Error(cause)) => {
                    let (text, device) = (abridged(&selector.text), &member.device.name);
                    let subject =
                        format!("{text} failed on the device {}/{device}: {cause}", pool.name).into();
                    let error = Miss { subject, ..Miss::of(Lack::Error) };
                    if request.count.is_none_or(|count| found < count) {
                        return Err(error);
                    }
                    tally.error.get_or_insert(error);
                }
            }
            return Ok(None);
        }
        tally.passed = Some(want.selectors.len());

        let share = share_of(&member.device, request).and_then(|share| {
            let about = |lack, subject: Text| Err(Miss { subject, ..Miss::of(lack) });
            let mut names = want.constraints.iter().map(|&at| &self.demand.constraints[at].attribute);
            if let Some(name) = names.find(|name| attribute(&member.device, name).is_none()) {
                about(Lack::Attribute, name.clone())
            } else if let Some(field) = member.device.unsupported {
                about(Lack::Support, field.into())
            } else if let Some(taint) = taints.untolerated(member, |it| request.tolerates(it), self.budget) {
                about(Lack::Toleration, taint.to_string().into())
            } else {
                Ok(share)
            }
        });
        let share = match share {
            Ok(share) => share,
            Err(miss) => {
                tally.unfit = tally.unfit.take().filter(|it| it.nearness() >= miss.nearness()).or(Some(miss));
                return Ok(None);
            }
        };
        if !request.admin_access && !usage.has_capacity(layout, at, &share) {
            let amounts = member.capacities().zip(&member.device.capacity).zip(share.iter().flatten());
            let mut amounts = amounts.map(|((limit, (name, _)), &needed)| Amount {
                name: name.clone(),
                needed,
                most: usage.free(layout, limit),
            });
            let short = amounts.find(|amount| amount.needed > amount.most);
            tally.short = tally.short.take().into_iter().chain(short).max_by_key(|amount| amount.most);
            // As in kube-scheduler, such a device is not among "all".
            tally.total += usize::from(request.count.is_some());
            return Ok(None);
        }
        tally.total += 1;
        Ok((request.admin_access || usage.fits(layout, at, &share)).then(|| Offer {
            waits: !request.admin_access && !pool.usage_with_leaving.fits(layout, at, &share),
            room: layout.room(usage, at),
            source,
            at,
            member,
            share,
        }))
    }

    fn miss(&self, want: &Want, needed: usize, free: usize, tally: &mut Tally) -> Option<Miss> {
        let is_all = want.request.count.is_none();
        let is_blocked = is_all && tally.unfit.as_ref().is_some_and(|miss| miss.lack != Lack::Capacity);
        if (is_all || tally.total < needed)
            && let Some(subject) = self.faulty_pool(want)
        {
            return Some(Miss { subject, ..Miss::of(Lack::Pool) });
        }
        if needed > MOST_DEVICES_OF_A_CLAIM {
            return Some(Miss::of(Lack::Results));
        }
        if is_blocked {
            return tally.unfit.take();
        }
        if free >= needed {
            return None;
        }
        if tally.total >= needed || (is_all && tally.short.is_some()) {
            return Some(Miss { amount: tally.short.take().map(Box::new), ..Miss::of(Lack::Free) });
        }
        Some(tally.unfit.take().unwrap_or_else(|| match tally.passed {
            _ if tally.total > 0 => Miss::of(Lack::Total),
            Some(passed) if (want.class_selectors().len()..want.selectors.len()).contains(&passed) => {
                Miss { subject: want.selectors[passed].text.clone(), ..Miss::of(Lack::Selector) }
            }
            _ => Miss::of(Lack::Class),
        }))
    }

    /// A pool that cannot be used now, and that may have devices for the request. Any may have some of "all".
    fn faulty_pool(&self, want: &Want) -> Option<Text> {
        self.sources.iter().find_map(|Source { pool, .. }| {
            let fault = pool.fault.as_ref()?;
            let is_of_class = |member| {
                want.class_selectors().iter().all(|it| !matches!(it.matches(member, self.budget), Ok(false)))
            };
            let members = &pool.layout.members;
            (want.request.count.is_none() || members.is_empty() || members.iter().any(is_of_class))
                .then(|| format!("{} {fault}", pool.name).into())
        })
    }
}

/// What the request would take of the device. Of a device that is not shared, it asks only for a minimum.
pub(crate) fn share_of(device: &Device, request: &ExactRequest) -> Result<Share, Miss> {
    let lacking = |name: &Text, needed, most| Miss {
        amount: Some(Box::new(Amount { name: name.clone(), needed, most })),
        ..Miss::of(Lack::Capacity)
    };
    for (name, needed) in &request.capacity {
        match device.capacity.iter().find(|(own, _)| own == name) {
            Some((_, capacity)) if capacity.charge(Some(*needed)).is_some() => {}
            other => return Err(lacking(name, needed.nanos(), other.map_or(0, |(_, it)| it.largest()))),
        }
    }
    let charges = device.capacity.iter().map(|(name, capacity)| {
        let charge = capacity.charge(request.capacity.get(name).copied());
        charge.ok_or_else(|| Miss::of(Lack::Capacity))
    });
    device.is_shared().then(|| charges.collect()).transpose()
}
