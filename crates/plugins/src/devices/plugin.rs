//! The devices plugin's state, and how it follows nodes, pods, quotas and ConfigMaps.

use berth_engine::{
    Affects, Cluster, CycleContext, ExtensionPoints, NodeId, NodeSet, PerNode, Placement, Plugin, PodClass,
    RequestKey, Watch,
};
use berth_model::{Key, Kind, Node, OtherObject, Phase, Pod, Text, tree::Fault};
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::{
    cards::{CardRequest, SearchBudget, Shortfall},
    handover,
    holder::{Holder, Stage},
    ledger::{self, Ledger},
    packing::{NodeRanker, Packing},
    quota::Quotas,
    shapes::{ShapeCache, Shapes},
    vendors::{self, ConfigSource, Settings, VENDORS, Vendors, entries, hami::lock},
};
use crate::{
    config::{Args, per_profile},
    load::{BusyCards, CARD_LOAD},
    resource_quota::RESOURCE_QUOTA,
};

const CONFIG_MAP: Kind = Kind::core("ConfigMap", "configmaps");

#[derive(Default)]
pub(crate) struct Devices {
    /// By profile.
    pub(super) settings: Vec<Settings>,
    pub(super) config: ConfigSource,
    pub(super) vendors: Vendors,
    pub(super) ledgers: PerNode<Ledger>,
    pub(super) shapes: Shapes,
    /// Whether a node has room for a request.
    pub(super) fits: ShapeCache<CardRequest, Result<(), Shortfall>>,
    /// Whether it has none, without the reason.
    pub(super) is_full: ShapeCache<CardRequest, bool>,
    /// What the current cycle may still spend on pods with several containers.
    pub(super) search_budget: SearchBudget,
    /// Whether a node has exactly the model that a request names.
    pub(super) has_model: ShapeCache<CardRequest, bool>,
    packing: Packing,
    busy: BusyCards,
    /// The nodes with a lock, an interrupted hand-over, or a pod whose hand-over is not finished.
    pub(super) handing_over: NodeSet,
    /// The nodes that are paused, and some that have been.
    pub(super) ever_paused: NodeSet,
    /// The nodes with cards to which a request must be resized.
    pub(super) resizing: NodeSet,
    pub(super) quotas: Quotas,
    /// The numbers of the cards to leave alone, by node name.
    excluded: FxHashMap<Text, Vec<u32>>,
}

