//! Picks devices for every request on one node, by backtracking over the offers in their order.

use std::ops::ControlFlow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    demand::{Demand, MOST_DEVICES_OF_A_CLAIM, MOST_DEVICES_OF_A_POD},
    miss::{Lack, Miss},
    offers::{Offer, Offers, Source, attribute},
};
use crate::{
    dra::{budget::Budget, cel::Attribute},
    index::Delta,
};

/// The index of a want, and one of its offers.
pub(super) type Pick<'a> = (usize, &'a Offer<'a>);

/// How good a node's devices are for a pod.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fit {
    /// From 0 to 100: how early in their lists the subrequests are that were served.
    pub(super) preference: f32,
    /// Lower is better.
    pub(super) cost: u64,
}

/// `offers` has an entry for each want. On success, the sources' usage includes the picks.
pub(super) fn search<'a>(
    demand: &'a Demand,
    offers: &'a [Result<Offers<'a>, Miss>],
    sources: &mut [Source],
    budget: &Budget,
) -> Result<Vec<Pick<'a>>, Miss> {
    check_each_request(demand, offers)?;
    let late_error = || offers.iter().flatten().find_map(|offers| offers.late_error.clone());
    check_count(demand, offers).map_err(|miss| late_error().unwrap_or(miss))?;
    let values = vec![Vec::new(); demand.constraints.len()];
    let mut search =
        Search { demand, offers, sources, budget, picks: Vec::new(), values, twins: None, unmet: None };
    match search.serve(0) {
        ControlFlow::Break(end) => end.map(|()| search.picks),
        ControlFlow::Continue(()) => Err(late_error().or(search.unmet).unwrap_or(Miss::of(Lack::Together))),
    }
}

/// Finds the request that is farthest from being served even by itself.
fn check_each_request(demand: &Demand, offers: &[Result<Offers, Miss>]) -> Result<(), Miss> {
    let mut farthest = None::<&Miss>;
    for wants in &demand.requests {
        let misses: Vec<_> = offers[wants.clone()].iter().map_while(|it| it.as_ref().err()).collect();
        let nearest = misses.iter().copied().rev().max_by_key(|miss| miss.nearness());
        match nearest {
            // kube-scheduler does not get to a request after one that fails.
            Some(miss) if miss.lack > Lack::Together && farthest.is_none() => return Err(miss.clone()),
            Some(miss) if misses.len() == wants.len() && farthest.is_none_or(|it| miss.lack < it.lack) => {
                farthest = Some(miss);
            }
            _ => {}
        }
    }
    farthest.map_or(Ok(()), |miss| Err(miss.clone()))
}

/// Refuses requests that need more devices of their own than are offered to all of them.
fn check_count(demand: &Demand, offers: &[Result<Offers, Miss>]) -> Result<(), Miss> {
    if demand.requests.len() < 2 {
        return Ok(());
    }
    let (mut needed, mut devices) = (0, FxHashSet::default());
    for wants in &demand.requests {
        let viable =
            || wants.clone().filter_map(|want| Some((&demand.wants[want], offers[want].as_ref().ok()?)));
        if viable()
            .all(|(want, it)| !want.request.admin_access && it.list.iter().all(|it| it.share.is_none()))
        {
            needed += viable().map(|(_, offers)| offers.needed).min().unwrap_or(0);
            devices.extend(viable().flat_map(|(_, offers)| &offers.list).map(|offer| offer.member.id));
        }
    }
    if needed <= devices.len() {
        Ok(())
    } else {
        Err(Miss { needed, free: devices.len(), ..Miss::of(Lack::Together) })
    }
}

/// `Continue` means that this branch has no solution.
type Outcome = ControlFlow<Result<(), Miss>>;

