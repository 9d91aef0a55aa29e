//! The resources and annotations of Aliyun's gpushare device plugin.
//!
//! Amounts are in whichever unit the plugin was started with. No object records it, so they stay plain numbers.

use berth_engine::{Assignment, Reason, Stamp};
use berth_model::{Amount, Node, Pod, PodSpec, Role, Text};

use super::{
    cards::{
        Card, CardState, Family, Pool, Share,
        demand::{Ask, Demand, Memory, Wishes, entries},
        policy::{CardPolicy, Policy},
    },
    hami::invalid,
    settings::Settings,
};

pub(super) const MEMORY: &str = "aliyun.com/gpu-mem";
const COUNT: &str = "aliyun.com/gpu-count";

pub(super) const ANNOTATION_PREFIX: &str = "ALIYUN_COM_GPU_MEM_";
const CARD: &str = "ALIYUN_COM_GPU_MEM_IDX";
const POD_SIZE: &str = "ALIYUN_COM_GPU_MEM_POD";
const CARD_SIZE: &str = "ALIYUN_COM_GPU_MEM_DEV";
const ASSIGNED: &str = "ALIYUN_COM_GPU_MEM_ASSIGNED";
const ASSUME_TIME: &str = "ALIYUN_COM_GPU_MEM_ASSUME_TIME";

/// A ConfigMap with this prefix and a node's name lists cards to leave alone.
pub(super) const EXCLUSION_PREFIX: &str = "unhealthy-gpu-";
pub(super) const EXCLUSION_NAMESPACE: &str = "kube-system";

const MOST_CARDS: Amount = 256;

/// The plugin gives every card the same size.
pub(super) fn pool(node: &Node, excluded: &[u32]) -> Option<Result<Pool, String>> {
    let count = Some(node.capacity.amount(COUNT)).filter(|&count| count > 0)?;
    if count > MOST_CARDS {
        return Some(Err(format!("{COUNT} is {count}, more than the limit of {MOST_CARDS}")));
    }
    let card = |index: u32| Card {
        total: Share { slots: Amount::MAX, memory: node.capacity.amount(MEMORY) / count, cores: 0 },
        state: if excluded.contains(&index) { CardState::Cordoned } else { CardState::Usable },
        id: index.to_string().into(),
        index,
        ..Card::default()
    };
    Some(Ok(Pool { cards: (0..count as u32).map(card).collect(), ..Pool::default() }))
}

/// The card numbers in a list, and the first entry that is not one.
pub(super) fn exclusions(list: Option<&str>) -> (Vec<u32>, Option<&str>) {
    (
        entries(list).filter_map(|entry| entry.parse().ok()).collect(),
        entries(list).find(|entry| entry.parse::<u32>().is_err()),
    )
}

/// The size of each `Allocate` call that the pod brings about.
pub(super) fn calls(spec: &PodSpec) -> impl Iterator<Item = Amount> {
    spec.containers.iter().map(|container| container.requests.amount(MEMORY)).filter(|&amount| amount > 0)
}

/// What the plugin takes the pod's size to be.
pub(super) fn size(spec: &PodSpec) -> Amount {
    let apps = spec.containers.iter().filter(|container| container.role == Role::App);
    apps.map(|container| container.requests.amount(MEMORY)).fold(0, Amount::saturating_add)
}

/// No card has a million MiB, so that much comes from a suffix.
pub(super) fn check_unit(pod: &Pod) -> Result<(), Reason> {
    match pod.spec.requests.amount(MEMORY) {
        ..1_000_000 => Ok(()),
        amount => Err(invalid(
            format!("pod asks for {amount} {MEMORY}, but the unit is the plugin's, GiB or MiB"),
            "Write a plain number with no suffix",
        )),
    }
}

/// A pod never spans cards. Without packing, it takes the one with the least room that will do.
pub(super) fn demand(pod: &Pod, settings: &Settings) -> Option<Demand> {
    let peak = Some(pod.spec.requests.amount(MEMORY)).filter(|&amount| amount > 0)?;
    let ask = Ask {
        container: 0,
        role: Role::App,
        cards: 1,
        memory: Memory::Fixed(peak),
        cores: 0,
        template: None,
    };
    let can_be_matched = settings.multiple_containers || calls(&pod.spec).eq([size(&pod.spec)]);
    Some(Demand {
        family: Family::GpuShare,
        resource: MEMORY.into(),
        asks: vec![ask],
        wishes: Wishes::default(),
        policy: Policy {
            weights: Share { memory: 1, ..Share::default() },
            ..if settings.packs { Policy::packing() } else { Policy::new(None, CardPolicy::Binpack) }
        },
        is_slice: true,
        unshareable: (!can_be_matched).then(unmatchable),
    })
}

fn unmatchable() -> Reason {
    invalid(
        format!(
            "node(s) had a gpushare plugin that cannot match a pod with {MEMORY} in several containers or an init container"
        ),
        "Ask for it in one app container, or set multipleContainers in GPUShare's arguments if the plugin is patched",
    )
}

pub(super) fn assign(pod: &Pod, demand: &Demand, card: &Card, into: &mut Assignment) {
    let annotations = [
        (CARD, card.id.to_string()),
        (POD_SIZE, size(&pod.spec).to_string()),
        (CARD_SIZE, card.total.memory.to_string()),
        (ASSIGNED, "false".into()),
    ];
    into.annotations = into.annotations.merged(&annotations.into_iter().collect());
    into.stamps.push((ASSUME_TIME, Stamp::UnixNanoseconds));
    if demand.unshareable.is_some() {
        into.warnings.push(format!(
            "With {MEMORY} in several containers, this pod starts only on a gpushare plugin that falls back to a node's only card"
        ));
    }
}

/// The pod's card and what it holds of it, if it has a valid record.
pub(super) fn record(pod: &Pod) -> Option<(Text, Share)> {
    let card = pod.annotations.get(CARD)?.parse::<u32>().ok()?;
    let recorded = pod.annotations.get(POD_SIZE).and_then(|size| size.parse().ok()).unwrap_or(0);
    Some((
        card.to_string().into(),
        Share { slots: 1, memory: pod.spec.requests.amount(MEMORY).max(recorded), cores: 0 },
    ))
}

/// Whether the plugin would still match the pod to a call of its size.
pub(super) fn is_unassigned(pod: &Pod) -> bool {
    pod.annotations.get(ASSIGNED) == Some("false")
}
