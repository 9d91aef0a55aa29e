//! AWS Neuron's devices and their cores are two counts of the same hardware. The device list has the cores as a mask.
//!
//! Until it is resized to a node, a request for devices has no cores, and one for cores has them all on one card.

use berth_engine::{CardShare, Reason};
use berth_model::{Amount, Node, Pod};

use super::row::{Asking, OwnRules, Written, comma_list};
use crate::devices::{
    cards::{CardRequest, CardSelector, ContainerRequest, Memory, Pool, Rules, Slice},
    vendors::vendor::{Allocation, FamilySpec, Record, invalid},
};

/// The node label that tells how the devices are connected.
pub(crate) const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub(super) const FLAG: &str = "NEURON_ALLOCATED";
pub(super) const IDS: &str = "AWS_NEURON_IDS";
pub(super) const RESOURCE: &str = "NEURON_RESOURCE_TYPE";

/// The variant of Inferentia nodes, on which any run of devices is connected.
const RING: Option<&str> = Some("ring");
/// A mask must fit the list's signed 32 bits.
const MAX_CORES: Amount = 31;

pub(super) static RULES: Rules = Rules {
    resize: Some(resize),
    sizes: "Ask for cores of one device, or for 1, 4, 8 or 16 whole devices, or any number of them on Inferentia",
    narrow: Some(lowest_run),
    group: "that are idle and consecutive",
    ..Rules::NONE
};

fn resize(container: &mut ContainerRequest, pool: &Pool) -> bool {
    let each = pool.cards.first().map_or(1, |card| card.total.cores);
    let is_even = container.cores <= each || container.cores % each == 0;
    if container.cores > each {
        container.cards =
            container.cores.unsigned_abs().div_ceil(each.unsigned_abs()).try_into().unwrap_or(usize::MAX);
    }
    if container.cores == 0 || container.cores > each {
        container.cores = each;
    }
    is_even && (pool.plugin_variant == RING || [1, 4, 8, 16].contains(&container.cards))
}

/// The first run that is long enough, or else the longest. Off a ring, a run starts at a multiple of its length.
fn lowest_run(pool: &Pool, fitting: &[usize], container: &ContainerRequest, _: &CardSelector) -> Vec<usize> {
    let count = container.cards;
    if count == 1 {
        return fitting.to_vec();
    }
    let mut fits = vec![false; pool.cards.len()];
    fitting.iter().for_each(|&at| fits[at] = true);
    let starts = (0..fits.len()).step_by(if pool.plugin_variant == RING { 1 } else { count });
    let runs =
        starts.map(|start| start..start + fits[start..].iter().take(count).take_while(|&&it| it).count());
    runs.rev().max_by_key(|run| run.len()).unwrap_or_default().collect()
}

pub(super) struct Neuron;

impl OwnRules for Neuron {
    fn resources(&self, spec: &mut FamilySpec) {
        spec.counts.push(std::mem::take(&mut spec.cores));
    }

    fn cards(&self, node: &Node, spec: &FamilySpec, pool: &mut Pool) -> Result<(), String> {
        let cores = (node.capacity.amount(&spec.counts[1]) / pool.cards.len().max(1) as Amount).max(1);
        if cores > MAX_CORES {
            return Err(format!(
                "{cores} {} on one device are more than a device list can hold",
                spec.counts[1]
            ));
        }
        pool.cards.iter_mut().for_each(|card| card.total = CardShare { slots: cores, memory: 0, cores });
        if node.labels.get(INSTANCE_TYPE).is_some_and(|it| it.to_lowercase().contains("inf")) {
            pool.plugin_variant = RING;
        }
        Ok(())
    }

    fn container(&self, asking: &Asking) -> Result<Option<ContainerRequest>, Reason> {
        let counts = &asking.spec.counts;
        Ok(match (asking.amount(&counts[0])?, asking.amount(&counts[1])?) {
            (Some(devices), _) => Some(asking.request(devices, Memory::Fixed(0), 0)),
            (None, cores) => cores.map(|cores| asking.request(1, Memory::Fixed(0), cores)),
        })
    }

    /// One annotation has the ids of all containers, which are either devices or cores.
    fn request(&self, pod: &Pod, spec: &FamilySpec, request: &mut CardRequest) -> Result<(), Reason> {
        if spec.counts.iter().all(|count| pod.spec.requests.amount(count) > 0) {
            let what = format!("pod asks for both {} and {}", spec.counts[0], spec.counts[1]);
            request.unshareable = Some(invalid(what, "Ask for devices or for cores"));
        }
        Ok(())
    }

    fn listed(&self, slice: Slice) -> CardShare {
        CardShare { cores: slice.parts.cast_signed(), ..slice.share }
    }

    fn record(&self, pod: &Pod, spec: &FamilySpec, record: &mut Record) {
        // HAMi knows only two bits, so its mask for a whole larger device lacks the rest.
        let has_devices = pod.spec.requests.amount(&spec.counts[0]) > 0;
        for (_, slice) in record.segments.iter_mut().flatten() {
            let mask = slice.share.cores.cast_unsigned();
            (slice.parts, slice.share.cores) =
                (if has_devices { u64::MAX } else { mask }, mask.count_ones().into());
        }
    }

    fn write(&self, allocation: &Allocation, into: &mut Written, _: &mut Vec<String>) {
        let (mut ids, request) = (Vec::new(), allocation.request);
        for (container, card, cut) in allocation.cuts() {
            let each = card.total.cores as u32;
            let cores = (0..each).filter(|bit| cut.slice.parts >> bit & 1 == 1);
            match container.cores {
                0 => ids.push(card.index),
                _ => ids.extend(cores.map(|bit| each * card.index + bit)),
            }
        }
        into.push((IDS, comma_list(ids)));
        if request.containers.iter().any(|container| container.cores > 0) {
            into.push((RESOURCE, request.resource.to_string()));
        }
    }
}
