//! Each node's verdict on a demand. Claims from one template share it, so that after one pod is placed the next
//! looks only at the node that has changed.

use std::{borrow::Cow, collections::BTreeMap, hash::Hash, ops::Range, rc::Rc};

use berth_engine::{Candidates, Cluster, NodeId, NodeSet, PerNode, Scores};
use berth_model::Node;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::{
    demand::{Demand, Unallocated},
    miss::{Lack, Miss, RESUME_AFTER},
    offers::{Lister, Source},
    search::{Fit, Pick, search},
    written,
};
use crate::{
    dra::{
        budget::Budget,
        catalog::Catalog,
        inventory::Inventory,
        objects::{Allocation, PoolName},
        pool::Pool,
    },
    index::Delta,
};

/// Enough for the workloads that are pending at one time.
const CAPACITY: usize = 64;

/// What a search reads.
#[derive(Clone, Copy)]
pub(crate) struct Allocator<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) inventory: &'a Inventory,
    pub(crate) catalog: &'a Catalog,
    pub(crate) budget: &'a Budget,
    pub(crate) packs: bool,
    /// The pod's own allocations that are leaving. It would keep them, so their devices are not free for it.
    pub(crate) kept: &'a [Rc<Allocation>],
}

/// The most recently used is last.
#[derive(Default)]
pub(crate) struct Cache(Vec<Verdicts>);

pub(crate) struct Verdicts {
    demand: Demand,
    packs: bool,
    /// The nodes whose verdict is up to date.
    known: NodeSet,
    fits: PerNode<Fit>,
    misses: FxHashMap<NodeId, Miss>,
    /// The keys of `misses`, by their lack.
    lacking: BTreeMap<Lack, NodeSet>,
    /// Whether a pool that several nodes reach has any device of the demand's classes.
    matters: FxHashMap<PoolName, bool>,
    /// While the search does not go on, after an attempt that spent its budget in vain. Any event may retry the pod.
    pause: Range<Timestamp>,
}

impl Cache {
    /// Shows `read` the verdicts on these claims. `None` if a class is missing.
    pub(crate) fn with<T>(
        &mut self,
        claims: &[Unallocated],
        allocator: Allocator,
        read: impl FnOnce(&mut Verdicts) -> T,
    ) -> Option<T> {
        let is_shared = allocator.kept.is_empty();
        let is_same = |it: &Verdicts| is_shared && it.packs == allocator.packs && it.demand.is_of(claims);
        let mut verdicts = match self.0.iter().rposition(is_same) {
            Some(at) => self.0.remove(at),
            None => Verdicts::new(Demand::new(claims, allocator.catalog)?, allocator.packs),
        };
        let result = read(&mut verdicts);
        if is_shared {
            self.0.drain(..(self.0.len() + 1).saturating_sub(CAPACITY));
            self.0.push(verdicts);
        }
        Some(result)
    }

    pub(crate) fn node_changed(&mut self, node: NodeId) {
        self.0.iter_mut().for_each(|it| it.known.set(node, false));
    }

    pub(crate) fn usage_changed(&mut self, pool: &Pool) {
        for it in self.0.iter_mut().filter(|it| pool.is_local() || it.matters.get(&pool.name) != Some(&false))
        {
            it.known.remove_all(&pool.nodes);
        }
    }

    pub(crate) fn devices_changed(&mut self, pool: &PoolName, nodes: &NodeSet) {
        for it in &mut self.0 {
            it.known.remove_all(nodes);
            it.matters.remove(pool);
        }
    }
}

impl Verdicts {
    fn new(demand: Demand, packs: bool) -> Self {
        let (known, fits, misses, lacking, matters, pause) = Default::default();
        Self { demand, packs, known, fits, misses, lacking, matters, pause }
    }

    /// Rejects those of `nodes` that cannot serve the claims.
    pub(crate) fn filter(
        &mut self,
        allocator: Allocator,
        claims: &[Unallocated],
        nodes: &NodeSet,
        now: Timestamp,
        candidates: &mut Candidates,
    ) {
        let (is_paused, is_search) = (self.pause.contains(&now), nodes.len() > 1);
        let mut due = nodes.clone();
        if let Some(unfinished) = self.lacking.get(&Lack::Evaluation).filter(|_| is_paused && is_search) {
            due.remove_all(unfinished);
        }
        self.refresh(allocator, &due);
        let (mut left, mut is_unfinished) = (nodes.clone(), false);
        for (&lack, lacking) in self.lacking.iter().rev() {
            let mut nodes = left.and(lacking);
            if nodes.is_empty() {
                continue;
            }
            // The selector matches nothing on those either, and it is what the message must open with.
            if let (Lack::Selector, Some(without_class)) = (lack, self.lacking.get(&Lack::Class)) {
                nodes.add_all(&left.and(without_class));
            }
            left.remove_all(&nodes);
            is_unfinished |= lack == Lack::Evaluation;
            let reason = |nodes: &NodeSet| {
                let nearest =
                    nodes.iter().filter_map(|node| self.misses.get(&node)).max_by_key(|miss| miss.nearness());
                nearest.into_iter().fold(Miss::of(lack).reason(now), |reason, miss| {
                    reason.detail(miss.detail(&self.demand, claims))
                })
            };
            if lack == Lack::Error {
                return candidates.refuse_pod(reason(&nodes));
            }
            candidates.reject(nodes, reason);
        }
        if is_unfinished && is_search && !is_paused && left.is_empty() {
            self.pause = now..now + RESUME_AFTER;
        }
    }

