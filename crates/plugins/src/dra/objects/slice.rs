//! ResourceSlices and their devices.

use std::{collections::BTreeMap, fmt, rc::Rc};

use berth_model::{Node, NodeSelector, Quantity, Text, tree};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::taint::Taint;
use crate::dra::cel;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PoolName {
    pub(crate) driver: Text,
    pub(crate) pool: Text,
}

impl fmt::Display for PoolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.driver, self.pool)
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(try_from = "WireSlice")]
pub(crate) struct Slice {
    pub(crate) pool: PoolName,
    pub(crate) generation: i64,
    /// How many slices the pool has in this generation. 0 if a file leaves it out.
    pub(crate) count: usize,
    /// The slice's own reach, or those of its devices.
    pub(crate) reaches: Vec<Reach>,
    pub(crate) counter_sets: Vec<Counters>,
    pub(crate) devices: Vec<Rc<Device>>,
}

#[derive(PartialEq)]
pub(crate) struct Device {
    pub(crate) name: Text,
    pub(crate) reach: Reach,
    /// What selectors and constraints read.
    pub(crate) properties: cel::Device,
    /// By the names that the slice gives, which requests and allocations repeat.
    pub(crate) capacity: Vec<(Text, Capacity)>,
    pub(crate) consumes: Vec<Counters>,
    pub(crate) taints: Vec<Taint>,
    pub(crate) binds_to_node: bool,
    pub(crate) binding_conditions: Vec<Text>,
    pub(crate) binding_failure_conditions: Vec<Text>,
    /// A field that changes what allocating the device means, and that Berth does not implement.
    pub(crate) unsupported: Option<&'static str>,
}

impl Device {
    pub(crate) fn is_shared(&self) -> bool {
        self.properties.allow_multiple_allocations
    }
}

/// The nodes on which a device can be used.
#[derive(Clone, PartialEq)]
pub(crate) enum Reach {
    Node(Text),
    /// The selector, and its JSON for an allocation to repeat.
    Selected(Rc<(NodeSelector, Value)>),
    All,
}

impl Reach {
    pub(crate) fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(selector) => selector.0.matches(node),
            Self::All => true,
        }
    }

    fn of(name: Option<Text>, selector: Value, is_all: Option<bool>) -> Result<Option<Self>, tree::Fault> {
        Ok(match name.filter(|name| !name.is_empty()) {
            Some(name) => Some(Self::Node(name)),
            None if !selector.is_null() => Some(Self::Selected(Rc::new((tree::read(&selector)?, selector)))),
            None => (is_all == Some(true)).then_some(Self::All),
        })
    }
}

/// A counter set, or what a device consumes of one.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Counters {
    #[serde(alias = "counterSet")]
    pub(crate) name: Text,
    pub(crate) counters: BTreeMap<Text, Counter>,
    compatibility_groups: Vec<Text>,
}

