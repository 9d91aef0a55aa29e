//! What a vendor provides: fixed facts, configured resource names, and code for its wire format.

use std::any::Any;

use berth_engine::{Assignment, ClusterEvents, Reason};
use berth_model::{Amount, Container, Node, Pod, PodSpec, Role, Text, tree::Fault};
use serde_json::Value;

use super::{
    container_patch::ContainerPatch,
    quota_resource::{QuotaResource, Unit},
    settings::Settings,
};
use crate::{
    devices::cards::{
        Card, CardChoice, CardRequest, ContainerRequest, CoreUnit, Cut, Family, Memory, NO_RULES, Pool,
        Rules, Slices,
    },
    words::abridged,
};

/// Reads and writes one vendor's wire format. It is built anew whenever HAMi's device configuration changes.
pub(crate) trait Vendor: DynEq + Send + Sync {
    /// The families that pods request by a count of cards.
    fn families(&self) -> &[FamilySpec];

    /// Reads a node's cards. An error says what could not be read.
    fn cards(&self, node: &Node) -> Vec<(Family, Result<Pool, String>)>;

    /// Adds a request for each family that the pod asks for. An error is a request that can never work.
    fn request(&self, pod: &Pod, settings: &Settings, into: &mut Vec<CardRequest>) -> Result<(), Reason>;

    /// Completes a request with the annotations that say which cards the pod accepts and prefers. They are read
    /// only for a pod that is being placed, since they do not change what a placed pod holds.
    fn select(&self, _pod: &Pod, _settings: &Settings, _request: &mut CardRequest) -> Result<(), Reason> {
        Ok(())
    }

    /// The annotations that a pod's author may write for a family, besides [`VendorSpec::annotations`] and HAMi's
    /// policies. A pod that mistypes one gets a warning.
    fn pod_annotations(&self, _family: &Family) -> Vec<Text> {
        Vec::new()
    }

    /// Adds a sentence for each resource of the pod that is accepted and has no effect.
    fn warn(&self, _pod: &Pod, _into: &mut Vec<String>) {}

    /// The annotations that hold its records. If it names any, [`Self::held`] is called only for pods that have one.
    fn record_keys(&self) -> Vec<Text> {
        Vec::new()
    }

    /// Adds what the pod's annotations say that it holds. It must read back what [`Self::write`] writes.
    fn held(&self, pod: &Pod, into: &mut Vec<Record>);

    /// Writes the annotations that tell the device plugin which cards the pod gets.
    fn write(&self, allocation: &Allocation, into: &mut Assignment);

    /// Whether the device plugin has served a bound pod, if the pod's annotations show that.
    fn is_served(&self, _pod: &Pod) -> Option<bool> {
        None
    }

    /// The resources that a ResourceQuota can cap: each family's memory and cores.
    fn quota_resources(&self) -> Vec<QuotaResource> {
        let of_family = |spec: &FamilySpec| {
            [(&spec.memory, Unit::MiB(spec.memory_factor)), (&spec.cores, Unit::Cores)]
                .map(|(name, unit)| QuotaResource { family: spec.family.clone(), name: name.clone(), unit })
        };
        self.families().iter().flat_map(of_family).filter(|it| !it.name.is_empty()).collect()
    }

    /// Completes one container of a new pod, in the webhook. A second call must change nothing.
    fn admit(&self, _pod: &Pod, _container: &mut ContainerPatch) {}

    /// Adds what a placed pod is assumed to hold if its request is invalid: whole cards, as many as it counts.
    fn assume(&self, pod: &Pod, into: &mut Vec<(Family, Vec<ContainerRequest>)>) {
        for FamilySpec { family, counts, .. } in self.families() {
            for count in counts.iter().filter(|count| pod.spec.requests.amount(count) > 0) {
                let whole = pod.spec.containers.iter().enumerate().filter_map(|(at, container)| {
                    let cards = Some(container.requests.amount(count)).filter(|&cards| cards > 0)?;
                    Some(ContainerRequest::new(at, container.role, cards, Memory::WHOLE, 0))
                });
                into.extend(Some((family.clone(), Vec::from_iter(whole))).filter(|it| !it.1.is_empty()));
            }
        }
    }
}

/// Builds a vendor from its index and its section of HAMi's device configuration, which may be null.
pub(super) type Build = fn(usize, &Value) -> Result<Box<dyn Vendor>, Fault>;

