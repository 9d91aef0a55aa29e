//! Shared GPUs and NPUs: one ledger of cards for HAMi's NVIDIA and Ascend plugins and for gpushare's.
//!
//! ```text
//! node annotations ─► ledger ◄─ pod annotations
//!                       │
//! pod ─► vendors ─► demand ─► cards::choose ─► vendors ─► annotations on the Binding ─► handover
//!                                  ▲
//!                               packing
//! ```
//!
//! A booking is counted by reading back the annotations that its Binding will carry, so the live ledger and one
//! rebuilt after a restart are the same thing.

mod admission;
mod cards;
mod filter;
mod gpushare;
mod hami;
mod handover;
mod ledger;
mod objects;
mod packing;
mod pause;
mod proposals;
mod report;
mod settings;
mod shapes;
#[cfg(test)]
mod tests;
mod vendors;

pub use admission::Admission;
use berth_engine::{
    Affects, Assignment, BindStep, Candidates, Cluster, CycleContext, Describe, ExtensionPoints, Filter,
    Gauges, NodeId, NodeReport, NodeSet, PerNode, Plugin, PodClass, PreBind, Problem, Proposal, Reconcile,
    ReconcileResult, Score, Scores, Tier, Watch,
};
use berth_model::{Key, Kind, Node, OtherObject, Phase, Pod, Text, tree::Fault};
use cards::{demand::Demand, shortfall::Shortfall};
pub use hami::ascend::LIMITER;
use hami::{foreign, lock::Lock, quota::Quotas};
use jiff::Timestamp;
use ledger::{Holder, Ledger, Stage};
use packing::Packing;
use rustc_hash::FxHashMap;
pub(crate) use settings::NAMES;
use settings::{CatalogSource, Settings};
use shapes::{Answers, Shapes};
use vendors::Vendors;

use crate::config::{Args, per_profile};

#[derive(Default)]
pub(crate) struct Devices {
    settings: Vec<Settings>,
    /// Where HAMi's configuration is watched, unless it came from a file.
    config_map: Option<Key>,
    vendors: Vendors,
    ledgers: PerNode<Ledger>,
    shapes: Shapes,
    /// Whether a node has room for a demand, and whether it has the very model that is asked for.
    verdicts: Answers<Demand, Result<(), Shortfall>>,
    namesakes: Answers<Demand, bool>,
    packing: Packing,
    /// Nodes with a lock, or with a device pod that is not settled.
    unsettled: NodeSet,
    quotas: Quotas,
    /// gpushare cards to leave alone, by node name.
    excluded: FxHashMap<Text, Vec<u32>>,
}

pub(crate) fn build(args: &[Args]) -> Result<Devices, Fault> {
    let mut devices = Devices { settings: per_profile(args, Settings::read)?, ..Devices::default() };
    match CatalogSource::read(args)? {
        CatalogSource::File(catalog) => devices.vendors.catalog = *catalog,
        CatalogSource::ConfigMap(key) => devices.config_map = Some(key),
    }
    Ok(devices)
}

impl Devices {
    /// Whether some profile books this resource.
    pub(crate) fn serves(&self, resource: &str) -> bool {
        self.settings.iter().any(|settings| self.vendors.serves(resource, settings))
    }

    /// Empty for a pod that wants no cards, or that the prefilter refuses.
    fn demands(&self, cycle: &CycleContext) -> Vec<Demand> {
        self.vendors.demands(cycle.pod, &self.settings[cycle.profile]).unwrap_or_default()
    }

    fn register(&mut self, id: NodeId, node: Option<&Node>) {
        let excluded = node.and_then(|node| self.excluded.get(&node.name));
        self.ledgers[id].register(node, excluded.map_or(&[], Vec::as_slice));
        self.shapes.unsettle(id);
        self.packing.inventory_changed();
    }

    fn note_whether_settled(&mut self, node: NodeId) {
        let Ledger { lock, holders, .. } = &self.ledgers[node];
        self.unsettled
            .set(node, lock.is_some() || holders.iter().any(|holder| holder.stage != Stage::Settled));
    }
}