pub(crate) fn build(args: &[Args]) -> Result<Devices, Fault> {
    let settings = per_profile(args, vendors::read_settings)?;
    let (config, vendors) = ConfigSource::read(args)?;
    Ok(Devices { settings, vendors, config, ..Devices::default() })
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
        vendors::reads_annotation(key) || key == CARD_LOAD
    }

    fn tracks_handover(&self, key: &str) -> bool {
        vendors::tracks_handover(key)
    }

    fn request_keys(&self) -> Vec<RequestKey> {
        self.keys_of_requests()
    }

    fn warn(&self, pod: &Pod, profile: usize, warnings: &mut Vec<String>) {
        self.warn_of_request(pod, profile, warnings);
    }

    fn watches(&self) -> Vec<Watch> {
        let config_maps = |namespace: &str| Watch { kind: CONFIG_MAP, namespace: Some(namespace.into()) };
        let mut watches = Vec::new();
        for (vendor, spec) in VENDORS.iter().enumerate() {
            if self.settings.iter().any(|settings| settings.enables(vendor)) {
                let config = spec.hami_section.and(self.config.config_map());
                watches.extend(config.map(|key| config_maps(&key.namespace)));
                watches.extend(spec.exclusions.map(|(namespace, _)| config_maps(namespace)));
                watches.push(Watch { kind: RESOURCE_QUOTA, namespace: None });
            }
        }
        watches
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, now: Timestamp) {
        // The cards are read again only if they may have changed. The lock and load readings change far more often.
        fn inventory(node: &Node) -> impl PartialEq {
            let describes_cards = |key: &str| vendors::reads_annotation(key) && !lock::is_key(key);
            let annotations = node.annotations.iter().filter(|(key, _)| describes_cards(key));
            let listed = Vec::from_iter(node.allocatable.names());
            (Vec::from_iter(annotations), &node.capacity, listed, node.labels.get(vendors::INSTANCE_TYPE))
        }
        self.busy.node_changed(id, new, now);
        if old.map(inventory) != new.map(inventory) {
            self.register(id, new);
        }
        self.mark_busy(id);
        let ledger = &mut self.ledgers[id];
        handover::node_changed(ledger, old, new, now);
        if new.is_none() {
            ledger.pause = Default::default();
        }
        self.update_handing_over(id);
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.count_in_shape(pod, node, 1);
        if let Some(holder) = Holder::of(pod, &self.vendors) {
            self.quotas.add(pod, &holder);
            self.packing.replicas.add(pod, node);
            self.ledgers[node].add(holder);
            self.update_handing_over(node);
        }
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.count_in_shape(pod, node, -1);
        if let Some(holder) = self.ledgers[node].remove(&pod.key) {
            self.quotas.remove(pod, &holder);
            self.packing.replicas.remove(pod, node);
            self.update_handing_over(node);
        }
    }

    fn pod_changed(&mut self, old: Option<&Pod>, pod: &Pod, node: Option<NodeId>, now: Timestamp) {
        if old.is_none() {
            self.packing.learn(pod, &self.vendors.requests(pod, &Settings::default()).unwrap_or_default());
        }
        let left_pending = old.is_some_and(|old| old.phase == Phase::Pending) && pod.phase != Phase::Pending;
        if let Some(node) = node
            && left_pending
            && Holder::of(pod, &self.vendors).is_some()
        {
            self.ledgers[node].pause.observe(pod, now);
            if self.ledgers[node].pause.until(now).is_some() {
                self.ever_paused.insert(node);
            }
        }
        if let Some(node) = node {
            handover::pod_changed(&mut self.ledgers[node], &self.vendors, old, pod, now);
        }
    }

    fn pod_deleted(&mut self, placement: &Placement, now: Timestamp) {
        handover::pod_deleted(&mut self.ledgers[placement.node], placement, now);
    }

    fn pods_listed(&mut self, cluster: &Cluster, now: Timestamp) {
        for node in cluster.nodes().iter() {
            handover::pods_listed(&mut self.ledgers[node], cluster, now);
        }
    }

    fn object_changed(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let json = || object.map(OtherObject::decode::<Value>).transpose().map_err(|fault| fault.to_string());
        let exclusions = VENDORS.iter().filter_map(|spec| spec.exclusions).find(|it| key.namespace == it.0);
        let excludes = exclusions.and_then(|(_, prefix)| key.name.strip_prefix(prefix));
        match (kind, excludes) {
            (RESOURCE_QUOTA, _) => self.quotas.set(key, object, &self.vendors),
            (CONFIG_MAP, _) if self.config.config_map() == Some(key) => self.reconfigure(cluster, json()?),
            (CONFIG_MAP, Some(node)) => self.exclude(cluster, node, &json()?.unwrap_or_default()),
            (CONFIG_MAP, None) if object.is_some() => self.config.check_other(key).map(|()| Affects::Nothing),
            _ => Ok(Affects::Nothing),
        }
    }

    fn nodes_affected_by(&self, cluster: &Cluster, kind: Kind, key: &Key, nodes: &mut NodeSet) {
        if kind == CONFIG_MAP && self.config.config_map() == Some(key) {
            nodes.add_all(cluster.nodes());
        }
    }

    fn prepare(&mut self, cluster: &Cluster, _: &Pod, profile: usize, now: Timestamp) {
        self.search_budget = SearchBudget::full();
        self.busy.expire(now).into_iter().for_each(|node| self.mark_busy(node));
        self.shapes.refresh(cluster, &self.ledgers);
        if self.settings[profile].packs {
            self.packing.refresh(&self.shapes, &self.ledgers);
        }
    }

    fn classify(&self, pod: &Pod, profile: usize, class: &mut PodClass) {
        let settings = &self.settings[profile];
        class.picks_devices |= self.vendors.requests(pod, settings).is_ok_and(|it| !it.is_empty());
        class.tiered |= class.picks_devices || (settings.packs && self.packing.ranks_without_cards(pod));
        let unlisted = pod.spec.requests.names().filter(|name| self.vendors.is_unlisted(name, settings));
        class.managed_resources.extend(unlisted.cloned());
    }
}