/// The facts about a vendor that no configuration changes.
pub(crate) struct VendorSpec {
    pub(super) build: Build,
    /// The plugin name that turns it on and off in a profile.
    pub(super) name: &'static str,
    /// Its key in HAMi's `device-config.yaml`. `None` if it is not one of HAMi's vendors.
    pub(crate) hami_section: Option<&'static str>,
    /// The annotations that it reads, besides those under `hami.io/` and `record_prefix`.
    pub(super) annotations: &'static [&'static str],
    /// More of those, in pairs, for ids and for models. They count as requests only through [`Vendor::pod_annotations`].
    pub(super) selectors: [&'static [[&'static str; 2]]; 2],
    /// The annotations that it reads and that a pod's author does not write, besides those under `hami.io/`.
    pub(super) reads: &'static [&'static str],
    /// The annotations that tell its plugin of a pod's cards, besides HAMi's device lists. Stale ones are blanked.
    pub(super) records: &'static [&'static str],
    /// The prefix of the annotations that record a pod's cards, if those are not HAMi's device lists.
    pub(super) record_prefix: Option<&'static str>,
    /// Whether memory is in MiB. Otherwise only the device plugin knows the unit.
    pub(crate) in_mib: bool,
    pub(crate) core_unit: CoreUnit,
    pub(crate) rules: &'static Rules,
    pub(crate) unrecorded: Unrecorded,
    /// Whether a node lists as much of the count as its registration has slots.
    pub(crate) lists_slots: bool,
    pub(crate) handover: HandoverKind,
    /// Whether its plugin removes [`BARE_KEY`](super::hami::lock::BARE_KEY) instead of HAMi's node lock.
    pub(crate) has_bare_lock: bool,
    /// The `app.kubernetes.io/component` label of a plugin that advertises its count before it registers cards.
    pub(crate) plugin_label: Option<&'static str>,
    /// The resources of its plugin for whole devices, where they differ from those of the sharing one. The part after
    /// the slash is the model.
    pub(crate) whole_resources: &'static [&'static str],
    /// The node label that names the model, where a plugin for whole devices registers none.
    pub(crate) model_label: Option<&'static str>,
    /// The namespace and name prefix of the ConfigMaps that list, for one node each, card numbers to leave alone.
    pub(crate) exclusions: Option<(&'static str, &'static str)>,
    /// A command that it looks for in `postStart` hooks, which snapshots must therefore keep.
    pub(super) hook_command: Option<&'static str>,
    /// A word in the pod name or labels of a plugin that never renews its service account token.
    pub(super) expiring_token: Option<&'static str>,
}

impl VendorSpec {
    /// The defaults, which suit a plugin that follows HAMi's protocol.
    pub(super) const fn new(build: Build) -> Self {
        Self {
            build,
            name: "HAMi",
            hami_section: None,
            annotations: &[],
            selectors: [&[], &[]],
            reads: &[],
            records: &[],
            record_prefix: None,
            in_mib: true,
            core_unit: CoreUnit::AsAsked,
            rules: &NO_RULES,
            unrecorded: Unrecorded::IsGuessed,
            lists_slots: true,
            handover: HandoverKind::NodeLock,
            has_bare_lock: false,
            plugin_label: None,
            whole_resources: &[],
            model_label: None,
            exclusions: None,
            hook_command: None,
            expiring_token: None,
        }
    }

    pub(crate) fn uses_lock(&self) -> bool {
        matches!(self.handover, HandoverKind::NodeLock)
    }

    pub(crate) fn matches_by_size(&self) -> bool {
        matches!(self.handover, HandoverKind::BySize { .. })
    }
}

/// What follows when a pod on a node asks for cards, and has no record of them that can be believed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unrecorded {
    /// Its request is counted on the cards that it most likely has.
    IsGuessed,
    /// It may have any card, so no other pod gets one.
    ClosesCards,
    /// The node's plugin chooses cards itself, so other pods go by their counts too.
    MakesCountsPlain,
}

/// How a device plugin finds the pod that an `Allocate` call is for. The kubelet does not name it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HandoverKind {
    /// It serves the pod that HAMi's node lock names. All such vendors on a node share that lock.
    NodeLock,
    /// It serves any pod that waits, and would never remove a lock.
    AnyWaiting,
    /// It serves a waiting pod that asks for as much of `resource` as the call does.
    /// `stuck_hint` is the likely cause when it does not.
    BySize { resource: &'static str, stuck_hint: &'static str },
}

impl HandoverKind {
    /// The size of each `Allocate` call that the kubelet makes for a pod.
    pub(crate) fn call_sizes(spec: &PodSpec, resource: &str) -> impl Iterator<Item = Amount> {
        let amounts = spec.containers.iter().map(move |container| container.requests.amount(resource));
        amounts.filter(|&amount| amount > 0)
    }

