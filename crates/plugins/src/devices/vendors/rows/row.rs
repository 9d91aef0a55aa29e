//! What a row of the table says about a vendor, and the places where a vendor's own code can step in.

use berth_engine::{CardShare, Reason};
use berth_model::{Amount, Container, Node, Pod, Text};

use crate::devices::{
    cards::{Card, CardRequest, ContainerRequest, CoreUnit, Memory, NO_RULES, Pool, Rules, Slice},
    vendors::{
        container_patch::ContainerPatch,
        hami::{self, registration, whole_number},
        vendor::{Allocation, Build, FamilySpec, HandoverKind, Record, Unrecorded, VendorSpec, invalid},
    },
};

/// In every name and key, a `*` stands for one of `chips`.
pub(super) struct Row {
    /// The name that messages and metrics use.
    pub(super) family: &'static str,
    /// The built-in chips of a vendor whose section is a list. Each is a family.
    pub(super) chips: &'static [&'static str],
    /// Its section of HAMi's device configuration, and the keys there that rename the count, memory and cores.
    pub(super) section: &'static str,
    pub(super) keys: [&'static str; 3],
    /// Several if HAMi has renamed the vendor. The section renames the resources of the first.
    pub(super) protocols: &'static [Protocol],
    pub(super) mib_per_unit: u32,
    /// Whether the section's `memoryFactor` replaces that.
    pub(super) has_memory_factor: bool,
    /// The cores of a container that names none, and those that it asks for to have all of a card.
    pub(super) default_cores: Amount,
    pub(super) all_cores: Amount,
    pub(super) core_unit: CoreUnit,
    pub(super) several_cards: SeveralCards,
    pub(super) several_containers: SeveralContainers,
    /// Whether a plugin for whole devices has the same count.
    pub(super) has_stock_plugin: bool,
    /// The pod annotations that list the ids, and the models, to use and not to use.
    pub(super) ids: &'static [[&'static str; 2]],
    pub(super) models: &'static [[&'static str; 2]],
    pub(super) lock: NodeLock,
    /// Written as `false`. The plugin turns one of them `true` once it has served the pod.
    pub(super) flags: &'static [&'static str],
    /// The annotations that get the node's name, the cards' indexes, and the time in Unix nanoseconds.
    pub(super) node_key: Option<&'static str>,
    pub(super) indexes_key: Option<&'static str>,
    pub(super) time_key: Option<&'static str>,
    /// As in [`VendorSpec`]. The selectors above need not be among the `annotations`.
    pub(super) annotations: &'static [&'static str],
    pub(super) reads: &'static [&'static str],
    pub(super) records: &'static [&'static str],
    pub(super) rules: &'static Rules,
    pub(super) own: &'static dyn OwnRules,
}

/// The names under which one release of HAMi knows a vendor.
pub(super) struct Protocol {
    /// The count, memory and cores. Empty for what a pod cannot ask for.
    pub(super) resources: [&'static str; 3],
    pub(super) cards: Cards,
    /// The keys of the device list: the record, and then the copy for the plugin if it wants one.
    pub(super) lists: &'static [&'static str],
    /// The type field of the list. `None` stands for each card's model.
    pub(super) kind: Option<&'static str>,
}

