//! The devices plugin's part in scheduling one pod: filtering nodes, ranking them, and binding.

use berth_engine::{
    Assignment, BindStep, Candidates, CardShare, ClusterEvents, CycleContext, Filter, NodeId, NodeSet,
    PreBind, Reason, Score, Scores, Tier,
};
use berth_model::is_extended;

use super::{
    cards::{CardRequest, Lack, Shortfall, fits, is_too_full},
    handover, pause,
    plugin::Devices,
    quota::NamespaceQuota,
    shapes::with_listed_cards,
    vendors::{self, Allocation, unserved},
};

impl Filter for Devices {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let checked = self
            .check_config(cycle)
            .and_then(|()| unserved::check(cycle.pod, &self.vendors))
            .and_then(|()| self.vendors.requests(cycle.pod, &self.settings[cycle.profile]))
            .and_then(|requests| requests.iter().try_for_each(|request| self.check_quota(cycle, request)));
        if let Err(reason) = checked {
            candidates.refuse_pod(reason);
        }
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        self.filter_by_config(cycle, candidates);
        unserved::filter(cycle, &self.vendors, candidates);
        self.requests(cycle).iter().for_each(|request| self.filter_for(cycle, request, candidates));
    }
}

impl Score for Devices {
    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Packing && !cycle.class.picks_devices {
            return self.ranker(cycle).rank_cardless(nodes, scores);
        }
        for request in self.requests(cycle) {
            match tier {
                // Prefers the exact model: `H20` also matches an H200, but its author meant an H20.
                Tier::Stated if !request.selector.models.is_empty() => {
                    let has_model = |node| {
                        let pool = self.ledgers[node].pool(&request.family).ok().flatten();
                        pool.is_some_and(|pool| {
                            pool.cards.iter().any(|it| request.selector.names_exactly(it))
                        })
                    };
                    let add = |node, has_model| scores.add(node, if has_model { 100.0 } else { 0.0 });
                    let sharing = self.shapes.by_cards(NodeSet::default());
                    self.has_model.for_each(request.clone(), &sharing, nodes, has_model, add);
                }
                Tier::Packing => {
                    let Self { ledgers, handing_over, .. } = self;
                    let crowded =
                        handover::crowded(cycle.cluster, ledgers, &request.family, nodes, handing_over);
                    self.ranker(cycle).for_request(&request).rank(nodes, &crowded, scores);
                }
                _ => {}
            }
        }
    }
}

impl PreBind for Devices {
    /// A node's lock keeps other pods waiting, so no member takes one before the whole gang is ready.
    fn waits_for_gang(&self) -> bool {
        true
    }

    fn assign(&self, cycle: &CycleContext, id: NodeId, assignment: &mut Assignment) {
        let (pod, node) = (cycle.pod, cycle.cluster.node_name(id));
        assignment.annotations = assignment.annotations.merged(&vendors::blank_stale_records(pod));
        for request in &self.requests(cycle) {
            if let Some((pool, choice)) = self.ranker(cycle).for_request(request).choice(id)
                && !(pool.takes_plain_counts && request.unshareable.is_some())
            {
                self.vendors.write(&Allocation { pod, request, node, pool, choice: &choice }, assignment);
            }
        }
    }

    fn pre_bind(&self, booked: &CycleContext, node: NodeId) -> BindStep {
        match self.requests(booked).first() {
            Some(request) => handover::pre_bind(booked, node, &self.ledgers[node], &request.family),
            None => BindStep::Ready,
        }
    }
}

impl Devices {
    /// Refuses a slice while the device configuration is malformed.
    fn check_config(&self, cycle: &CycleContext) -> Result<(), Reason> {
        match self.config.fault() {
            Some(cure) if self.vendors.asks_for_unlisted(cycle.pod, &self.settings[cycle.profile]) => {
                Err(unconfigured("pod needs HAMi's device configuration, which is malformed", cure))
            }
            _ => Ok(()),
        }
    }

    /// While the device configuration is malformed, any extended resource may be its name for a count of cards.
    fn filter_by_config(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Some(cure) = self.config.fault()
            && self.settings[cycle.profile].reads_device_config()
            && cycle.pod.spec.requests.amounts().any(|(name, _)| is_extended(name))
        {
            let is_hami =
                |node| self.ledgers[node].readable_pools().any(|it| it.0.spec().hami_section.is_some());
            let summary = "node(s) needed HAMi's device configuration, which is malformed";
            candidates.reject_if(is_hami, |_| unconfigured(summary, cure.clone()));
        }
    }

    /// Refuses a slice that would exceed its quota whichever cards it got, so that it is shown as waiting even in a
    /// full cluster.
    fn check_quota(&self, cycle: &CycleContext, request: &CardRequest) -> Result<(), Reason> {
        let (true, Some(quota)) = (request.is_slice, self.quota(cycle, request)) else { return Ok(()) };
        let least = request.least_total();
        if quota.covers(least) {
            Ok(())
        } else {
            Err(quota.reason("pod exceeded its namespace's GPU quota", least))
        }
    }

