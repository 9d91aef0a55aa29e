//! The gauges of HAMi's scheduler, each under its name through 2.8 and its name from 2.9.

use std::collections::BTreeSet;

use berth_engine::{Cluster, Gauge, Gauges, NodeId, Placement};
use berth_model::Text;
use jiff::Timestamp;

use super::{
    ledger::Ledger,
    quota::Quotas,
    vendors::{Vendors, hami::list},
};

const ZONE: Text = Text::new_static("vGPU");
const MIB: f64 = (1 << 20) as f64;

/// The seven gauges of a card. Each has the first few of `labels`; the last has `of_ratio` of them.
const fn card_gauges(
    names: [&'static str; 7],
    of_ratio: usize,
    labels: &'static [&'static str],
) -> [Gauge; 7] {
    [
        Gauge::new(names[0], labels.split_at(5).0, "A card's memory, in bytes"),
        Gauge::new(names[1], labels.split_at(5).0, "A card's cores"),
        Gauge::new(names[2], labels.split_at(6).0, "Memory booked on a card, in bytes"),
        Gauge::new(names[3], labels.split_at(5).0, "Cores booked on a card"),
        Gauge::new(names[4], labels.split_at(5).0, "Containers that share a card"),
        Gauge::new(names[5], labels, "Memory booked on a card, in bytes"),
        Gauge::new(names[6], labels.split_at(of_ratio).0, "The share of a card's memory that is booked"),
    ]
}

const OLD_NAMES: [&str; 7] = [
    "GPUDeviceMemoryLimit",
    "GPUDeviceCoreLimit",
    "GPUDeviceMemoryAllocated",
    "GPUDeviceCoreAllocated",
    "GPUDeviceSharedNum",
    "nodeGPUOverview",
    "nodeGPUMemoryPercentage",
];
const NEW_NAMES: [&str; 7] = [
    "hami_gpu_memory_limit_bytes",
    "hami_gpu_core_limit_ratio",
    "hami_gpu_memory_allocated_bytes",
    "hami_gpu_core_allocated_ratio",
    "hami_gpu_shared_count",
    "hami_node_gpu_overview",
    "hami_node_gpu_memory_allocated_ratio",
];
#[rustfmt::skip]
const CARD: [[Gauge; 7]; 2] = [
    card_gauges(OLD_NAMES, 4, &["zone", "nodeid", "deviceuuid", "deviceidx", "devicetype", "devicecores", "sharedcontainers", "devicememorylimit"]),
    card_gauges(NEW_NAMES, 5, &["zone", "node", "device_uuid", "device_index", "device_type", "device_cores", "shared_containers", "device_memory_limit"]),
];

const OLD_CONTAINER: &[&str] = &["zone", "podnamespace", "nodename", "podname", "containeridx", "deviceuuid"];
const NEW_CONTAINER: &[&str] = &["zone", "namespace", "node", "pod", "container_index", "device_uuid"];
const CONTAINER: [Gauge; 4] = [
    Gauge::new("vGPUMemoryAllocated", OLD_CONTAINER, "Card memory booked for a container, in bytes"),
    Gauge::new("vGPUCoreAllocated", OLD_CONTAINER, "Card cores booked for a container"),
    Gauge::new("hami_vgpu_memory_allocated_bytes", NEW_CONTAINER, "Card memory booked for a container"),
    Gauge::new("hami_vgpu_core_allocated_ratio", NEW_CONTAINER, "Card cores booked for a container"),
];

const USED: &str = "MiB or cores booked under a quota";
const ALLOWED: &str = "MiB or cores that a quota allows";
const QUOTA: [Gauge; 3] = [
    Gauge::new("QuotaUsed", &["zone", "quotanamespace", "quotaName", "limit"], USED),
    Gauge::new("hami_resource_quota_used", &["zone", "namespace", "quota_name", "limit"], USED),
    Gauge::new("hami_resource_quota_limit", &["zone", "namespace", "quota_name"], ALLOWED),
];

fn text(number: impl ToString) -> Text {
    number.to_string().into()
}

pub(super) fn of_node(ledger: &Ledger, cluster: &Cluster, id: NodeId, into: &mut Gauges) {
    let node = cluster.node_name(id);
    let pools = ledger.readable_pools().filter(|(family, _)| family.spec().hami_section.is_some());
    for card in pools.flat_map(|(_, pool)| &pool.cards) {
        let (total, used) = (card.total, card.used);
        let labels = [
            ZONE,
            node.clone(),
            card.id.clone(),
            text(card.index),
            card.model.clone(),
            text(used.cores),
            text(used.slots),
            text(total.memory),
        ];
        let [limit, booked] = [total, used].map(|share| share.memory as f64 * MIB);
        let values = [
            limit,
            total.cores as f64,
            booked,
            used.cores as f64,
            used.slots as f64,
            booked,
            booked / limit.max(1.0),
        ];
        CARD.iter().for_each(|gauges| into.add(gauges, labels.clone(), values));
    }
    for holder in &ledger.holders {
        let Some(Placement { pod, .. }) = cluster.placement(&holder.key) else { continue };
        // Only the pod's own containers and cards get a series, whatever else its annotations list.
        let (containers, held) = (pod.spec.containers.len(), BTreeSet::from_iter(holder.card_ids()));
        let lists = pod.annotations.iter().filter(|(key, _)| list::stem_of(key).is_some());
        let segments = lists
            .filter_map(|(_, list)| list::decode(list).ok())
            .flat_map(|it| it.into_iter().enumerate().take(containers));
        // A card is listed once for a container, since two MIG instances of it would be the same series.
        let mut seen = BTreeSet::new();
        for (container, segment) in segments {
            for (card, share) in segment
                .into_iter()
                .filter(|(card, _)| held.contains(card) && seen.insert((container, card.clone())))
            {
                let (key, memory, cores) = (pod.key.clone(), share.memory as f64 * MIB, share.cores as f64);
                let labels = [ZONE, key.namespace, node.clone(), key.name, text(container), card];
                into.add(&CONTAINER, labels, [memory, cores, memory, cores]);
            }
        }
    }
}

/// HAMi's labels do not name the quota, so of several caps on one resource only the lowest is exported.
pub(super) fn of_quotas(quotas: &Quotas, vendors: &Vendors, now: Timestamp, into: &mut Gauges) {
    let caps = quotas.all(vendors, now).map(|it| (it.quota.namespace, it.resource.name, it.allowed, it.used));
    let mut caps: Vec<_> = caps.collect();
    caps.sort();
    caps.dedup_by(|a, b| (&a.0, &a.1) == (&b.0, &b.1));
    for (namespace, resource, allowed, used) in caps {
        into.add(
            &QUOTA,
            [ZONE, namespace, resource, text(allowed)],
            [used as f64, used as f64, allowed as f64],
        );
    }
}
