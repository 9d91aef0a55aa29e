//! The list of vendors, and the rules that hold for all of them.

use std::sync::LazyLock;

use berth_engine::{Assignment, Reason};
use berth_model::{Amount, Labels, Node, Pod, Text, tree::Fault};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::{
    ascend, gpushare, hami, nvidia,
    quota_resource::QuotaResource,
    rows,
    settings::Settings,
    vendor::{Allocation, FamilySpec, HandoverKind, Record, Vendor, VendorSpec, invalid},
};
use crate::devices::{
    cards::{CardRequest, ContainerRequest, Family},
    limits::{MAX_CONTAINERS, MAX_DEVICES},
};

/// Every vendor that Berth serves. [`Family::vendor`] is an index into this.
pub(crate) const VENDORS: &[VendorSpec] = &[
    nvidia::SPEC,
    ascend::SPEC,
    gpushare::SPEC,
    rows::CAMBRICON,
    rows::HYGON,
    rows::ILUVATAR,
    rows::MOORE_THREADS,
    rows::METAX,
    rows::ENFLAME,
    rows::KUNLUNXIN_XPU,
    rows::KUNLUNXIN_VXPU,
    rows::AWS_NEURON,
    rows::AMD,
    rows::BIREN,
    rows::VASTAI,
];

impl Family {
    pub(crate) fn spec(&self) -> &'static VendorSpec {
        &VENDORS[self.vendor]
    }
}

impl Settings {
    /// Whether the profile enables a vendor that HAMi's device configuration describes.
    pub(crate) fn reads_device_config(&self) -> bool {
        VENDORS.iter().enumerate().any(|(at, spec)| spec.hami_section.is_some() && self.enables(at))
    }
}

pub(crate) fn reads_annotation(key: &str) -> bool {
    static NAMED: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
        let keys = |it: &VendorSpec| {
            [it.annotations, it.selectors.concat().as_flattened(), it.reads, it.records].concat()
        };
        VENDORS.iter().flat_map(keys).collect()
    });
    hami::reads_annotation(key) || has_record_prefix(key) || NAMED.contains(key)
}

/// One plugin leaves its list of devices to allocate intact, so that list counts as a record.
pub(crate) fn tracks_handover(key: &str) -> bool {
    hami::tracks_handover(key) && key != rows::LASTING_COPY
}

fn has_record_prefix(key: &str) -> bool {
    VENDORS.iter().filter_map(|spec| spec.record_prefix).any(|prefix| key.starts_with(prefix))
}

/// Empty values for the records that an unbound pod already carries, which would count once it is bound.
pub(crate) fn blank_stale_records(pod: &Pod) -> Labels {
    let keys = pod.annotations.iter().filter(|(_, value)| !value.is_empty()).map(|(key, _)| key);
    let is_named = |key| VENDORS.iter().any(|spec| spec.records.contains(&key));
    keys.filter(|key| hami::is_record(key) || has_record_prefix(key) || is_named(key))
        .map(|key| (key, ""))
        .collect()
}

/// The commands in a container's `postStart` hook that affect scheduling.
pub fn hook_commands() -> impl Iterator<Item = &'static str> {
    VENDORS.iter().filter_map(|spec| spec.hook_command)
}

/// A word in the pod name or labels of each device plugin that reads its service account token only once.
pub fn plugins_with_expiring_tokens() -> impl Iterator<Item = &'static str> {
    VENDORS.iter().filter_map(|spec| spec.expiring_token)
}

/// The sections of protocols that HAMi has given up, and the keys there that name a resource.
const UNSERVED_KEYS: [(&str, &[&str]); 2] = [
    ("iluvatar", &["resourceCountName", "resourceMemoryName", "resourceCoreName"]),
    ("enflame", &["resourceNameVGCU", "resourceNameVGCUPercentage"]),
];