#[derive(PartialEq, Deserialize)]
pub(crate) struct Counter {
    pub(crate) value: Quantity,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Capacity {
    pub(crate) value: Quantity,
    request_policy: Option<Box<Policy>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Option<Range>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Range {
    min: Quantity,
    max: Option<Quantity>,
    step: Quantity,
}

impl Capacity {
    /// What a request for this much is charged, in billionths. `None` if the device can never give it.
    pub(crate) fn charge(&self, requested: Option<Quantity>) -> Option<u128> {
        let policy = self.request_policy.as_deref();
        let charge = match (requested, policy) {
            (None, _) => policy.and_then(|policy| policy.default).unwrap_or(self.value).nanos(),
            (Some(requested), Some(Policy { valid_range: Some(Range { min, max, step }), .. })) => {
                let above = requested.nanos().saturating_sub(min.nanos());
                let rounded = min.nanos() + above.next_multiple_of(step.nanos().max(1));
                max.is_none_or(|max| rounded <= max.nanos()).then_some(rounded)?
            }
            (Some(requested), Some(Policy { valid_values, .. })) if !valid_values.is_empty() => {
                valid_values.iter().filter(|&&value| value >= requested).min()?.nanos()
            }
            (Some(requested), _) => requested.nanos(),
        };
        (charge <= self.value.nanos()).then_some(charge)
    }

    /// The most that one request can get, in billionths.
    pub(crate) fn largest(&self) -> u128 {
        let limit = self.request_policy.as_deref().and_then(|policy| match &policy.valid_range {
            Some(range) => range.max,
            None => policy.valid_values.iter().max().copied(),
        });
        limit.unwrap_or(self.value).min(self.value).nanos()
    }
}

/// Writes billionths as an exact quantity, with the largest suffix that divides them.
pub(crate) fn show_quantity(nanos: u128) -> String {
    const ONE: u128 = 1_000_000_000;
    const SUFFIXES: [(&str, u128); 7] = [
        ("Ti", ONE << 40),
        ("Gi", ONE << 30),
        ("G", ONE * 1_000_000_000),
        ("Mi", ONE << 20),
        ("M", ONE * 1_000_000),
        ("", ONE),
        ("m", ONE / 1000),
    ];
    match SUFFIXES.into_iter().find(|&(_, unit)| nanos.is_multiple_of(unit)) {
        _ if nanos == 0 => "0".into(),
        Some((suffix, unit)) => format!("{}{suffix}", nanos / unit),
        None => format!("{nanos}n"),
    }
}

#[derive(Deserialize)]
struct WireSlice {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    driver: Text,
    pool: WirePool,
    node_name: Option<Text>,
    node_selector: Value,
    all_nodes: Option<bool>,
    shared_counters: Vec<Counters>,
    skip_node_operations: Vec<IgnoredAny>,
    devices: Vec<WireDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePool {
    name: Text,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireDevice {
    name: Text,
    /// In `v1beta1`, all the fields below.
    basic: Option<Box<WireDevice>>,
    attributes: BTreeMap<Text, cel::Attribute>,
    capacity: BTreeMap<Text, Capacity>,
    consumes_counters: Vec<Counters>,
    node_name: Option<Text>,
    node_selector: Value,
    all_nodes: Option<bool>,
    taints: Vec<Taint>,
    binds_to_node: Option<bool>,
    binding_conditions: Vec<Text>,
    binding_failure_conditions: Vec<Text>,
    allow_multiple_allocations: Option<bool>,
    #[serde(alias = "nodeAllocatableResourceMappings")]
    node_allocatable_resources: BTreeMap<Text, IgnoredAny>,
}

impl TryFrom<WireSlice> for Slice {
    type Error = tree::Fault;

    fn try_from(WireSlice { spec }: WireSlice) -> Result<Self, tree::Fault> {
        let reach = Reach::of(spec.node_name, spec.node_selector, spec.all_nodes)?;
        let skips = !spec.skip_node_operations.is_empty();
        let devices = spec.devices.into_iter().map(|it| it.reduce(&spec.driver, reach.as_ref(), skips));
        let devices: Vec<_> = devices.collect::<Result<_, _>>()?;
        let mut reaches: Vec<_> =
            reach.into_iter().chain(devices.iter().map(|it| it.reach.clone())).collect();
        reaches.dedup();
        Ok(Self {
            pool: PoolName { driver: spec.driver, pool: spec.pool.name },
            generation: spec.pool.generation,
            count: spec.pool.resource_slice_count,
            reaches,
            counter_sets: spec.shared_counters,
            devices,
        })
    }
}

impl WireDevice {
    fn reduce(
        mut self,
        driver: &Text,
        of_slice: Option<&Reach>,
        skips_node_operations: bool,
    ) -> Result<Rc<Device>, tree::Fault> {
        let name = self.name.clone();
        let wire = self.basic.take().map_or(self, |basic| *basic);
        let reach = of_slice.cloned().or(Reach::of(wire.node_name, wire.node_selector, wire.all_nodes)?);
        let reach = reach.ok_or_else(|| {
            tree::Fault::new(format_args!("device {name} has no nodeName, nodeSelector or allNodes"))
        })?;
        let qualified =
            |name: &Text| if name.contains('/') { name.clone() } else { format!("{driver}/{name}").into() };
        let unsupported = [
            ("skipNodeOperations", skips_node_operations),
            ("nodeAllocatableResources", !wire.node_allocatable_resources.is_empty()),
            (
                "compatibilityGroups",
                wire.consumes_counters.iter().any(|it| !it.compatibility_groups.is_empty()),
            ),
        ];
        Ok(Rc::new(Device {
            name,
            reach,
            properties: cel::Device {
                driver: driver.clone(),
                attributes: wire
                    .attributes
                    .into_iter()
                    .map(|(name, value)| (qualified(&name), value))
                    .collect(),
                capacity: wire.capacity.iter().map(|(name, it)| (qualified(name), it.value)).collect(),
                allow_multiple_allocations: wire.allow_multiple_allocations == Some(true),
            },
            capacity: wire.capacity.into_iter().collect(),
            consumes: wire.consumes_counters,
            taints: wire.taints.into_iter().filter(Taint::repels).collect(),
            binds_to_node: wire.binds_to_node == Some(true),
            binding_conditions: wire.binding_conditions,
            binding_failure_conditions: wire.binding_failure_conditions,
            unsupported: unsupported.into_iter().find_map(|(field, is_set)| is_set.then_some(field)),
        }))
    }
}