    /// Checks room first and temporary obstacles last, so that a pod is shown as waiting only where it would
    /// otherwise fit.
    fn filter_for(&self, cycle: &CycleContext, request: &CardRequest, candidates: &mut Candidates) {
        let family = &request.family;
        if let Some(reason) = &request.unshareable {
            let is_limited = |node| {
                let ledger = &self.ledgers[node];
                handover::is_serialized(ledger, family)
                    && !matches!(ledger.pool(family), Ok(Some(pool)) if pool.takes_plain_counts)
            };
            candidates.reject_if(is_limited, |_| reason.clone().retry_on(ClusterEvents::NODE_ANNOTATIONS));
        }
        if let Err(reason) = handover::check_annotation_room(cycle.pod, request) {
            candidates.reject_if(|node| self.ledgers[node].is_registered(family), |_| reason.clone());
        }
        self.filter_by_room(cycle, request, candidates);

        if let Some(quota) = self.quota(cycle, request) {
            let (mut over, mut least) = (NodeSet::default(), None::<CardShare>);
            self.ranker(cycle).for_request(request).each_total(candidates.nodes(), |node, need| {
                if !quota.covers(need) {
                    over.insert(node);
                    least = least.filter(|least| least.memory <= need.memory).or(Some(need));
                }
            });
            let summary = "node(s) had cards that would exceed the namespace's GPU quota";
            candidates.reject(over, |_| quota.reason(summary, least.unwrap_or_default()));
        }
        let paused = |node| self.ledgers[node].pause.until_for(cycle.pod, cycle.now);
        candidates.reject_among(
            &self.ever_paused,
            |node| paused(node).is_some(),
            |nodes| pause::reason(nodes.iter().filter_map(paused).min().unwrap_or(cycle.now)),
        );
        let stuck = |node| handover::stuck_since(cycle, &self.ledgers[node], family);
        candidates.reject_among(
            &self.handing_over,
            |node| stuck(node).is_some(),
            |nodes| handover::stuck_reason(family, nodes.iter().filter_map(stuck).min().unwrap_or(cycle.now)),
        );
    }

    fn filter_by_room(&self, cycle: &CycleContext, request: &CardRequest, candidates: &mut Candidates) {
        let sharing = self.shapes.by_cards(with_listed_cards(request, &self.ledgers, candidates.nodes()));
        let has_room = |node| self.has_room(cycle, request, node);
        // The search for several containers has a budget, which a second pass for the reasons must not spend again.
        if let (Some(nodes), [_]) = (candidates.without_reasons(), &request.containers[..]) {
            let is_full = |node| match self.ledgers[node].pool(&request.family) {
                Ok(Some(pool)) if !pool.takes_plain_counts && is_too_full(pool, request) => true,
                _ => has_room(node).is_err(),
            };
            let mut full = NodeSet::default();
            let note = |node, is_full| {
                if is_full {
                    full.insert(node);
                }
            };
            self.is_full.for_each(request.clone(), &sharing, nodes, is_full, note);
            return nodes.remove_all(&full);
        }
        let mut misses = Vec::<(Shortfall, NodeSet)>::new();
        let kind = |miss: &Shortfall| (miss.lack, miss.container);
        let note = |node, result: Result<(), Shortfall>| {
            let Err(miss) = result else { return };
            match misses.iter_mut().find(|(known, _)| kind(known) == kind(&miss)) {
                Some((nearest, nodes)) => {
                    nodes.insert(node);
                    *nearest = nearest.nearer(miss);
                }
                None => misses.push((miss, [node].into_iter().collect())),
            }
        };
        self.fits.for_each(request.clone(), &sharing, candidates.nodes(), has_room, note);
        misses.sort_by_key(|(miss, _)| kind(miss));
        let unit = if request.family.spec().in_mib { "MiB" } else { &request.resource };
        misses.into_iter().for_each(|(miss, nodes)| candidates.reject(nodes, |_| miss.reason(request, unit)));
    }

    /// Whether a node shares cards is decided by its registration, since a plugin for whole devices uses the same
    /// resource names.
    fn has_room(&self, cycle: &CycleContext, request: &CardRequest, node: NodeId) -> Result<(), Shortfall> {
        let allocatable =
            || cycle.cluster.node(node).map_or(0, |it| it.allocatable.amount(&request.resource));
        match self.ledgers[node].pool(&request.family)? {
            None if request.is_slice => Err(Lack::Registration.into()),
            None => Ok(()),
            // A registration stays on the node after its plugin has stopped.
            Some(_) if allocatable() == 0 => Err(Lack::LivePlugin.into()),
            Some(pool) if pool.is_plain() && !request.is_slice => Ok(()),
            Some(pool) => fits(pool, request, &self.search_budget).or_else(|miss| match miss.lack {
                // The cards are free, and only a plugin that follows HAMi needs them in its sizes and groups.
                Lack::Size | Lack::Group if pool.takes_plain_counts && !request.is_slice => Ok(()),
                _ => Err(miss),
            }),
        }
    }

    fn quota(&self, cycle: &CycleContext, request: &CardRequest) -> Option<NamespaceQuota> {
        self.quotas.of(cycle.pod, &request.family, &self.vendors, cycle.now)
    }
}

fn unconfigured(summary: &str, cure: String) -> Reason {
    Reason::new(summary).detail(cure).retry_on(ClusterEvents::OBJECT).wait()
}
