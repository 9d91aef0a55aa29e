//! MetaX's sGPUs have a registration of their own, and share a card only with pods of a like policy and class.

use berth_engine::{CardShare, CardState, Reason};
use berth_model::{Amount, Container, Node, Pod, Text};
use serde::{Deserialize, Serialize};

use super::row::{OwnRules, Written};
use crate::{
    devices::{
        cards::{Card, CardRequest, CardSelector, ContainerRequest, Pool, Rules},
        vendors::{
            hami::{self, registration},
            vendor::{Allocation, FamilySpec, Record, invalid},
        },
    },
    words::abridged,
};

pub(super) const REGISTRATION: &str = "metax-tech.com/node-gpu-devices";
pub(super) const QOS: &str = "metax-tech.com/sgpu-qos-policy";
pub(super) const CLASS: &str = "metax-tech.com/sgpu-app-class";
const DEVICES: &str = "metax-tech.com/gpu-devices-allocated";

/// The default comes first. Each has the tag of its position.
const POLICIES: [&str; 3] = ["best-effort", "fixed-share", "burst-share"];
const NO_CLASS: u64 = 1 << 3;
const OFFLINE: u64 = 1 << 4;
const ONLINE: u64 = 1 << 5;

pub(super) static RULES: Rules =
    Rules { narrow: Some(smallest_zone), tags: "QoS policy or app class", ..Rules::NONE };

/// Whole cards prefer the smallest link zone that has enough of them.
fn smallest_zone(
    pool: &Pool,
    fitting: &[usize],
    container: &ContainerRequest,
    _: &CardSelector,
) -> Vec<usize> {
    let zone_of = |at: usize| pool.cards[at].network.filter(|_| container.cores == 100);
    let members = |zone| Vec::from_iter(fitting.iter().copied().filter(|&at| zone_of(at) == Some(zone)));
    let zones = fitting.iter().filter_map(|&at| zone_of(at)).map(members);
    zones
        .filter(|zone| zone.len() >= container.cards)
        .min_by_key(Vec::len)
        .unwrap_or_else(|| fitting.to_vec())
}

/// The pod's tags. The card's own `qosPolicy` lags behind its pods, so these decide.
fn tags(pod: &Pod) -> Result<u64, Reason> {
    let class = match pod.annotations.get(CLASS).unwrap_or_default() {
        "online" => return Ok(ONLINE),
        "offline" => OFFLINE,
        "" => NO_CLASS,
        other => return Err(hami::bad_annotation(CLASS, other, "online or offline")),
    };
    let policy = stated_policy(pod).unwrap_or(POLICIES[0]);
    let position = POLICIES.iter().position(|&known| known == policy);
    Ok(class
        | 1 << position
            .ok_or_else(|| hami::bad_annotation(QOS, policy, "best-effort, fixed-share or burst-share"))?)
}

fn stated_policy(pod: &Pod) -> Option<&str> {
    pod.annotations.get(QOS).filter(|policy| !policy.is_empty())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Registered {
    uuid: Text,
    model: Text,
    total_dev_count: u32,
    total_compute: u32,
    total_v_ram: u32,
    numa: i32,
    healthy: bool,
    link_zone: i32,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Device<'a> {
    uuid: &'a Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    compute: Option<Amount>,
    v_ram: Amount,
}

pub(super) struct MetaX;

impl OwnRules for MetaX {
    fn registration(&self, node: &Node, key: &str) -> Result<Pool, String> {
        let card = |(it, index): (Registered, u32)| Card {
            total: CardShare {
                slots: it.total_dev_count.into(),
                memory: it.total_v_ram.into(),
                cores: it.total_compute.into(),
            },
            state: if it.healthy { CardState::Usable } else { CardState::Unhealthy },
            id: it.uuid,
            index,
            model: it.model,
            numa: it.numa,
            network: Some(it.link_zone).filter(|&zone| zone > 0),
            ..Card::default()
        };
        let entries = serde_json::from_str::<Option<Vec<_>>>(node.annotations.get(key).unwrap_or_default());
        let cards = entries.map_err(abridged).map(|it| it.into_iter().flatten().zip(0..).map(card).collect());
        let cards = cards
            .and_then(registration::checked)
            .map_err(|cause| format!("{key} cannot be read: {cause}"))?;
        Ok(Pool { cards, ..Pool::default() })
    }

    /// A bare number is GiB, and one with a suffix is bytes. No card has a million GiB, so the size tells which.
    fn memory(&self, container: &Container, spec: &FamilySpec) -> Result<Option<Amount>, Reason> {
        match container.requests.amount(&spec.memory) >> 20 {
            mib @ 1..=0x7fff_ffff => Ok(Some(mib)),
            _ => hami::memory_in_mib(container, &spec.memory, spec.memory_factor),
        }
    }

    fn request(&self, pod: &Pod, _: &FamilySpec, request: &mut CardRequest) -> Result<(), Reason> {
        let tags = tags(pod)?;
        for container in &mut request.containers {
            if tags & NO_CLASS == 0 && container.cards > 1 {
                let what = format!("pod has the annotation {CLASS} and asks for {} cards", container.cards);
                return Err(invalid(what, "Ask for one card, or remove the annotation"));
            }
            // An online pod may join offline ones of any policy, and takes its cores from them.
            (container.tags, container.barred_tags) = (tags, if tags == ONLINE { NO_CLASS } else { !tags });
            if tags == ONLINE {
                (container.cores, request.selector.needs_no_cores) = (0, true);
            }
        }
        Ok(())
    }

    fn record(&self, pod: &Pod, _: &FamilySpec, record: &mut Record) {
        let tags = tags(pod).unwrap_or(u64::MAX);
        record.segments.iter_mut().flatten().for_each(|(_, slice)| slice.tags = tags);
    }

    fn write(&self, allocation: &Allocation, into: &mut Written, _: &mut Vec<String>) {
        let pod = allocation.pod;
        let mut segments = vec![Vec::new(); pod.spec.containers.len()];
        for (container, card, cut) in allocation.cuts() {
            let CardShare { memory, cores, .. } = cut.slice.share;
            segments[container.index].push(Device {
                uuid: &card.id,
                compute: (cores > 0).then_some(cores),
                v_ram: memory,
            });
        }
        into.push((DEVICES, serde_json::to_string(&segments).unwrap_or_default()));
        if stated_policy(pod).is_none() && tags(pod) != Ok(ONLINE) {
            into.push((QOS, POLICIES[0].into()));
        }
    }
}
