//! The plugin's state, and how it follows claims, slices, classes, taint rules, nodes and pods.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use berth_engine::{
    Affects, Cluster, CycleContext, ExtensionPoints, NodeId, NodeSet, Plugin, PodClass, Watch,
};
use berth_model::{Key, Kind, Node, OtherObject, Pod, Text, tree::Fault};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    allocator::{Allocator, Cache},
    budget::Budget,
    catalog::Catalog,
    claims::{self, Claims, Entry},
    extended,
    inventory::Inventory,
    objects::{CLAIM, CLASS, Claim, PoolName, SLICE, TAINT_RULE},
    pool::Stage,
};
use crate::{
    config::{Args, Built, per_profile},
    index::{Delta, decode},
};

const NAME: &str = "DynamicResources";

/// An annotation of a pod that is giving its claims back. See `writes`.
pub(super) const WITHDRAWING: &str = "berth.scheduler/withdrawing";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    /// Accepted and ignored: the search is bounded by steps, not by time.
    #[serde(rename = "filterTimeout")]
    _filter_timeout: Option<IgnoredAny>,
    binding_timeout: Option<Text>,
}

pub(super) struct Settings {
    /// How long after its allocation a claim's binding conditions must be met.
    pub(super) binding_timeout: SignedDuration,
    packs: bool,
}

impl Settings {
    fn read(args: &Args) -> Result<Self, Fault> {
        let text = args.read::<Arguments>(NAME)?.binding_timeout.unwrap_or("10m".into());
        let binding_timeout = text.parse().ok().filter(SignedDuration::is_positive).unwrap_or_else(|| {
            let cause = format!("ignored: {text:?} is not a duration above zero, such as 10m");
            args.warn(args.locate(NAME, Fault::new(cause).under("bindingTimeout")));
            SignedDuration::from_mins(10)
        });
        Ok(Self { binding_timeout, packs: args.scores_as("GPUPacking") })
    }
}

/// By driver and model: a pool, and the index of such a card in it. Each scrape asks once for every waiting pod.
type Examples = BTreeMap<(Text, Text), Option<(PoolName, usize)>>;

#[derive(Default)]
pub(super) struct DynamicResources {
    /// By profile.
    pub(super) settings: Vec<Settings>,
    pub(super) catalog: Catalog,
    pub(super) inventory: Inventory,
    pub(super) claims: Claims,
    pub(super) cache: RefCell<Cache>,
    /// What the current cycle has spent.
    pub(super) budget: Budget,
    /// The pools in which a pod has waited in vain for a claim to be freed, since the last cycle.
    pub(super) stuck: RefCell<BTreeSet<PoolName>>,
    pub(super) examples: RefCell<Examples>,
    /// The kinds that Berth's role does not let it list, in the plural. Nothing can be allocated without them.
    pub(super) forbidden: BTreeSet<&'static str>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(DynamicResources { settings: per_profile(args, Settings::read)?, ..Default::default() }))
}

