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
    Affects, Assignment, Attempt, Chores, Cluster, Custody, Gauges, Move, NodeId, NodeReport, NodeSet,
    PerNode, Plugin, Problem, Proposal, Scores, Sieve, Tier, Watch,
};
use berth_model::{Key, Kind, Node, OtherObject, Pod, Text};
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

use crate::{
    advice::extenders::Extender,
    setup::{Args, Built, per_profile},
};

#[derive(Default)]
struct Devices {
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

pub(crate) fn build(args: &[Args]) -> Built {
    let mut devices = Devices { settings: per_profile(args, Settings::read)?, ..Devices::default() };
    match CatalogSource::read(args)? {
        CatalogSource::File(catalog) => devices.vendors.catalog = *catalog,
        CatalogSource::ConfigMap(key) => devices.config_map = Some(key),
    }
    Extender::refuse_managers_of(args, |resource| {
        devices.settings.iter().any(|settings| devices.vendors.serves(resource, settings))
    })?;
    Ok(Box::new(devices))
}

impl Devices {
    /// Empty for a pod that wants no cards, or that the prefilter refuses.
    fn demands(&self, attempt: &Attempt) -> Vec<Demand> {
        self.vendors.demands(attempt.pod, &self.settings[attempt.profile]).unwrap_or_default()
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
    fn reads_annotation(&self, key: &str) -> bool {
        vendors::reads_annotation(key)
    }

    fn watches(&self) -> Vec<Watch> {
        self.watched_objects()
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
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

    fn pod_appeared(&mut self, pod: &Pod) {
        self.packing.learn(pod, &self.vendors.demands(pod, &Settings::every_vendor()).unwrap_or_default());
    }

    fn pod_left_pending(&mut self, pod: &Pod, node: NodeId, now: Timestamp) {
        if Holder::of(pod, &self.vendors).is_some() {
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

    fn take_custody(&self, pod: &Pod, profile: usize, custody: &mut Custody) {
        let settings = &self.settings[profile];
        custody.packed |= self.vendors.demands(pod, settings).is_ok_and(|demands| !demands.is_empty());
        custody.tiered |= custody.packed || (settings.packs && self.packing.watches_over(pod));
        for name in pod.spec.requests.names().filter(|name| berth_model::is_extended(name)) {
            let mut unlisted = self.vendors.catalog.unlisted_resources(settings.nvidia, settings.ascend);
            custody.resources.extend(unlisted.find(|&unlisted| unlisted == name).cloned());
        }
    }

    fn prefilter(&self, attempt: &Attempt, sieve: &mut Sieve) {
        let checked = foreign::check(attempt, &self.vendors.catalog)
            .and_then(|()| self.vendors.demands(attempt.pod, &self.settings[attempt.profile]))
            .and_then(|demands| demands.iter().try_for_each(|demand| self.check_quota(attempt, demand)));
        if let Err(reason) = checked {
            sieve.refuse_pod(reason);
        }
    }

    fn filter(&self, attempt: &Attempt, sieve: &mut Sieve) {
        foreign::filter(attempt, &self.vendors.catalog, sieve);
        self.demands(attempt).iter().for_each(|demand| self.filter_for(attempt, demand, sieve));
    }

    fn rank(&self, tier: Tier, attempt: &Attempt, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Packing && !attempt.custody.packed {
            return self.rank_cardless(attempt, nodes, scores);
        }
        for demand in self.demands(attempt) {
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
                Tier::Packing => self.packer(attempt, &demand).rank(nodes, scores),
                _ => {}
            }
        }
    }

    fn remark(&self, attempt: &Attempt, node: NodeId, remarks: &mut Vec<String>) {
        if attempt.custody.tiered && !attempt.custody.packed {
            remarks.extend(self.remark_cardless(attempt, node));
        }
        remarks.extend(
            self.demands(attempt).iter().filter_map(|demand| self.packer(attempt, demand).remark(node)),
        );
    }

    fn propose(&self, attempt: &Attempt, proposals: &mut Vec<Proposal>) {
        proposals::propose(&self.vendors.catalog, attempt.pod, proposals);
    }

    fn assign(&self, attempt: &Attempt, node: NodeId, assignment: &mut Assignment) {
        assignment.annotations = assignment.annotations.merged(&vendors::blank_leftovers(attempt.pod));
        for demand in self.demands(attempt) {
            if let Some((pool, picks)) = self.packer(attempt, &demand).picks(node) {
                self.vendors.assign(
                    attempt.pod,
                    &demand,
                    attempt.cluster.node_name(node),
                    pool,
                    &picks,
                    assignment,
                );
            }
        }
    }

    fn next_move(&self, booked: &Attempt, node: NodeId) -> Move {
        let demand = self.demands(booked).into_iter().next();
        demand.map_or(Move::Ready, |demand| {
            handover::next_move(booked, node, &self.ledgers[node], &demand.family)
        })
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

    fn reconcile(&self, cluster: &Cluster, id: NodeId, now: Timestamp, chores: &mut Chores) {
        let (ledger, Some(node)) = (&self.ledgers[id], cluster.node(id)) else { return };
        handover::tend(cluster, id, ledger, now, chores);
        ledger.problems(node, &self.vendors, &mut chores.problems);
        if let Some(until) = ledger.pause.until(now) {
            let text =
                format!("takes no device pods until {until:.0}, since several in a row failed admission");
            chores.problems.push(Problem { kind: "paused", text });
            chores.revisit_at(until);
        }
    }
}
