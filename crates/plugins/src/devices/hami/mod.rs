//! The wire formats and rules of HAMi's device plugins for NVIDIA and Ascend.

pub(super) mod ascend;
pub(super) mod catalog;
pub(super) mod foreign;
pub(super) mod gauges;
pub(super) mod list;
pub(super) mod lock;
pub(super) mod nvidia;
pub(super) mod quota;
pub(super) mod registration;

use berth_engine::{Assignment, Patch, Reason, Stamp};
use berth_model::{Amount, Container, Kind, Pod, Text, tree};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::cards::{
    Pool, Share,
    choose::Picks,
    demand::{Demand, Wishes, entries},
    policy::Policy,
};

/// Both an annotation and a label.
const NODE: &str = "hami.io/vgpu-node";
pub(super) const PHASE: &str = "hami.io/bind-phase";
pub(super) const ALLOCATING: &str = "allocating";

const NODE_POLICY: &str = "hami.io/node-scheduler-policy";
const CARD_POLICY: &str = "hami.io/gpu-scheduler-policy";
const WEIGHTS: &str = "hami.io/device-scoring-weights";

/// Older pods are left as they are, so that adopting a cluster disturbs none.
const LABEL_WITHIN: SignedDuration = SignedDuration::from_mins(5);

/// A request that can never work, and what to change.
pub(super) fn invalid(what: String, cure: impl Into<String>) -> Reason {
    Reason::new(what).detail(cure).retry_on(berth_engine::ClusterEvents::OBJECT)
}

/// A container's memory in MiB, after scaling. Zero counts as not asked.
fn memory_in_mib(container: &Container, resource: &str, factor: u32) -> Result<Option<Amount>, Reason> {
    const MIB: Amount = 1 << 20;
    let Some(amount) = whole_number(container, resource)?.filter(|&amount| amount > 0) else {
        return Ok(None);
    };
    let scaled = amount.saturating_mul(factor.max(1).into());
    if scaled > i32::MAX.into() || amount % MIB == 0 || amount % 1_000_000 == 0 {
        let meant = (amount / MIB / Amount::from(factor.max(1))).max(1);
        let unit = if factor > 1 { format!("{factor} MiB") } else { "MiB".into() };
        let what =
            format!("container {:?} asks for {amount} {resource}, but the unit is {unit}", container.name);
        return Err(invalid(what, format!("Write a plain number with no suffix, such as {meant}")));
    }
    Ok(Some(scaled))
}

fn whole_number(container: &Container, resource: &str) -> Result<Option<Amount>, Reason> {
    match container.requests.get(resource) {
        Some(quantity) if !quantity.is_whole() => {
            let what = format!("container {:?} asks for a fraction of {resource}", container.name);
            Err(invalid(what, "Write a whole number"))
        }
        quantity => Ok(quantity.map(berth_model::Quantity::units)),
    }
}

/// Without the count, the kubelet never calls the plugin.
fn lacks_count(container: &Container, count: &str) -> Reason {
    let what = format!("container {:?} asks for card memory or cores but not for {count}", container.name);
    invalid(what, format!("Add {count}: 1 to its limits"))
}

fn listed(pod: &Pod, key: &str) -> Vec<String> {
    entries(pod.annotations.get(key)).map(String::from).collect()
}

fn bad_annotation(key: &str, value: &str, allowed: &str) -> Reason {
    invalid(format!("annotation {key} has the unknown value {value:?}"), format!("Use {allowed}"))
}

/// Applies the pod's own policy annotations.
fn read_policy(pod: &Pod, policy: &mut Policy, wishes: &mut Wishes) -> Result<(), Reason> {
    for entry in entries(pod.annotations.get(NODE_POLICY)) {
        let node = tree::read(&Value::from(entry));
        policy.node = Some(node.map_err(|_| bad_annotation(NODE_POLICY, entry, "binpack or spread"))?);
    }
    // Read from the right, so that the first of several orders wins.
    for entry in listed(pod, CARD_POLICY).iter().rev() {
        match entry.as_str() {
            "mutex" => wishes.idle = true,
            "numa" => policy.numa_first = true,
            entry => {
                let allowed = "binpack, spread, topology-aware, mutex or numa";
                policy.card = tree::read(&Value::from(entry))
                    .map_err(|_| bad_annotation(CARD_POLICY, entry, allowed))?;
            }
        }
    }
    for entry in entries(pod.annotations.get(WEIGHTS)) {
        let Share { slots, memory, cores } = &mut policy.weights;
        match entry.split_once('=').map(|(name, weight)| (name.trim(), weight.trim().parse::<u32>())) {
            Some(("slot", Ok(weight))) => *slots = weight.into(),
            Some(("memory", Ok(weight))) => *memory = weight.into(),
            Some(("core", Ok(weight))) => *cores = weight.into(),
            _ => return Err(bad_annotation(WEIGHTS, entry, "the form slot=1,core=1,memory=3")),
        }
    }
    Ok(())
}

/// The annotations that both vendors' plugins read.
pub(super) fn assign(
    pod: &Pod,
    demand: &Demand,
    node: &Text,
    pool: &Pool,
    picks: &Picks,
    into: &mut Assignment,
) {
    let mut segments = vec![Vec::new(); pod.spec.containers.len()];
    for (ask, cards) in demand.asks.iter().zip(picks) {
        let cards = cards.iter().map(|&at| &pool.cards[at]);
        segments[ask.container] = cards.map(|card| (card.id.clone(), ask.share_of(card))).collect();
    }
    let list = Text::from(list::encode(&demand.family, &segments));
    let annotations = [
        (list::to_allocate_key(&demand.family), list.clone()),
        (list::allocated_key(&demand.family), list),
        (NODE.into(), node.clone()),
        (PHASE.into(), ALLOCATING.into()),
    ];
    into.annotations = into.annotations.merged(&annotations.into_iter().collect());
    into.stamps
        .extend([("hami.io/vgpu-time", Stamp::UnixSeconds), ("hami.io/bind-time", Stamp::UnixSeconds)]);
}

/// Tells the pod's owner what HAMi's webhook would have set and a scheduler cannot.
fn warn_of_runtime_class(pod: &Pod, class: &str, into: &mut Assignment) {
    if !class.is_empty() && pod.spec.runtime_class.is_empty() {
        into.warnings
            .push(format!("HAMi's configuration expects runtimeClassName: {class}, which this pod lacks"));
    }
}

/// HAMi's monitor finds pods by a label, which a Binding cannot carry.
pub(super) fn missing_label(pod: &Pod, now: Timestamp) -> Option<Patch> {
    let node =
        pod.node.as_ref().filter(|&node| node.len() <= 63 && pod.annotations.get(NODE) == Some(node))?;
    let is_recent = now.duration_since(pod.scheduled.as_ref()?.since?) < LABEL_WITHIN;
    (is_recent && pod.labels.get(NODE) != Some(node)).then(|| {
        let body = json!({"metadata": {"uid": pod.uid, "labels": {NODE: node}}});
        Patch { kind: Kind::POD, key: pod.key.clone(), subresource: "", seen: pod.version.clone(), body }
    })
}