fn unserved_names(config: &Value) -> Vec<Text> {
    let names =
        UNSERVED_KEYS.iter().flat_map(|(section, keys)| keys.iter().map(move |key| &config[section][key]));
    names.filter_map(Value::as_str).map(Text::from).collect()
}

/// Some vendors, as a bit for each one's index.
type VendorSet = u64;

/// The vendors that have a resource, and those of them whose nodes need not list it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Owners {
    all: VendorSet,
    unlisted: VendorSet,
}

/// All of [`VENDORS`], built from one device configuration. The indexes keep a pod from costing anything in the
/// vendors that it does not name.
#[derive(PartialEq)]
pub(crate) struct Vendors {
    served: Vec<Box<dyn Vendor>>,
    /// The names that the configuration gives to resources which Berth does not serve.
    unserved: Vec<Text>,
    by_resource: FxHashMap<Text, Owners>,
    by_record_key: FxHashMap<Text, VendorSet>,
    /// The vendors that name no record keys.
    keyless: VendorSet,
    /// For each annotation that a pod's author may write, the vendors that read it.
    by_annotation: FxHashMap<Text, VendorSet>,
    quota_resources: Vec<QuotaResource>,
}

/// The annotations that a pod's author may write for a family.
fn pod_annotations(vendor: &dyn Vendor, family: &Family) -> impl Iterator<Item = Text> + use<> {
    let spec = family.spec();
    let policies = hami::POLICY_ANNOTATIONS.iter().filter(|_| spec.hami_section.is_some());
    spec.annotations
        .iter()
        .chain(policies)
        .map(|&key| Text::new_static(key))
        .chain(vendor.pod_annotations(family))
}

impl Default for Vendors {
    fn default() -> Self {
        Self::build(&Value::Null).expect("the built-in configuration is valid")
    }
}

impl Vendors {
    pub(super) fn build(config: &Value) -> Result<Self, Fault> {
        let build = |(vendor, spec): (usize, &VendorSpec)| match spec.hami_section {
            Some(key) => (spec.build)(vendor, &config[key]).map_err(|fault| fault.under(key)),
            None => (spec.build)(vendor, &Value::Null),
        };
        let served: Vec<_> = VENDORS.iter().enumerate().map(build).collect::<Result<_, _>>()?;
        let mut by_resource = FxHashMap::<_, Owners>::default();
        let (mut by_record_key, mut keyless, mut by_annotation) =
            (FxHashMap::default(), 0, FxHashMap::default());
        for (at, (vendor, spec)) in served.iter().zip(VENDORS).enumerate() {
            let (bit, record_keys) = (1 << at, vendor.record_keys());
            if let HandoverKind::BySize { resource, .. } = spec.handover {
                by_resource.entry(resource.into()).or_default().all |= bit;
            }
            for family in vendor.families() {
                for name in family.counts.iter().chain(family.unlisted()) {
                    by_resource.entry(name.clone()).or_default().all |= bit;
                }
                family
                    .unlisted()
                    .for_each(|name| by_resource.entry(name.clone()).or_default().unlisted |= bit);
                pod_annotations(&**vendor, &family.family)
                    .for_each(|key| *by_annotation.entry(key).or_default() |= bit);
            }
            keyless |= if record_keys.is_empty() { bit } else { 0 };
            record_keys.into_iter().for_each(|key| *by_record_key.entry(key).or_default() |= bit);
        }
        let (unserved, quota_resources) =
            (unserved_names(config), served.iter().flat_map(|it| it.quota_resources()).collect());
        Ok(Self { served, unserved, by_resource, by_record_key, keyless, by_annotation, quota_resources })
    }

    fn among(&self, mut set: VendorSet) -> impl Iterator<Item = &dyn Vendor> {
        std::iter::from_fn(move || {
            let vendor = self.served.get(set.trailing_zeros() as usize)?;
            set &= set - 1;
            Some(&**vendor)
        })
    }

    fn owners(&self, resource: &str) -> Owners {
        self.by_resource.get(resource).copied().unwrap_or_default()
    }

