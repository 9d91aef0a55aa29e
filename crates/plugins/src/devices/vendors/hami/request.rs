//! Reads the amounts and policy annotations that mean the same for all of HAMi's vendors.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use berth_engine::{CardShare, Reason};
use berth_model::{Amount, Container, Pod, Text, tree};
use serde_json::Value;

use crate::devices::{
    cards::CardRequest,
    limits::{MAX_LISTED_IDS, MAX_LISTED_NAMES, MAX_NAME_BYTES},
    vendors::vendor::{entries, invalid, quoted},
};

const NODE_POLICY: &str = "hami.io/node-scheduler-policy";
const CARD_POLICY: &str = "hami.io/gpu-scheduler-policy";
const WEIGHTS: &str = "hami.io/device-scoring-weights";
pub(crate) const POLICY_ANNOTATIONS: &[&str] = &[NODE_POLICY, CARD_POLICY, WEIGHTS];
const MUTEX: &str = "mutex";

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

/// The entries of an annotation that lists names, such as models.
pub(crate) fn listed(pod: &Pod, key: &str) -> Result<Vec<String>, Reason> {
    at_most(MAX_LISTED_NAMES, pod, key)
}

type Ids = Arc<BTreeSet<Text>>;

/// The entries of an annotation that lists card ids. Every stage of a cycle reads the request again, and the list can
/// be long, so the last two lists are kept: a pod has at most two.
pub(crate) fn listed_ids(pod: &Pod, key: &str) -> Result<Ids, Reason> {
    thread_local!(static LAST: RefCell<[(String, Ids); 2]> = RefCell::default());
    let text = pod.annotations.get(key).unwrap_or_default();
    if text.is_empty() {
        return Ok(Ids::default());
    }
    LAST.with_borrow_mut(|last| {
        if last[0].0 != text {
            if last[1].0 != text {
                let ids = Arc::new(at_most(MAX_LISTED_IDS, pod, key)?);
                last[1] = (text.to_owned(), ids);
            }
            last.swap(0, 1);
        }
        Ok(last[0].1.clone())
    })
}

/// Reads a list only up to its limit, so that refusing a longer one costs no more.
fn at_most<'a, T: From<&'a str>, C: FromIterator<T>>(
    limit: usize,
    pod: &'a Pod,
    key: &str,
) -> Result<C, Reason> {
    let check = |(position, entry): (usize, &'a str)| {
        if position == limit {
            Err(invalid(format!("annotation {key} has more than {limit} entries"), "Shorten the list"))
        } else if entry.len() > MAX_NAME_BYTES {
            let what = format!("annotation {key} has an entry of more than {MAX_NAME_BYTES} bytes");
            Err(invalid(what, "Separate the entries with commas"))
        } else {
            Ok(T::from(entry))
        }
    };
    entries(pod.annotations.get(key)).enumerate().map(check).collect()
}

pub(crate) fn bad_annotation(key: &str, value: &str, allowed: &str) -> Reason {
    invalid(format!("annotation {key} has the unknown value {}", quoted(value)), format!("Use {allowed}"))
}

/// Whether the pod asks for cards that no other pod uses.
pub(crate) fn is_mutex(pod: &Pod) -> bool {
    entries(pod.annotations.get(CARD_POLICY)).take(MAX_LISTED_NAMES).any(|entry| entry == MUTEX)
}

/// Completes a request with the pod's policy annotations. A request that rules out cards counts as a slice.
pub(crate) fn read_policy(pod: &Pod, request: &mut CardRequest) -> Result<(), Reason> {
    let CardRequest { policy, selector, .. } = request;
    for entry in &listed(pod, NODE_POLICY)? {
        let node = tree::read(&Value::from(entry.as_str()));
        policy.node = Some(node.map_err(|_| bad_annotation(NODE_POLICY, entry, "binpack or spread"))?);
    }
    // In reverse, so that the first of several card policies wins.
    for entry in listed(pod, CARD_POLICY)?.iter().rev() {
        match entry.as_str() {
            MUTEX => selector.idle = true,
            "numa" => policy.numa_first = true,
            entry => {
                let allowed = "binpack, spread, topology-aware, mutex or numa";
                policy.card = tree::read(&Value::from(entry))
                    .map_err(|_| bad_annotation(CARD_POLICY, entry, allowed))?;
            }
        }
    }
    for entry in &listed(pod, WEIGHTS)? {
        let CardShare { slots, memory, cores } = &mut policy.weights;
        match entry.split_once('=').map(|(name, weight)| (name.trim(), weight.trim().parse::<u32>())) {
            Some(("slot", Ok(weight))) => *slots = weight.into(),
            Some(("memory", Ok(weight))) => *memory = weight.into(),
            Some(("core", Ok(weight))) => *cores = weight.into(),
            _ => return Err(bad_annotation(WEIGHTS, entry, "the form slot=1,core=1,memory=3")),
        }
    }
    request.is_slice |= selector.restricts();
    Ok(())
}