    /// Scores nodes by how early the subrequests are that they serve.
    pub(crate) fn rank_by_preference(&mut self, allocator: Allocator, nodes: &NodeSet, scores: &mut Scores) {
        if self.demand.wants.len() > self.demand.requests.len() {
            self.refresh(allocator, nodes);
            nodes.iter().for_each(|node| scores.add(node, self.fits[node].preference.into()));
        }
    }

    pub(crate) fn rank_by_cost(&mut self, allocator: Allocator, nodes: &NodeSet, scores: &mut Scores) {
        self.refresh(allocator, nodes);
        nodes.iter().for_each(|node| scores.add(node, -(self.fits[node].cost as f64)));
    }

    /// The `status.allocation` of each claim on a node. `seeds` must differ between any two claims.
    pub(crate) fn allocate(
        &mut self,
        allocator: Allocator,
        id: NodeId,
        seeds: &[impl Hash],
    ) -> Option<Vec<Value>> {
        // A budget of its own is no smaller than the one with which the node passed the filter.
        let (allocator, node) =
            (Allocator { budget: &Budget::default(), ..allocator }, allocator.cluster.node(id)?);
        let pools = self.pools_on(allocator, id);
        let allocations = allocator.solve(&self.demand, node, &pools, |picks, sources| {
            let allocation =
                |(claim, seed)| written::allocation(&self.demand, claim, picks, sources, &node.name, seed);
            seeds.iter().enumerate().map(allocation).collect()
        });
        allocations.ok()
    }

    fn refresh(&mut self, allocator: Allocator, nodes: &NodeSet) {
        let mut stale = nodes.clone();
        stale.remove_all(&self.known);
        // Nodes that reach the same devices have the same verdict.
        let mut by_pools = FxHashMap::<Vec<&PoolName>, Result<Fit, Miss>>::default();
        for id in stale.iter() {
            let Some(node) = allocator.cluster.node(id) else { continue };
            let pools = self.pools_on(allocator, id);
            let solve = || {
                let fit =
                    |picks: &[Pick], sources: &[Source]| Fit::of(&self.demand, picks, sources, self.packs);
                allocator.solve(&self.demand, node, &pools, fit)
            };
            let verdict = match pools.iter().all(|pool| !pool.is_local() && pool.reaches.len() == 1) {
                true => by_pools
                    .entry(pools.iter().map(|pool| &pool.name).collect())
                    .or_insert_with(solve)
                    .clone(),
                false => solve(),
            };
            if self.record(id, verdict) == Some(Lack::Error) {
                break;
            }
        }
    }

    fn record(&mut self, node: NodeId, verdict: Result<Fit, Miss>) -> Option<Lack> {
        if let Some(old) = self.misses.remove(&node) {
            self.lacking.entry(old.lack).or_default().set(node, false);
        }
        let lack = verdict.as_ref().err().map(|miss| miss.lack);
        // An error is found again each time, since the nodes after it have not been looked at.
        self.known.set(node, !matches!(lack, Some(Lack::Evaluation | Lack::Error)));
        match verdict {
            Ok(fit) => self.fits[node] = fit,
            Err(miss) => {
                self.lacking.entry(miss.lack).or_default().insert(node);
                self.misses.insert(node, miss);
            }
        }
        lack
    }

    fn pools_on<'a>(&mut self, allocator: Allocator<'a>, node: NodeId) -> Vec<&'a Pool> {
        let has_device = |pool: &Pool| {
            self.demand.wants.iter().any(|want| {
                pool.layout.members.iter().any(|member| {
                    want.class_selectors()
                        .iter()
                        .all(|it| !matches!(it.matches(member, allocator.budget), Ok(false)))
                })
            })
        };
        let matters = |pool: &&Pool| {
            pool.is_local()
                || pool.fault.is_some()
                || *self.matters.entry(pool.name.clone()).or_insert_with(|| has_device(pool))
        };
        allocator.inventory.pools_on(node).filter(matters).collect()
    }
}

impl Allocator<'_> {
    fn solve<T>(
        self,
        demand: &Demand,
        node: &Node,
        pools: &[&Pool],
        read: impl FnOnce(&[Pick], &[Source]) -> T,
    ) -> Result<T, Miss> {
        let Self { budget, packs, .. } = self;
        let is_rushed = budget.is_running_out();
        budget.start_node();
        let mut sources = Vec::with_capacity(pools.len());
        for &pool in pools {
            let mut usage = Cow::Borrowed(&pool.usage);
            let kept = self.kept.iter().flat_map(|allocation| allocation.taken_in(&pool.name));
            for (member, share) in kept.filter_map(|result| pool.layout.find(result)) {
                usage.to_mut().update(&pool.layout, member, &share, Delta::Add);
            }
            sources.push(Source { pool, usage, taints: self.catalog.taints_in(&pool.name) });
        }
        let lister = Lister { demand, sources: &sources, node, packs, budget };
        let offers: Vec<_> = (0..demand.wants.len()).map(|want| lister.offers(want)).collect();
        let picks = search(demand, &offers, &mut sources, budget).map_err(|miss| {
            if is_rushed && miss.lack == Lack::Steps { Miss::of(Lack::Evaluation) } else { miss }
        })?;
        Ok(read(&picks, &sources))
    }
}