    /// The size of a pod to a plugin that matches by size: the sum over its app containers.
    pub(crate) fn pod_size(spec: &PodSpec, resource: &str) -> Amount {
        let apps = spec.containers.iter().filter(|container| container.role == Role::App);
        apps.map(|container| container.requests.amount(resource)).fold(0, Amount::saturating_add)
    }
}

/// One family's resource names and settings, as HAMi's device configuration gives them.
#[derive(Default, PartialEq)]
pub(crate) struct FamilySpec {
    pub(crate) family: Family,
    /// The resources that count cards, at least one, and the usual one first. Nodes list only these.
    pub(crate) counts: Vec<Text>,
    /// The resource that nodes list, and for which the kubelet calls the plugin, if that is not the count.
    pub(crate) listed_instead: Option<Text>,
    /// These two are empty if a pod cannot ask for them.
    pub(crate) memory: Text,
    pub(crate) cores: Text,
    pub(super) other_resources: Vec<Text>,
    /// The MiB in one unit of `memory`. Zero means one.
    pub(crate) memory_factor: u32,
    /// Empty if its pods need none.
    pub(crate) runtime_class: Text,
    /// Whether the webhook hides these cards from containers that ask for none.
    pub(super) overwrite_env: bool,
}

impl FamilySpec {
    /// The count resource that the pod uses, or else the usual one.
    pub(crate) fn count_for(&self, pod: &Pod) -> &Text {
        self.counts.iter().rfind(|count| pod.spec.requests.amount(count) > 0).unwrap_or(&self.counts[0])
    }

    /// Whether a container writes a count. Zero is one too: it turns the container's cards off.
    pub(super) fn has_count_in(&self, container: &Container) -> bool {
        self.counts.iter().any(|count| container.requests.get(count).is_some())
    }

    /// The resources that nodes need not list, because the ledger accounts for them.
    pub(crate) fn unlisted(&self) -> impl Iterator<Item = &Text> {
        let counts = self.counts.iter().filter(|_| self.listed_instead.is_some());
        let names = [&self.memory, &self.cores].into_iter().chain(&self.other_resources).chain(counts);
        names.filter(|name| !name.is_empty())
    }

    /// The resources for which the kubelet calls the plugin.
    pub(crate) fn listed(&self) -> &[Text] {
        self.listed_instead.as_ref().map_or(&self.counts, std::slice::from_ref)
    }

    pub(crate) fn has_resource(&self, resource: &str) -> bool {
        self.counts.iter().chain(self.unlisted()).any(|name| name == resource)
    }
}

/// What a pod's annotations say that it holds of one family.
pub(crate) struct Record {
    pub(crate) family: Family,
    /// The devices of each container, in spec order. Containers without any may be left out.
    pub(crate) segments: Vec<Slices>,
    /// Says what could not be read. `segments` has the rest.
    pub(crate) fault: Option<String>,
}

impl Record {
    pub(crate) fn devices(&self) -> usize {
        self.segments.iter().map(Vec::len).sum()
    }
}

/// The cards that were chosen for a pod.
pub(crate) struct Allocation<'a> {
    pub(crate) pod: &'a Pod,
    pub(crate) request: &'a CardRequest,
    pub(crate) node: &'a Text,
    pub(crate) pool: &'a Pool,
    pub(crate) choice: &'a CardChoice,
}

impl Allocation<'_> {
    /// Each container's request with each of its cards and its slice of that, in spec order.
    pub(super) fn cuts(&self) -> impl Iterator<Item = (&ContainerRequest, &Card, &Cut)> {
        let by_container = self.request.containers.iter().zip(self.choice);
        by_container.flat_map(move |(container, cuts)| {
            cuts.iter().map(move |cut| (container, &self.pool.cards[cut.card], cut))
        })
    }
}

/// `PartialEq` for trait objects, to tell whether a new device configuration changes anything.
pub(crate) trait DynEq: Any {
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> DynEq for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl PartialEq for dyn Vendor {
    fn eq(&self, other: &Self) -> bool {
        self.dyn_eq(other)
    }
}

/// The reason for a request that can never work, with what to change.
pub(super) fn invalid(what: String, fix: impl Into<String>) -> Reason {
    Reason::new(what).detail(fix).retry_on(ClusterEvents::OBJECT)
}

/// The start of some text from a pod or a node, quoted for a message.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", abridged(text))
}

/// The entries of a comma-separated list, trimmed.
pub(crate) fn entries(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|entry| !entry.is_empty())
}
