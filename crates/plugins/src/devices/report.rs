//! One node's ledger as rows for metrics, `top` and `doctor`.

use berth_engine::{CardReport, CardShare, Cluster, Holding, NodeId, NodeReport, StrandedBy};
use berth_model::{Amount, PODS, Text};
use jiff::Timestamp;

use super::{
    cards::{Card, CardState, Family, Share},
    handover,
    ledger::Ledger,
    shapes::Room,
};

pub(super) fn write(ledger: &Ledger, cluster: &Cluster, node: NodeId, now: Timestamp, into: &mut NodeReport) {
    into.handovers.extend(handover::unfinished(ledger, now));
    for (family, pool) in ledger.readable_pools() {
        let (name, used_up) = (Text::from(family.to_string()), used_up_on(cluster, node));
        let row = |(card, holders): (&Card, _)| CardReport {
            family: name.clone(),
            id: card.id.clone(),
            index: card.index,
            model: card.model.clone(),
            state: card.state,
            in_mib: *family != Family::GpuShare,
            total: card.total.into(),
            booked: card.used.into(),
            holders,
            stranded_by: stranded_by(card, used_up),
        };
        let mut holders = vec![Vec::new(); pool.cards.len()];
        ledger.each_holding(family, pool, |holder, at, share, is_guess| {
            holders[at].push(Holding { pod: holder.key.clone(), share: share.into(), is_guess });
        });
        holders.iter_mut().for_each(|holders| holders.sort_by(|a, b| a.pod.cmp(&b.pod)));
        into.cards.extend(pool.cards.iter().zip(holders).map(row));
    }
}

fn stranded_by(card: &Card, used_up_on_node: Option<StrandedBy>) -> Option<StrandedBy> {
    let free = card.total.minus(card.used);
    if card.state != CardState::Usable || free.memory <= 0 {
        None
    } else if card.total.cores > 0 && free.cores <= 0 {
        Some(StrandedBy::Cores)
    } else if free.slots <= 0 {
        Some(StrandedBy::Slots)
    } else {
        used_up_on_node
    }
}

fn used_up_on(cluster: &Cluster, id: NodeId) -> Option<StrandedBy> {
    let (allocatable, pods) = (&cluster.node(id)?.allocatable, cluster.pods_on(id));
    let left = Room::left_on(cluster, id);
    if left.cpu < Room::LEAST.cpu {
        Some(StrandedBy::Cpu)
    } else if left.memory < Room::LEAST.memory {
        Some(StrandedBy::Memory)
    } else {
        (allocatable.amount(PODS) <= pods.len() as Amount).then_some(StrandedBy::Pods)
    }
}

impl From<Share> for CardShare {
    fn from(Share { slots, memory, cores }: Share) -> Self {
        Self { slots, memory, cores }
    }
}

#[cfg(test)]
mod tests {
    use berth_engine::Handover;
    use berth_model::Key;
    use serde_json::json;

    use super::*;
    use crate::testing::{Manifest, World, node, pod};

    /// Has two cards of 1000 MiB with two slots each.
    fn machine() -> Manifest {
        let card = |id, index| json!({"id": id, "index": index, "count": 2, "devmem": 1000, "devcore": 100, "type": "T4", "health": true});
        let cards = json!([card("a", 0), card("b", 1)]).to_string();
        node("n").resource("nvidia.com/gpu", "4").annotation("hami.io/node-nvidia-register", &cards)
    }

    fn holder(name: &str, memory: u32, cores: u32) -> Manifest {
        let list = format!("a,NVIDIA,{memory},{cores}:;");
        pod(name).on("n").status("phase", "Running").annotation("hami.io/vgpu-devices-allocated", &list)
    }

    #[test]
    fn holders_add_up_to_what_is_booked_even_without_a_record() {
        let unrecorded = pod("old").on("n").resource("nvidia.com/gpu", "1");
        let cards = World::new([machine(), holder("x", 300, 10), unrecorded]).report("n").cards;
        let holding = |name, memory, cores, is_guess| Holding {
            pod: Key::new("default", name),
            share: CardShare { slots: 1, memory, cores },
            is_guess,
        };
        assert_eq!((cards[0].family.as_str(), cards[0].available_memory()), ("NVIDIA", 700));
        assert_eq!(cards[0].holders, [holding("x", 300, 10, false)]);
        assert_eq!(cards[1].holders, [holding("old", 1000, cards[1].booked.cores, true)]);
        assert!(cards.iter().all(|card| card.booked == card.holders[0].share));
    }

    #[test]
    fn free_memory_is_stranded_by_whatever_else_is_used_up() {
        let stranded = |objects: Vec<Manifest>| {
            let cards = World::new([machine()].into_iter().chain(objects)).report("n").cards;
            [0, 1].map(|at| cards[at].stranded_by.map(|cause| (cause.name(), cards[at].stranded_memory())))
        };
        assert_eq!(stranded(vec![holder("x", 300, 99).cpu("7").memory("15Gi")]), [None, None]);
        assert_eq!(stranded(vec![holder("x", 1000, 100)]), [None, None]);
        assert_eq!(stranded(vec![holder("x", 300, 100)]), [Some(("cores", 700)), None]);
        assert_eq!(stranded(vec![holder("x", 300, 0), holder("y", 300, 0)]), [Some(("slots", 400)), None]);
        for (cause, objects) in [
            ("cpu", vec![holder("x", 300, 0).cpu("7001m")]),
            ("memory", vec![holder("x", 300, 0).memory("16Gi")]),
            ("pods", vec![holder("x", 300, 0), machine().resource("pods", "1")]),
        ] {
            assert_eq!(stranded(objects), [Some((cause, 700)), Some((cause, 1000))]);
        }
    }

    #[test]
    fn a_lock_has_its_holder_and_its_age() {
        let locked = machine().annotation("hami.io/mutex.lock", "2029-12-31T23:00:00Z,team,x");
        let since = "2029-12-31T23:00:01Z".parse().unwrap();
        assert_eq!(
            World::new([locked]).report("n").handovers,
            [Handover { is_lock: true, holder: Some(Key::new("team", "x")), since, is_stuck: true }]
        );
    }
}
