//! The list of vendors, and the rules that hold for all of them.

use std::slice;

use berth_engine::{Assignment, Reason};
use berth_model::{Amount, Labels, Node, Pod, Text, is_extended, tree::Fault};
use serde_json::Value;

use super::{
    ascend, gpushare, hami, nvidia,
    quota_resource::QuotaResource,
    settings::Settings,
    vendor::{Allocation, FamilySpec, HandoverKind, Vendor, VendorSpec, invalid},
};
use crate::devices::{
    cards::{CardRequest, ContainerRequest, Family},
    limits::{MAX_CONTAINERS, MAX_DEVICES},
};

/// Every vendor that Berth serves. [`Family::vendor`] is an index into this.
pub(crate) const VENDORS: &[VendorSpec] = &[nvidia::SPEC, ascend::SPEC, gpushare::SPEC];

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
    hami::reads_annotation(key)
        || has_record_prefix(key)
        || VENDORS.iter().any(|it| it.annotations.contains(&key))
}

fn has_record_prefix(key: &str) -> bool {
    VENDORS.iter().filter_map(|spec| spec.record_prefix).any(|prefix| key.starts_with(prefix))
}

/// Empty values for the records that an unbound pod already carries, which would count once it is bound.
pub(crate) fn blank_stale_records(pod: &Pod) -> Labels {
    let keys = pod.annotations.iter().filter(|(_, value)| !value.is_empty()).map(|(key, _)| key);
    keys.filter(|key| hami::is_record(key) || has_record_prefix(key)).map(|key| (key, "")).collect()
}

/// The commands in a container's `postStart` hook that affect scheduling.
pub fn hook_commands() -> impl Iterator<Item = &'static str> {
    VENDORS.iter().filter_map(|spec| spec.hook_command)
}

/// A word in the pod name or labels of each device plugin that reads its service account token only once.
pub fn plugins_with_expiring_tokens() -> impl Iterator<Item = &'static str> {
    VENDORS.iter().filter_map(|spec| spec.expiring_token)
}

/// The sections of HAMi's other vendors, and the keys there that name a resource which only HAMi serves.
const UNSERVED_KEYS: &[(&[&str], &[&str])] = &[
    (
        &["cambricon", "hygon", "iluvatars", "mthreads"],
        &["resourceCountName", "resourceMemoryName", "resourceCoreName"],
    ),
    (&["metax", "kunlun"], &["resourceVCountName", "resourceVMemoryName", "resourceVCoreName"]),
    (&["enflame"], &["resourceNameDRSGCU", "resourceNameGCUMemory", "resourceNameGCUCore"]),
    (&["amd"], &["resourceMemoryName", "resourceCoreName"]),
];

fn unserved_names(config: &Value) -> Vec<Text> {
    let mut names = Vec::new();
    for (sections, keys) in UNSERVED_KEYS {
        for section in sections.iter().map(|&name| &config[name]) {
            // A section is one chip, or a list of them.
            for chip in section.as_array().map_or(slice::from_ref(section), Vec::as_slice) {
                names.extend(keys.iter().filter_map(|&key| chip[key].as_str()).map(Text::from));
            }
        }
    }
    names
}

/// All of [`VENDORS`], built from one device configuration.
#[derive(PartialEq)]
pub(crate) struct Vendors {
    served: Vec<Box<dyn Vendor>>,
    /// The names that the configuration gives to the shared resources of HAMi's other vendors.
    unserved: Vec<Text>,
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
        let served = VENDORS.iter().enumerate().map(build).collect::<Result<_, _>>()?;
        Ok(Self { served, unserved: unserved_names(config) })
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

    /// Each annotation that a pod's author may write, once for each family that reads it.
    pub(crate) fn pod_annotations(&self) -> impl Iterator<Item = (&FamilySpec, Text)> {
        self.families().flat_map(|it| {
            let (spec, vendor) = (it.family.spec(), &self.served[it.family.vendor]);
            let policies = hami::POLICY_ANNOTATIONS.iter().filter(|_| spec.hami_section.is_some());
            let fixed = spec.annotations.iter().chain(policies).map(|&key| Text::new_static(key));
            fixed.chain(vendor.pod_annotations(&it.family)).map(move |key| (it, key))
        })
    }

    pub(crate) fn quota_resources(&self) -> impl Iterator<Item = QuotaResource> {
        self.iter().flat_map(Vendor::quota_resources)
    }

    /// Whether the configuration gives this name to a resource of a vendor that Berth does not serve.
    pub(super) fn is_unserved(&self, resource: &str) -> bool {
        self.unserved.iter().any(|name| name == resource)
    }

    /// Whether the pod asks for a resource that nodes do not list, and so needs a scheduler that books cards.
    pub(crate) fn asks_for_unlisted(&self, pod: &Pod, settings: &Settings) -> bool {
        let mut unlisted = self.enabled(settings).flat_map(Vendor::families).flat_map(FamilySpec::unlisted);
        unlisted.any(|name| pod.spec.requests.amount(name) > 0)
    }

    pub(crate) fn family_of(&self, request: &CardRequest) -> Option<&FamilySpec> {
        self.served[request.family.vendor].families().iter().find(|it| it.counts.contains(&request.resource))
    }

    /// One request for each family that the pod asks for. The error is a request that can never work.
    pub(crate) fn requests(&self, pod: &Pod, settings: &Settings) -> Result<Vec<CardRequest>, Reason> {
        let mut requests = Vec::new();
        if !pod.spec.requests.names().any(|name| is_extended(name)) {
            return Ok(requests);
        }
        self.enabled(settings).try_for_each(|vendor| vendor.request(pod, settings, &mut requests))?;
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
        let slices = requests.iter().filter(|request| request.is_slice && request.family.spec().uses_lock());
        slices.filter_map(|request| request.unshareable.clone()).next().map_or(Ok(requests), Err)
    }

    /// What a placed pod is assumed to hold if it has no record, whichever scheduler placed it.
    pub(crate) fn assumed_requests(&self, pod: &Pod) -> Vec<(Family, Vec<ContainerRequest>)> {
        let mut assumed = Vec::new();
        if !pod.spec.requests.names().any(|name| is_extended(name)) {
            return assumed;
        }
        for vendor in self.iter() {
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
        let mut enabled = VENDORS.iter().enumerate().filter(|&(at, _)| settings.enables(at));
        enabled.any(|(at, spec)| {
            matches!(spec.handover, HandoverKind::BySize { resource: size, .. } if size == resource)
                || self.served[at].families().iter().any(|family| family.has_resource(resource))
        })
    }

    /// The count resource that a node lists for a family, with its capacity.
    pub(crate) fn count_capacity(&self, family: &Family, node: &Node) -> Option<(&str, Amount)> {
        let names = self.families().filter(|it| it.family == *family).flat_map(|it| &it.counts);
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