/// Where a node's cards come from.
pub(super) enum Cards {
    /// This annotation.
    Registered(&'static str),
    /// Its capacity: a card for each `per_card` of the resource at position `by`, with the id `<node>-<infix>-<index>`.
    /// The cards share the node's memory, if that is a resource.
    Derived { by: usize, per_card: Amount, infix: &'static str, each: CardShare },
}

/// What a container gets if it asks for more than one card.
#[derive(PartialEq)]
pub(super) enum SeveralCards {
    /// The same part of each.
    Parts,
    /// Whole cards, whatever else it asks for.
    Whole,
    /// Whole cards. A request for parts is refused, since the plugin would not enforce it.
    WholeOrRefused,
    Refused,
}

/// What a pod gets if more than one of its containers asks for cards.
#[derive(PartialEq)]
pub(super) enum SeveralContainers {
    AnyCards,
    OneCard,
    Refused,
}

#[derive(PartialEq)]
pub(super) enum NodeLock {
    Hami,
    /// Only a time, under a key of its own.
    Bare,
    None,
}

/// Annotations for the Binding.
pub(super) type Written = Vec<(&'static str, String)>;

/// The rules that are one vendor's own. Each default is what the rest do.
pub(super) trait OwnRules: Sync {
    /// Changes what the family's resources mean.
    fn resources(&self, _spec: &mut FamilySpec) {}

    /// Reads the annotation `key`, which the node has.
    fn registration(&self, node: &Node, key: &str) -> Result<Pool, String> {
        registration::read(node, key).unwrap_or_else(|| Ok(Pool::default()))
    }

    /// Completes a node's cards.
    fn cards(&self, _node: &Node, _spec: &FamilySpec, _pool: &mut Pool) -> Result<(), String> {
        Ok(())
    }

    /// The MiB that a container names.
    fn memory(&self, container: &Container, spec: &FamilySpec) -> Result<Option<Amount>, Reason> {
        hami::memory_in_mib(container, &spec.memory, spec.memory_factor)
    }

    /// What one container asks for, if anything.
    fn container(&self, asking: &Asking) -> Result<Option<ContainerRequest>, Reason> {
        asking.as_usual()
    }

    /// Completes a request that has containers.
    fn request(&self, _pod: &Pod, _spec: &FamilySpec, _request: &mut CardRequest) -> Result<(), Reason> {
        Ok(())
    }

    /// The amounts that the device list has for a slice.
    fn listed(&self, slice: Slice) -> CardShare {
        slice.share
    }

    /// Completes the record in the list's first key with what the list does not say.
    fn record(&self, _pod: &Pod, _spec: &FamilySpec, _record: &mut Record) {}

    /// Adds the plugin's own annotations, and warnings for the pod.
    fn write(&self, _allocation: &Allocation, _into: &mut Written, _warnings: &mut Vec<String>) {}

    /// Does to a container with the count what HAMi's webhook does.
    fn admit(&self, _spec: &FamilySpec, _patch: &mut ContainerPatch) {}
}

/// For a vendor that is only data.
impl OwnRules for () {}

impl Row {
    pub(super) const USUAL: Self = Self {
        family: "",
        chips: &[],
        section: "",
        keys: ["resourceCountName", "resourceMemoryName", "resourceCoreName"],
        protocols: &[],
        mib_per_unit: 1,
        has_memory_factor: false,
        default_cores: 100,
        all_cores: 100,
        core_unit: CoreUnit::AsAsked,
        several_cards: SeveralCards::Parts,
        several_containers: SeveralContainers::AnyCards,
        has_stock_plugin: false,
        ids: &[],
        models: &[],
        lock: NodeLock::Hami,
        flags: &[],
        node_key: None,
        indexes_key: None,
        time_key: None,
        annotations: &[],
        reads: &[],
        records: &[],
        rules: &NO_RULES,
        own: &(),
    };

    /// Whether nothing on a node tells HAMi's plugin from the one for whole devices.
    pub(super) const fn is_ambiguous(&self) -> bool {
        self.has_stock_plugin && matches!(self.protocols[0].cards, Cards::Derived { .. })
    }

    pub(super) const fn spec(&self, build: Build) -> VendorSpec {
        let has_lock = !matches!(self.lock, NodeLock::None);
        VendorSpec {
            hami_section: Some(self.section),
            annotations: self.annotations,
            selectors: [self.ids, self.models],
            reads: self.reads,
            records: self.records,
            core_unit: self.core_unit,
            rules: self.rules,
            unrecorded: if self.is_ambiguous() {
                Unrecorded::MakesCountsPlain
            } else {
                Unrecorded::ClosesCards
            },
            lists_slots: self.has_stock_plugin && !self.is_ambiguous(),
            handover: if has_lock { HandoverKind::NodeLock } else { HandoverKind::AnyWaiting },
            has_bare_lock: matches!(self.lock, NodeLock::Bare),
            ..VendorSpec::new(build)
        }
    }
}

/// One container of a pod, and the names by which it may ask for a family.
pub(super) struct Asking<'a> {
    pub(super) row: &'a Row,
    pub(super) spec: &'a FamilySpec,
    pub(super) index: usize,
    pub(super) container: &'a Container,
}

impl Asking<'_> {
    /// Zero counts as not asked for.
    pub(super) fn amount(&self, resource: &str) -> Result<Option<Amount>, Reason> {
        Ok(whole_number(self.container, resource)?.filter(|&amount| amount > 0))
    }

    pub(super) fn request(&self, cards: Amount, memory: Memory, cores: Amount) -> ContainerRequest {
        ContainerRequest::new(self.index, self.container.role, cards, memory, cores)
    }

    /// Completes "container "a" asks for ...".
    pub(super) fn refusal(&self, what: impl std::fmt::Display, fix: impl Into<String>) -> Reason {
        invalid(format!("container {:?} asks for {what}", self.container.name), fix)
    }

    /// All of a card's memory, if the vendor counts any.
    pub(super) fn all_memory(&self) -> Memory {
        let has_memory =
            matches!(self.row.protocols[0].cards, Cards::Derived { each, .. } if each.memory > 0);
        if has_memory || !self.spec.memory.is_empty() { Memory::WHOLE } else { Memory::Fixed(0) }
    }

    /// A count of cards, with the memory and the cores on each.
    pub(super) fn as_usual(&self) -> Result<Option<ContainerRequest>, Reason> {
        let Self { row, spec, container, .. } = *self;
        let (count, memory) = (&spec.counts[0], row.own.memory(container, spec)?);
        let cores = whole_number(container, &spec.cores)?;
        let cards = match whole_number(container, count)? {
            None if memory.is_some() || cores > Some(0) => return Err(hami::lacks_count(container, count)),
            None | Some(0) => return Ok(None),
            Some(cards) => cards,
        };
        if cores == Some(0) && row.core_unit == CoreUnit::ComputeUnits {
            return Err(
                self.refusal(format_args!("0 {}", spec.cores), "Ask for 1 to 100 percent of each card")
            );
        }
        let cores = cores.unwrap_or(row.default_cores).min(100);
        match row.several_cards {
            SeveralCards::Refused if cards > 1 => Err(self.refusal(
                format_args!("{cards} {count}"),
                "Ask for 1, since its plugin serves one card to a pod",
            )),
            SeveralCards::WholeOrRefused if cards > 1 && (memory.is_some() || cores < row.all_cores) => {
                let fix = format!(
                    "Ask for one card, or remove {} and {}, since several come only whole",
                    spec.memory, spec.cores
                );
                Err(self.refusal(format_args!("parts of {cards} {} cards", spec.family), fix))
            }
            SeveralCards::Whole if cards > 1 => Ok(Some(self.request(cards, Memory::WHOLE, row.all_cores))),
            _ => Ok(Some(self.request(cards, memory.map_or(self.all_memory(), Memory::Fixed), cores))),
        }
    }
}

/// Numbers as a comma list, in ascending order and each once.
pub(super) fn comma_list(numbers: impl IntoIterator<Item = u32>) -> String {
    let sorted = std::collections::BTreeSet::from_iter(numbers);
    Vec::from_iter(sorted.iter().map(u32::to_string)).join(",")
}

/// A healthy card that has no id of its own.
pub(super) fn numbered_card(node: &Node, infix: &str, index: u32, total: CardShare) -> Card {
    Card { id: Text::from(format!("{}-{infix}-{index}", node.name)), index, total, ..Card::default() }
}
