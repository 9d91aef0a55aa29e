//! Reads the amounts and policy annotations that mean the same for all of HAMi's vendors.

use berth_engine::{CardShare, Reason};
use berth_model::{Amount, Container, Pod, Text, tree};
use serde_json::Value;

use crate::devices::{
    cards::CardRequest,
    vendors::vendor::{entries, invalid},
};

const NODE_POLICY: &str = "hami.io/node-scheduler-policy";
const CARD_POLICY: &str = "hami.io/gpu-scheduler-policy";
const WEIGHTS: &str = "hami.io/device-scoring-weights";

/// Gives a resource name its default if the configuration left it empty, and returns it.
pub(crate) fn fill(name: &mut Text, default: impl Into<Text>) -> Text {
    if name.is_empty() {
        *name = default.into();
    }
    name.clone()
}

/// A container's memory in MiB, after scaling by `memoryFactor`. Zero counts as not asked for.
pub(crate) fn memory_in_mib(
    container: &Container,
    resource: &str,
    factor: u32,
) -> Result<Option<Amount>, Reason> {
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

pub(crate) fn whole_number(container: &Container, resource: &str) -> Result<Option<Amount>, Reason> {
    match container.requests.get(resource) {
        Some(quantity) if !quantity.is_whole() => {
            let what = format!("container {:?} asks for a fraction of {resource}", container.name);
            Err(invalid(what, "Write a whole number"))
        }
        quantity => Ok(quantity.map(berth_model::Quantity::units)),
    }
}

/// The reason for a container that lacks the count, without which the kubelet never calls the plugin.
pub(crate) fn lacks_count(container: &Container, count: &str) -> Reason {
    let what = format!("container {:?} asks for card memory or cores but not for {count}", container.name);
    invalid(what, format!("Add {count}: 1 to its limits"))
}

pub(crate) fn listed(pod: &Pod, key: &str) -> Vec<String> {
    entries(pod.annotations.get(key)).map(String::from).collect()
}

pub(crate) fn bad_annotation(key: &str, value: &str, allowed: &str) -> Reason {
    invalid(format!("annotation {key} has the unknown value {value:?}"), format!("Use {allowed}"))
}

/// Completes a request with the pod's policy annotations. A request that rules out cards counts as a slice.
pub(crate) fn with_policy(pod: &Pod, mut request: CardRequest) -> Result<CardRequest, Reason> {
    let CardRequest { policy, selector, .. } = &mut request;
    for entry in entries(pod.annotations.get(NODE_POLICY)) {
        let node = tree::read(&Value::from(entry));
        policy.node = Some(node.map_err(|_| bad_annotation(NODE_POLICY, entry, "binpack or spread"))?);
    }
    // In reverse, so that the first of several card policies wins.
    for entry in listed(pod, CARD_POLICY).iter().rev() {
        match entry.as_str() {
            "mutex" => selector.idle = true,
            "numa" => policy.numa_first = true,
            entry => {
                let allowed = "binpack, spread, topology-aware, mutex or numa";
                policy.card = tree::read(&Value::from(entry))
                    .map_err(|_| bad_annotation(CARD_POLICY, entry, allowed))?;
            }
        }
    }
    for entry in entries(pod.annotations.get(WEIGHTS)) {
        let CardShare { slots, memory, cores } = &mut policy.weights;
        match entry.split_once('=').map(|(name, weight)| (name.trim(), weight.trim().parse::<u32>())) {
            Some(("slot", Ok(weight))) => *slots = weight.into(),
            Some(("memory", Ok(weight))) => *memory = weight.into(),
            Some(("core", Ok(weight))) => *cores = weight.into(),
            _ => return Err(bad_annotation(WEIGHTS, entry, "the form slot=1,core=1,memory=3")),
        }
    }
    request.is_slice |= selector.restricts();
    Ok(request)
}