impl Plugin for Devices {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints {
            filter: Some(self),
            score: Some(self),
            pre_bind: Some(self),
            reconcile: Some(self),
            describe: Some(self),
            ..Default::default()
        }
    }

    fn reads_annotation(&self, key: &str) -> bool {
        vendors::reads_annotation(key)
    }

    fn watches(&self) -> Vec<Watch> {
        self.watched_objects()
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        // The lock and the load readings change far more often than the cards do.
        fn inventory(node: &Node) -> (Vec<(&str, &str)>, &berth_model::Resources) {
            let describes_cards = |key: &str| vendors::reads_annotation(key) && key != hami::lock::KEY;
            (node.annotations.iter().filter(|(key, _)| describes_cards(key)).collect(), &node.capacity)
        }
        if old.map(inventory) != new.map(inventory) {
            self.register(id, new);
        }
        self.shapes.unsettle(id);
        let ledger = &mut self.ledgers[id];
        let lock = new.and_then(|node| node.annotations.get(hami::lock::KEY));
        if lock != ledger.lock.as_ref().map(|lock| lock.text.as_str()) {
            ledger.lock = lock.map(Lock::parse);
        }
        if old.is_none() {
            ledger.inherited_lock = lock.map(Lock::parse);
        }
        if new.is_none() {
            ledger.pause = Default::default();
        }
        self.note_whether_settled(id);
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.shapes.unsettle(node);
        if let Some(plugin) = ledger::plugin_of(pod) {
            self.ledgers[node].plugin_pods[plugin] += 1;
        }
        if let Some(holder) = Holder::of(pod, &self.vendors) {
            self.quotas.add(pod, holder.nvidia_total());
            self.packing.add_holder(pod, node);
            self.ledgers[node].add(holder);
            self.note_whether_settled(node);
        }
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.shapes.unsettle(node);
        if let Some(plugin) = ledger::plugin_of(pod) {
            self.ledgers[node].plugin_pods[plugin] -= 1;
        }
        if let Some(holder) = self.ledgers[node].remove(&pod.key) {
            self.quotas.remove(pod, holder.nvidia_total());
            self.packing.remove_holder(pod, node);
            self.note_whether_settled(node);
        }
    }

    fn pod_changed(&mut self, old: Option<&Pod>, pod: &Pod, node: Option<NodeId>, now: Timestamp) {
        if old.is_none() {
            self.packing
                .learn(pod, &self.vendors.demands(pod, &Settings::every_vendor()).unwrap_or_default());
        }
        let left_pending = old.is_some_and(|old| old.phase == Phase::Pending) && pod.phase != Phase::Pending;
        if let Some(node) = node
            && left_pending
            && Holder::of(pod, &self.vendors).is_some()
        {
            self.ledgers[node].pause.observe(pod, now);
        }
    }

    fn object_changed(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        self.take_object(cluster, kind, key, object)
    }

    fn prepare(&mut self, cluster: &Cluster, _: &Pod, profile: usize) {
        self.shapes.settle(cluster, &self.ledgers);
        if self.settings[profile].packs {
            self.packing.refresh(cluster, &self.ledgers);
        }
    }

    fn classify(&self, pod: &Pod, profile: usize, class: &mut PodClass) {
        let settings = &self.settings[profile];
        class.picks_devices |= self.vendors.demands(pod, settings).is_ok_and(|demands| !demands.is_empty());
        class.tiered |= class.picks_devices || (settings.packs && self.packing.watches_over(pod));
        for name in pod.spec.requests.names().filter(|name| berth_model::is_extended(name)) {
            let mut unlisted = self.vendors.catalog.unlisted_resources(settings.nvidia, settings.ascend);
            class.managed_resources.extend(unlisted.find(|&unlisted| unlisted == name).cloned());
        }
    }
}