struct Search<'a, 's, 'p> {
    demand: &'a Demand,
    offers: &'a [Result<Offers<'a>, Miss>],
    sources: &'s mut [Source<'p>],
    budget: &'s Budget,
    picks: Vec<Pick<'a>>,
    /// For each constraint, the values of the devices picked under it.
    values: Vec<Vec<&'a Attribute>>,
    /// By member id: a number that devices share if no request or constraint can tell them apart.
    twins: Option<FxHashMap<u64, usize>>,
    /// The first constraint that ruled a device out.
    unmet: Option<Miss>,
}

impl<'a> Search<'a, '_, '_> {
    /// Serves this request and all that follow.
    fn serve(&mut self, request: usize) -> Outcome {
        let Some(wants) = self.demand.requests.get(request) else { return ControlFlow::Break(Ok(())) };
        for want in wants.clone() {
            match &self.offers[want] {
                Ok(Offers { list, needed, .. }) => {
                    if self.picks_of_claim(want).count() + needed <= MOST_DEVICES_OF_A_CLAIM
                        && self.picks.len() + needed <= MOST_DEVICES_OF_A_POD
                    {
                        self.pick(request, want, list, *needed)?;
                    }
                }
                Err(miss) if miss.lack > Lack::Together => return ControlFlow::Break(Err(miss.clone())),
                Err(_) => {}
            }
        }
        ControlFlow::Continue(())
    }

    /// Picks `needed` more of `offers` for a want, in their order, and goes on to the next request.
    fn pick(&mut self, request: usize, want: usize, offers: &'a [Offer<'a>], needed: usize) -> Outcome {
        if needed == 0 {
            return self.serve(request + 1);
        }
        let mut failed = Vec::new();
        for (at, offer) in offers.iter().enumerate().take((offers.len() + 1).saturating_sub(needed)) {
            if !self.budget.step(2 + offer.member.consumes.len() / 4) {
                return ControlFlow::Break(Err(Miss::of(Lack::Steps)));
            }
            let is_known_to_fail =
                !failed.is_empty() && self.twin(want, offer).is_some_and(|it| failed.contains(&it));
            if is_known_to_fail || !self.is_free(want, offer) || !self.meets_constraints(want, offer) {
                continue;
            }
            self.update(want, offer, Delta::Add);
            self.pick(request, want, &offers[at + 1..], needed - 1)?;
            self.update(want, offer, Delta::Remove);
            failed.extend(self.twin(want, offer));
        }
        ControlFlow::Continue(())
    }

    fn picks_of_claim(&self, want: usize) -> impl Iterator<Item = &Offer<'a>> {
        let wants = &self.demand.wants;
        let picks =
            self.picks.iter().rev().take_while(move |(other, _)| wants[*other].claim == wants[want].claim);
        picks.map(|(_, offer)| *offer)
    }

    /// A claim lists a device twice only as two shares.
    fn is_free(&self, want: usize, offer: &Offer) -> bool {
        let Source { pool, usage, .. } = &self.sources[offer.source];
        (self.demand.wants[want].request.admin_access || usage.fits(&pool.layout, offer.at, &offer.share))
            && (offer.share.is_some() || self.picks_of_claim(want).all(|it| it.member.id != offer.member.id))
    }

    fn meets_constraints(&mut self, want: usize, offer: &Offer) -> bool {
        for &at in &self.demand.wants[want].constraints {
            let (constraint, values) = (&self.demand.constraints[at], &self.values[at]);
            let value = attribute(&offer.member.device, &constraint.attribute);
            if !values.iter().all(|&other| (Some(other) == value) != constraint.is_distinct) {
                self.unmet.get_or_insert_with(|| {
                    let kind = if constraint.is_distinct { "distinctAttribute" } else { "matchAttribute" };
                    let subject = format!("the constraint {kind}: {}", constraint.attribute).into();
                    let (needed, free) =
                        self.offers[want].as_ref().map_or((0, 0), |it| (it.needed, it.list.len()));
                    Miss { want, subject, needed, free, ..Miss::of(Lack::Constraint) }
                });
                return false;
            }
        }
        true
    }

    fn update(&mut self, index: usize, offer: &'a Offer<'a>, delta: Delta) {
        let (want, Source { pool, usage, .. }) = (&self.demand.wants[index], &mut self.sources[offer.source]);
        if !want.request.admin_access {
            usage.to_mut().update(&pool.layout, offer.at, &offer.share, delta);
        }
        for &at in &want.constraints {
            match delta {
                Delta::Add => self.values[at]
                    .extend(attribute(&offer.member.device, &self.demand.constraints[at].attribute)),
                Delta::Remove => _ = self.values[at].pop(),
            }
        }
        match delta {
            Delta::Add => self.picks.push((index, offer)),
            Delta::Remove => _ = self.picks.pop(),
        }
    }

    /// A choice that has failed would fail with the device's twin too. Shares and partitions have no twins.
    fn twin(&mut self, want: usize, offer: &Offer) -> Option<usize> {
        let (demand, offers, budget) = (self.demand, self.offers, self.budget);
        let twins = self.twins.get_or_insert_with(|| {
            let mut traits = FxHashMap::<u64, Vec<_>>::default();
            for (index, offers) in offers.iter().enumerate() {
                let list = offers.iter().flat_map(|it| &it.list);
                for it in list.filter(|it| it.share.is_none() && it.member.consumes.is_empty()) {
                    let names =
                        demand.wants[index].constraints.iter().map(|&at| &demand.constraints[at].attribute);
                    let values: Vec<_> = names.map(|name| attribute(&it.member.device, name)).collect();
                    budget.step(1 + values.len());
                    traits.entry(it.member.id).or_default().push((index, values));
                }
            }
            let mut numbers = FxHashMap::default();
            let number = |(id, traits)| {
                let next = numbers.len();
                (id, *numbers.entry(traits).or_insert(next))
            };
            traits.into_iter().map(number).collect()
        });
        twins.get(&offer.member.id).copied().filter(|_| !demand.wants[want].request.admin_access)
    }
}