impl Plugin for DynamicResources {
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
        key == WITHDRAWING || key.starts_with(claims::MEMO)
    }

    fn watches(&self) -> Vec<Watch> {
        [CLAIM, SLICE, CLASS, TAINT_RULE].map(|kind| Watch { kind, namespace: None }).into()
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        if old.map(|node| &node.labels) != new.map(|node| &node.labels) {
            self.inventory.node_changed(id, new);
            self.cache.get_mut().node_changed(id);
        }
    }

    fn object_changed(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let pods_if = |has_changed| if has_changed { Affects::Pods } else { Affects::Nothing };
        match kind {
            CLAIM => self.set_claim(cluster, key, object),
            SLICE | CLASS | TAINT_RULE if *key == Key::FORBIDDEN => match object {
                Some(_) if self.forbidden.insert(kind.plural) => Err(format!(
                    "these credentials may not list {}, so no claim can be allocated",
                    kind.plural
                )),
                Some(_) => Ok(Affects::Nothing),
                None => Ok(pods_if(self.forbidden.remove(kind.plural))),
            },
            // An object that cannot be read counts as absent, so that nothing is allocated by its last version.
            SLICE => {
                let (slice, read) = split(decode(object));
                let changed = self.inventory.set_slice(cluster, &key.name, slice);
                changed.iter().for_each(|(pool, nodes)| self.cache.get_mut().devices_changed(pool, nodes));
                self.examples.get_mut().clear();
                self.catalog.selectors.trim(self.inventory.devices);
                read.map(|()| pods_if(!changed.is_empty()))
            }
            CLASS => {
                let (class, read) = split(decode(object));
                if !self.catalog.set_class(&key.name, class) {
                    return read.map(|()| Affects::Nothing);
                }
                self.cache.take();
                // It may serve an extended resource, for which other filters have refused pods.
                read.map(|()| Affects::PodsAndNodes)
            }
            TAINT_RULE => {
                let has_changed = self.catalog.set_rule(&key.name, decode(object)?);
                if has_changed {
                    self.cache.take();
                }
                Ok(pods_if(has_changed))
            }
            _ => Ok(Affects::Nothing),
        }
    }

    fn nodes_affected_by(&self, cluster: &Cluster, kind: Kind, key: &Key, nodes: &mut NodeSet) {
        match kind {
            CLAIM => self
                .pods_of(key)
                .iter()
                .filter_map(|pod| cluster.placement(pod))
                .for_each(|it| nodes.insert(it.node)),
            SLICE => self.inventory.pool_of(&key.name).iter().for_each(|pool| nodes.add_all(&pool.nodes)),
            _ => {}
        }
    }

    fn add_pod(&mut self, pod: &Pod, _: NodeId) {
        for (key, memo) in claims::used_by(pod) {
            self.change_claim(&key, |entry| entry.add_pod(pod, memo));
        }
    }

    fn remove_pod(&mut self, pod: &Pod, _: NodeId) {
        for (key, _) in claims::used_by(pod) {
            self.change_claim(&key, |entry| entry.remove_pod(pod));
        }
    }

    fn prepare(&mut self, _: &Cluster, _: &Pod, _: usize, _: Timestamp) {
        self.budget = Budget::default();
        // Their claims count as staying again, so that pods are refused or preempt rather than wait once more.
        for name in self.stuck.take() {
            let holdings = self.inventory.pool(&name).into_iter().flat_map(|pool| &pool.holdings);
            let leaving = holdings.filter(|it| it.stage == Stage::Leaving).map(|it| it.claim.clone());
            leaving.collect::<Vec<_>>().iter().for_each(|claim| self.change_claim(claim, Entry::stay));
        }
    }

    fn classify(&self, pod: &Pod, _: usize, class: &mut PodClass) {
        let served = extended::served(pod, &self.catalog);
        class.supplied_resources.extend(served.iter().map(|&(resource, _)| resource.clone()));
        if !served.is_empty() || !pod.spec.resource_claims.is_empty() {
            (class.picks_devices, class.tiered) = (true, true);
        }
    }
}

fn split<T>(decoded: Result<Option<T>, String>) -> (Option<T>, Result<(), String>) {
    decoded.map_or_else(|cause| (None, Err(cause)), |object| (object, Ok(())))
}

impl DynamicResources {
    pub(super) fn allocator<'a>(&'a self, cycle: &CycleContext<'a>) -> Allocator<'a> {
        let Self { inventory, catalog, budget, .. } = self;
        let packs = self.settings[cycle.profile].packs;
        Allocator { cluster: cycle.cluster, inventory, catalog, budget, packs, kept: &[] }
    }

    /// A claim that cannot be read keeps its last version, and so its devices.
    fn set_claim(
        &mut self,
        cluster: &Cluster,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let claim = object.map(Claim::decode).transpose()?;
        let consumers = claim.iter().flat_map(|claim| &claim.consumers);
        let pods = consumers.filter_map(|it| cluster.pod(&Key::new(key.namespace.clone(), it.name.clone())));
        let unbooked = pods.filter(|pod| pod.needs_node() && cluster.placement(&pod.key).is_none());
        let affects = Affects::Unbooked(unbooked.map(|pod| pod.key.clone()).collect());
        self.change_claim(key, |entry| entry.set_claim(claim));
        Ok(affects)
    }

    fn change_claim(&mut self, key: &Key, change: impl FnOnce(&mut Entry)) {
        let ([before, after], cache) = (self.claims.change(key, change), self.cache.get_mut());
        if before != after {
            let removed = before.iter().map(|holding| (holding, Delta::Remove));
            for (holding, delta) in removed.chain(after.iter().map(|holding| (holding, Delta::Add))) {
                self.inventory.update(holding, delta, |pool| cache.usage_changed(pool));
            }
        }
    }
}