impl Devices {
    /// Whether some profile books this resource on cards.
    pub(crate) fn serves(&self, resource: &str) -> bool {
        self.settings.iter().any(|settings| self.vendors.serves(resource, settings))
    }

    /// The pod's requests. Empty for a pod that wants no cards, or that the prefilter refuses.
    pub(super) fn requests(&self, cycle: &CycleContext) -> Vec<CardRequest> {
        let settings = &self.settings[cycle.profile];
        let mut requests = self.vendors.requests(cycle.pod, settings).unwrap_or_default();
        requests.iter_mut().for_each(|request| request.avoids_busy_cards = settings.avoids_busy_cards);
        requests
    }

    pub(super) fn ranker<'a>(&'a self, cycle: &'a CycleContext<'a>) -> NodeRanker<'a> {
        NodeRanker { packing: &self.packing, shapes: &self.shapes, ledgers: &self.ledgers, cycle }
    }

    /// Reads a node's cards anew.
    fn register(&mut self, id: NodeId, node: Option<&Node>) {
        let excluded = node.and_then(|node| self.excluded.get(&node.name));
        self.ledgers[id].register(node, &self.vendors, excluded.map_or(&[], Vec::as_slice));
        let resizes =
            self.ledgers[id].readable_pools().any(|(family, _)| family.spec().rules.resize.is_some());
        self.resizing.set(id, resizes);
        self.mark_busy(id);
        self.packing.inventory_changed();
    }

    /// Only a device plugin's own pod changes the shape of a node without cards.
    fn count_in_shape(&mut self, pod: &Pod, node: NodeId, sign: i32) {
        let vendor = ledger::plugin_of(pod, self.config.config_map());
        if let Some(vendor) = vendor {
            let count = &mut self.ledgers[node].plugin_pods[vendor];
            *count = count.saturating_add_signed(sign);
        }
        if vendor.is_some() || self.ledgers[node].readable_pools().next().is_some() {
            self.shapes.invalidate(node);
        }
    }

    /// Marks the node's busy cards, which are a part of its shape.
    fn mark_busy(&mut self, node: NodeId) {
        self.ledgers[node].mark_busy(|card| self.busy.contains(node, card));
        self.shapes.invalidate(node);
    }

    fn update_handing_over(&mut self, node: NodeId) {
        let ledger = &self.ledgers[node];
        let has_unsettled_pod = ledger.holders.iter().any(|it| it.stage != Stage::Settled);
        self.handing_over
            .set(node, ledger.lock.is_some() || ledger.interruption().is_some() || has_unsettled_pod);
    }

    fn reconfigure(&mut self, cluster: &Cluster, config_map: Option<Value>) -> Result<Affects, String> {
        let was_malformed = self.config.fault().is_some();
        let vendors = self.config.update(config_map.as_ref())?;
        if vendors == self.vendors {
            return Ok(if was_malformed { Affects::Pods } else { Affects::Nothing });
        }
        // What a pod without a record is assumed to hold depends on the resource names.
        let placed = || cluster.pods().filter_map(|pod| cluster.placement(&pod.key));
        placed().for_each(|placed| self.remove_pod(&placed.pod, placed.node));
        self.vendors = vendors;
        // So do the cards that are derived from a node's capacity, and MIG geometries come from the configuration.
        cluster.nodes().iter().for_each(|id| self.register(id, cluster.node(id)));
        placed().for_each(|placed| self.add_pod(&placed.pod, placed.node));
        self.vendors.isolation_warning().map_or(Ok(Affects::PodsAndNodes), |warning| Err(warning.into()))
    }

    fn exclude(&mut self, cluster: &Cluster, node: &str, config_map: &Value) -> Result<Affects, String> {
        let listed = || entries(config_map["data"]["gpus"].as_str());
        let cards: Vec<_> = listed().filter_map(|entry| entry.parse().ok()).collect();
        let bad_entry = listed().find(|entry| entry.parse::<u32>().is_err());
        if cards.is_empty() {
            self.excluded.remove(node);
        } else {
            self.excluded.insert(node.into(), cards);
        }
        if let Some(id) = cluster.node_id(node) {
            self.register(id, cluster.node(id));
        }
        bad_entry.map_or(Ok(Affects::Pods), |entry| {
            Err(format!("skipping {entry:?}, which is not a card's number"))
        })
    }
}