impl Filter for Devices {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let checked = foreign::check(cycle, &self.vendors.catalog)
            .and_then(|()| self.vendors.demands(cycle.pod, &self.settings[cycle.profile]))
            .and_then(|demands| demands.iter().try_for_each(|demand| self.check_quota(cycle, demand)));
        if let Err(reason) = checked {
            candidates.refuse_pod(reason);
        }
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        foreign::filter(cycle, &self.vendors.catalog, candidates);
        self.demands(cycle).iter().for_each(|demand| self.filter_for(cycle, demand, candidates));
    }
}

impl Score for Devices {
    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Packing && !cycle.class.picks_devices {
            return self.rank_cardless(cycle, nodes, scores);
        }
        for demand in self.demands(cycle) {
            match tier {
                // `H20` also matches an H200, but whoever wrote it meant an H20.
                Tier::Stated if !demand.wishes.models.is_empty() => {
                    let is_meant = |node| {
                        let pool = self.ledgers[node].pool(&demand.family).ok().flatten();
                        pool.is_some_and(|pool| {
                            pool.cards.iter().any(|card| demand.wishes.name_exactly(card))
                        })
                    };
                    let add = |node, is_meant| scores.add(node, if is_meant { 100.0 } else { 0.0 });
                    self.namesakes.ask(
                        demand.clone(),
                        (&self.shapes, &NodeSet::default()),
                        nodes,
                        is_meant,
                        add,
                    );
                }
                Tier::Packing => self.packer(cycle, &demand).rank(nodes, scores),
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

    fn assign(&self, cycle: &CycleContext, node: NodeId, assignment: &mut Assignment) {
        assignment.annotations = assignment.annotations.merged(&vendors::blank_leftovers(cycle.pod));
        for demand in self.demands(cycle) {
            if let Some((pool, picks)) = self.packer(cycle, &demand).picks(node) {
                self.vendors.assign(
                    cycle.pod,
                    &demand,
                    cycle.cluster.node_name(node),
                    pool,
                    &picks,
                    assignment,
                );
            }
        }
    }

    fn pre_bind(&self, booked: &CycleContext, node: NodeId) -> BindStep {
        let demand = self.demands(booked).into_iter().next();
        demand.map_or(BindStep::Ready, |demand| {
            handover::pre_bind(booked, node, &self.ledgers[node], &demand.family)
        })
    }
}

impl Reconcile for Devices {
    fn reconcile(&self, cluster: &Cluster, id: NodeId, now: Timestamp, result: &mut ReconcileResult) {
        let (ledger, Some(node)) = (&self.ledgers[id], cluster.node(id)) else { return };
        handover::tend(cluster, id, ledger, now, result);
        ledger.problems(node, &self.vendors, &mut result.problems);
        if let Some(until) = ledger.pause.until(now) {
            let text =
                format!("takes no device pods until {until:.0}, since several in a row failed admission");
            result.problems.push(Problem { kind: "paused", text });
            result.revisit_at(until);
        }
    }
}

impl Describe for Devices {
    fn remark(&self, cycle: &CycleContext, node: NodeId, remarks: &mut Vec<String>) {
        if cycle.class.tiered && !cycle.class.picks_devices {
            remarks.extend(self.remark_cardless(cycle, node));
        }
        remarks
            .extend(self.demands(cycle).iter().filter_map(|demand| self.packer(cycle, demand).remark(node)));
    }

    fn propose(&self, cycle: &CycleContext, proposals: &mut Vec<Proposal>) {
        proposals::propose(&self.vendors.catalog, cycle.pod, proposals);
    }

    fn report(&self, cluster: &Cluster, node: NodeId, now: Timestamp, report: &mut NodeReport) {
        report::write(&self.ledgers[node], cluster, node, now, report);
    }

    fn gauges(&self, cluster: &Cluster, node: Option<NodeId>, now: Timestamp, gauges: &mut Gauges) {
        match node {
            _ if !self.settings.iter().any(|settings| settings.hami_metrics) => {}
            Some(node) => hami::gauges::of_node(&self.ledgers[node], cluster, node, gauges),
            None => hami::gauges::of_quotas(&self.quotas, &self.vendors.catalog.nvidia, now, gauges),
        }
    }
}