    /// The vendors of the pod's resources.
    fn named_by(&self, pod: &Pod) -> VendorSet {
        pod.spec.requests.names().fold(0, |set, name| set | self.owners(name).all)
    }

    pub(crate) fn of(&self, family: &Family) -> &dyn Vendor {
        &*self.served[family.vendor]
    }

    /// The family's sets of resource names. Most have one.
    pub(crate) fn specs_of(&self, family: &Family) -> impl Iterator<Item = &FamilySpec> {
        self.of(family).families().iter().filter(move |spec| spec.family == *family)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn Vendor> {
        self.served.iter().map(Box::as_ref)
    }

    pub(crate) fn enabled(&self, settings: &Settings) -> impl Iterator<Item = &dyn Vendor> {
        self.iter().enumerate().filter(|&(at, _)| settings.enables(at)).map(|(_, vendor)| vendor)
    }

    pub(crate) fn families(&self) -> impl Iterator<Item = &FamilySpec> {
        self.iter().flat_map(Vendor::families)
    }

    /// The annotations that a pod's author may write, once for each family that reads them.
    pub(crate) fn pod_annotations(&self) -> impl Iterator<Item = Text> {
        self.families().flat_map(|spec| pod_annotations(self.of(&spec.family), &spec.family))
    }

    /// The families that read this annotation from a pod's author.
    pub(crate) fn readers_of(&self, key: &str) -> impl Iterator<Item = &FamilySpec> {
        let families =
            self.among(self.by_annotation.get(key).copied().unwrap_or(0)).flat_map(Vendor::families);
        families.filter(move |spec| pod_annotations(self.of(&spec.family), &spec.family).any(|it| it == key))
    }

    pub(crate) fn quota_resources(&self) -> &[QuotaResource] {
        &self.quota_resources
    }

    /// Adds a sentence for each resource of the pod that is accepted and has no effect.
    pub(crate) fn warn(&self, pod: &Pod, settings: &Settings, into: &mut Vec<String>) {
        let vendors = (self.keyless | self.named_by(pod)) & !settings.disabled;
        self.among(vendors).for_each(|vendor| vendor.warn(pod, into));
    }

    /// What the pod's annotations say that it holds.
    pub(crate) fn records(&self, pod: &Pod) -> Vec<Record> {
        let mut records = Vec::new();
        self.among(self.keyless).for_each(|vendor| vendor.held(pod, &mut records));
        let keyed = pod.annotations.iter().filter_map(|(key, _)| self.by_record_key.get(key));
        if let keyed @ 1.. = keyed.fold(0, |set, vendors| set | vendors) {
            // A vendor whose chips may have any name has taken these lists for its own.
            records
                .retain(|it| !self.by_record_key.contains_key(&hami::list::allocated_key(&it.family.chip)));
            self.among(keyed).for_each(|vendor| vendor.held(pod, &mut records));
        }
        records
    }

    /// Whether the resource belongs to a vendor that the profile enables, and nodes need not list it.
    pub(crate) fn is_unlisted(&self, resource: &str, settings: &Settings) -> bool {
        self.owners(resource).unlisted & !settings.disabled != 0
    }

    /// Whether the configuration gives this name to a resource of a vendor that Berth does not serve.
    pub(super) fn is_unserved(&self, resource: &str) -> bool {
        self.unserved.iter().any(|name| name == resource)
    }

    /// Whether the pod asks for a resource that nodes do not list, and so needs a scheduler that books cards.
    pub(crate) fn asks_for_unlisted(&self, pod: &Pod, settings: &Settings) -> bool {
        pod.spec.requests.amounts().any(|(name, _)| self.is_unlisted(name, settings))
    }

    pub(crate) fn family_of(&self, request: &CardRequest) -> Option<&FamilySpec> {
        self.of(&request.family).families().iter().find(|it| it.listed().contains(&request.resource))
    }

    /// One request for each family that the pod asks for. The error is a request that can never work.
    pub(crate) fn requests(&self, pod: &Pod, settings: &Settings) -> Result<Vec<CardRequest>, Reason> {
        let mut requests = Vec::new();
        self.among(self.named_by(pod) & !settings.disabled)
            .try_for_each(|vendor| vendor.request(pod, settings, &mut requests))?;
        for request in &mut requests {
            check_size(request)?;
            if !pod.annotations.is_empty() {
                self.served[request.family.vendor].select(pod, settings, request)?;
            }
        }
        if let [first, second, ..] = requests.as_slice() {
            let what = format!("pod asks for both {} and {}", first.resource, second.resource);
            let mixed = invalid(what, "Sharing plugins hand over one kind of card to a pod; split it in two");
            if requests.iter().any(|request| request.is_slice) {
                return Err(mixed);
            }
            requests.iter_mut().for_each(|request| request.unshareable = Some(mixed.clone()));
        }
        // An unshareable slice fits no node, except that a plugin that matches by size serves it on a lone card.
        let slices =
            requests.iter().filter(|request| request.is_slice && !request.family.spec().matches_by_size());
        slices.filter_map(|request| request.unshareable.clone()).next().map_or(Ok(requests), Err)
    }

    /// What a placed pod is assumed to hold if it has no record, whichever scheduler placed it.
    pub(crate) fn assumed_requests(&self, pod: &Pod) -> Vec<(Family, Vec<ContainerRequest>)> {
        let mut assumed = Vec::new();
        for vendor in self.among(self.named_by(pod)) {
            let mut requests = Vec::new();
            match vendor.request(pod, &Settings::default(), &mut requests) {
                Ok(()) => assumed.extend(requests.into_iter().map(|it| (it.family, it.containers))),
                Err(_) => vendor.assume(pod, &mut assumed),
            }
        }
        assumed
    }

    /// Whether the resource belongs to a vendor that the profile enables.
    pub(crate) fn serves(&self, resource: &str, settings: &Settings) -> bool {
        self.owners(resource).all & !settings.disabled != 0
    }

    /// The count resource that a node lists for a family, with its capacity.
    pub(crate) fn count_capacity(&self, family: &Family, node: &Node) -> Option<(&str, Amount)> {
        let names = self.specs_of(family).flat_map(|it| &it.counts);
        let listed = names.map(|name| (name.as_str(), node.capacity.amount(name)));
        listed.filter(|&(_, capacity)| capacity > 0).max_by_key(|&(_, capacity)| capacity)
    }

    /// Writes the Binding's annotations. Warns of a missing runtime class, which only a webhook can set.
    pub(crate) fn write(&self, allocation: &Allocation, into: &mut Assignment) {
        let class = self.family_of(allocation.request).map_or("", |family| &family.runtime_class);
        if !class.is_empty() && allocation.pod.spec.runtime_class.is_empty() {
            let warning =
                format!("HAMi's configuration expects runtimeClassName: {class}, which this pod lacks");
            into.warnings.push(warning);
        }
        self.served[allocation.request.family.vendor].write(allocation, into);
    }

    /// A warning if the configuration asks for isolation that only a webhook can give.
    pub(crate) fn isolation_warning(&self) -> Option<&'static str> {
        self.families().any(|family| family.overwrite_env).then_some(
            "overwriteEnv needs HAMi's webhook or Berth's; without one, a container that asks for no card may see them all",
        )
    }
}

/// Refuses a request with too many containers or cards. One container cannot get more cards than a node has.
fn check_size(CardRequest { containers, resource, .. }: &CardRequest) -> Result<(), Reason> {
    if containers.len() == 1 {
        return Ok(());
    }
    crate::limits::check(&format!("containers that ask for {resource}"), containers.len(), MAX_CONTAINERS)?;
    let cards = containers.iter().map(|container| container.cards).fold(0, usize::saturating_add);
    crate::limits::check(&format!("{resource} in all its containers"), cards, MAX_DEVICES)
}
