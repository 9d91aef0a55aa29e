//! NVIDIA cards, shared by memory alone through Aliyun's gpushare device plugin.
//!
//! Amounts are in whichever unit the plugin was started with. No object records it, so they stay plain numbers.

use berth_engine::{Assignment, CardShare, Reason, Stamp};
use berth_model::{Amount, Node, Pod, Role, Text};

use super::{
    quota_resource::{QuotaResource, Unit},
    settings::Settings,
    vendor::{Allocation, FamilySpec, HandoverKind, Record, Vendor, VendorSpec, invalid},
};
use crate::devices::{
    cards::{Card, CardPolicy, CardRequest, ContainerRequest, Family, Memory, Policy, Pool},
    limits,
};

pub(super) const SPEC: VendorSpec = VendorSpec {
    name: "GPUShare",
    record_prefix: Some("ALIYUN_COM_GPU_MEM_"),
    in_mib: false,
    handover: HandoverKind::BySize {
        resource: MEMORY,
        stuck_hint: "a gpushare plugin built before 2021 cannot update a pod with newer fields, and needs replacing",
    },
    exclusions: Some(("kube-system", "unhealthy-gpu-")),
    expiring_token: Some("gpushare"),
    ..VendorSpec::new(|vendor, _| Ok(Box::new(GpuShare(Family { vendor, chip: "gpushare".into() }))))
};

pub(super) const MEMORY: &str = "aliyun.com/gpu-mem";
const COUNT: &str = "aliyun.com/gpu-count";

const CARD: &str = "ALIYUN_COM_GPU_MEM_IDX";
const POD_SIZE: &str = "ALIYUN_COM_GPU_MEM_POD";
const CARD_SIZE: &str = "ALIYUN_COM_GPU_MEM_DEV";
const ASSIGNED: &str = "ALIYUN_COM_GPU_MEM_ASSIGNED";
const ASSUME_TIME: &str = "ALIYUN_COM_GPU_MEM_ASSUME_TIME";

const MAX_CARDS: Amount = limits::MAX_CARDS as Amount;

#[derive(PartialEq)]
struct GpuShare(Family);

impl Vendor for GpuShare {
    fn families(&self) -> &[FamilySpec] {
        &[]
    }

    /// The node lists only totals, and the plugin gives every card the same size.
    fn cards(&self, node: &Node) -> Vec<(Family, Result<Pool, String>)> {
        let (count, memory) = (node.capacity.amount(COUNT), node.capacity.amount(MEMORY));
        let card = |index: u32| Card {
            total: CardShare { slots: CardShare::UNLIMITED, memory: memory / count, cores: 0 },
            id: index.to_string().into(),
            index,
            ..Card::default()
        };
        let pool = match count {
            ..1 => return Vec::new(),
            1..=MAX_CARDS => Ok(Pool { cards: (0..count as u32).map(card).collect(), ..Pool::default() }),
            _ => Err(format!("{COUNT} is {count}, more than the limit of {MAX_CARDS}")),
        };
        vec![(self.0.clone(), pool)]
    }

    /// Without packing, a pod takes the card with the least free memory that is enough.
    fn request(&self, pod: &Pod, settings: &Settings, into: &mut Vec<CardRequest>) -> Result<(), Reason> {
        // No card has a million MiB, so that much comes from a suffix.
        if let amount @ 1_000_000.. = pod.spec.requests.amount(MEMORY) {
            let what = format!("pod asks for {amount} {MEMORY}, but the unit is the plugin's, GiB or MiB");
            return Err(invalid(what, "Write a plain number with no suffix"));
        }
        let Some(containers) = one_card(pod) else { return Ok(()) };
        let mut policy =
            if settings.packs { Policy::packing() } else { Policy::new(None, CardPolicy::Binpack) };
        policy.weights = CardShare { memory: 1, ..CardShare::default() };
        let can_be_matched = settings.multiple_containers
            || HandoverKind::call_sizes(&pod.spec, MEMORY).eq([HandoverKind::pod_size(&pod.spec, MEMORY)]);
        let unshareable = (!can_be_matched).then(|| invalid(
            format!("node(s) had a gpushare plugin that cannot match a pod with {MEMORY} in several containers or an init container"),
            "Ask for it in one app container, or set multipleContainers in GPUShare's arguments if the plugin is patched",
        ));
        let base = CardRequest::new(&self.0, &Text::new_static(MEMORY), policy);
        into.push(CardRequest { containers, is_slice: true, unshareable, ..base });
        Ok(())
    }

    fn warn(&self, pod: &Pod, into: &mut Vec<String>) {
        if pod.spec.requests.amount(COUNT) > 0 {
            into.push(format!(
                "The resource {COUNT} gives the pod no card, and only uses up the node's count: a gpushare pod \
                 gets its {MEMORY} on one card. Remove it."
            ));
        }
    }

    fn held(&self, pod: &Pod, into: &mut Vec<Record>) {
        let Some(card) = pod.annotations.get(CARD).and_then(|card| card.parse::<u32>().ok()) else { return };
        // The plugin sets each container's limit from the spec, whatever size the record states.
        let memory = if pod.may_still_run(Role::Init) {
            pod.spec.requests.amount(MEMORY)
        } else {
            let running = pod.spec.containers.iter().filter(|container| container.role != Role::Init);
            running.map(|container| container.requests.amount(MEMORY)).fold(0, Amount::saturating_add)
        };
        let segments = vec![vec![(card.to_string().into(), CardShare { slots: 1, memory, cores: 0 }.into())]];
        into.push(Record { family: self.0.clone(), segments, fault: None });
    }

    fn write(&self, Allocation { pod, request, pool, choice, .. }: &Allocation, into: &mut Assignment) {
        let card = &pool.cards[choice[0][0].card];
        let annotations = [
            (CARD, card.id.to_string()),
            (POD_SIZE, HandoverKind::pod_size(&pod.spec, MEMORY).to_string()),
            (CARD_SIZE, card.total.memory.to_string()),
            (ASSIGNED, "false".into()),
        ];
        into.annotations = into.annotations.merged(&annotations.into_iter().collect());
        into.stamps.push((ASSUME_TIME, Stamp::UnixNanoseconds));
        if request.unshareable.is_some() {
            into.warnings.push(format!(
                "With {MEMORY} in several containers, this pod starts only on a gpushare plugin that falls back to a node's only card"
            ));
        }
    }

    fn quota_resources(&self) -> Vec<QuotaResource> {
        vec![QuotaResource { family: self.0.clone(), name: MEMORY.into(), unit: Unit::Plugin }]
    }

    fn is_served(&self, pod: &Pod) -> Option<bool> {
        (pod.annotations.get(ASSIGNED) == Some("false")).then_some(false)
    }

    fn assume(&self, pod: &Pod, into: &mut Vec<(Family, Vec<ContainerRequest>)>) {
        into.extend(one_card(pod).map(|containers| (self.0.clone(), containers)));
    }
}

/// The whole pod as one container's request, since a pod never spans cards.
fn one_card(pod: &Pod) -> Option<Vec<ContainerRequest>> {
    let peak = pod.spec.requests.amount(MEMORY);
    (peak > 0).then(|| vec![ContainerRequest::new(0, Role::App, 1, Memory::Fixed(peak), 0)])
}