impl Fit {
    /// Compares in turn: not waiting for another claim, not waiting for binding conditions, and then for packing:
    /// using the fullest cards, leaving an unused node alone, and using the fullest node.
    pub(super) fn of(demand: &Demand, picks: &[Pick], sources: &[Source], packs: bool) -> Self {
        let taken =
            || picks.iter().filter(|(want, _)| !demand.wants[*want].request.admin_access).map(|it| it.1);
        let used = sources.iter().enumerate().filter(|(at, _)| taken().any(|offer| offer.source == *at));
        let local = || used.clone().map(|(_, source)| source).filter(|source| source.pool.is_local());
        let was_unused = local().any(|it| it.pool.usage.whole_cards() == it.pool.layout.cards.len());
        let packing = [
            (taken().map(|offer| u64::from(offer.room)).sum(), 16),
            (was_unused.into(), 1),
            (local().map(|source| source.usage.whole_cards() as u64).sum(), 10),
        ];
        let delays = [
            (taken().any(|it| it.waits).into(), 1),
            (picks.iter().any(|it| it.1.has_conditions()).into(), 1),
        ];
        let terms =
            delays.into_iter().chain(packing.map(|(value, bits)| (if packs { value } else { 0 }, bits)));
        let cost = terms.fold(0, |cost, (value, bits): (u64, u32)| cost << bits | value.min((1 << bits) - 1));

        let with_choice = demand.requests.iter().filter(|wants| wants.len() > 1);
        let passed_over = with_choice.clone().filter_map(|wants| {
            picks.iter().find(|(want, _)| wants.contains(want)).map(|(want, _)| want - wants.start)
        });
        let most: usize = with_choice.map(|wants| wants.len() - 1).sum();
        Self { preference: 100.0 * (most - passed_over.sum::<usize>()) as f32 / most.max(1) as f32, cost }
    }
}
