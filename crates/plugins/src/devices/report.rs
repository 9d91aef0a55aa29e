//! What the devices plugin reports: a node's problems, its cards for metrics and `top`, and hints for `explain`.

use berth_engine::{
    CardReport, CardState, Cluster, CycleContext, Describe, Gauges, Holding, NodeId, NodeReport, Problem,
    Proposal, Reconcile, ReconcileResult, StrandedBy,
};
use berth_model::{Amount, PODS};
use jiff::Timestamp;

use super::{cards::Card, gauges, handover, plugin::Devices, shapes::CpuAndMemory};

/// The most memory that `explain` proposes: more than any card has, and less than is refused as a mistaken unit.
const MAX_PROPOSED_MEMORY: Amount = 999_999;

impl Reconcile for Devices {
    fn reconcile(&self, cluster: &Cluster, id: NodeId, now: Timestamp, result: &mut ReconcileResult) {
        let (ledger, Some(node)) = (&self.ledgers[id], cluster.node(id)) else { return };
        handover::reconcile(cluster, id, ledger, now, result);
        ledger.problems(node, &self.vendors, &mut result.problems);
        if let Some(until) = ledger.pause.until(now) {
            let whose =
                ledger.pause.namespace.as_ref().map(|it| format!(" of namespace {it}")).unwrap_or_default();
            let text = format!(
                "takes no device pods{whose} until {until:.0}, since several in a row failed admission"
            );
            result.problems.push(Problem { kind: "paused", text });
            result.revisit_at(until);
        }
    }
}

impl Describe for Devices {
    fn configuration(&self) -> Option<String> {
        self.settings.iter().any(|settings| settings.reads_device_config()).then(|| self.config.to_string())
    }

    fn remark(&self, cycle: &CycleContext, node: NodeId, remarks: &mut Vec<String>) {
        let ranker = self.ranker(cycle);
        if cycle.class.tiered && !cycle.class.picks_devices {
            remarks.extend(ranker.remark_cardless(node));
        }
        remarks.extend(self.requests(cycle).iter().filter_map(|it| ranker.for_request(it).remark(node)));
    }

    /// Proposes that a pod with whole cards name its memory, and that one with only memory add the count.
    fn propose(&self, cycle: &CycleContext, proposals: &mut Vec<Proposal>) {
        let asks = |resource: &str| cycle.pod.spec.requests.amount(resource) > 0;
        for spec in self.vendors.families() {
            let (count, memory) = (spec.count_for(cycle.pod).clone(), spec.memory.clone());
            if asks(&count) {
                let unit = if spec.memory_factor > 1 { "" } else { "MiB" };
                proposals.push(Proposal { resource: memory, beside: count, most: MAX_PROPOSED_MEMORY, unit });
            } else if asks(&memory) {
                proposals.push(Proposal { resource: count, beside: memory, most: 1, unit: "" });
            }
        }
    }

    fn report(&self, cluster: &Cluster, node: NodeId, now: Timestamp, into: &mut NodeReport) {
        let ledger = &self.ledgers[node];
        into.handovers.extend(handover::unfinished(ledger, now));
        for (family, pool) in ledger.readable_pools() {
            let used_up = used_up_on(cluster, node);
            let row = |(card, holders): (&Card, _)| CardReport {
                family: family.chip.clone(),
                id: card.id.clone(),
                index: card.index,
                model: card.model.clone(),
                state: card.state,
                in_mib: family.spec().in_mib,
                total: card.total,
                booked: card.used,
                holders,
                stranded_by: stranded_by(card, used_up),
            };
            let mut holders = vec![Vec::new(); pool.cards.len()];
            ledger.each_holding(family, pool, |holder, at, share, is_guess| {
                holders[at].push(Holding { pod: holder.key.clone(), share, is_guess });
            });
            holders.iter_mut().for_each(|holders| holders.sort_by(|a, b| a.pod.cmp(&b.pod)));
            into.cards.extend(pool.cards.iter().zip(holders).map(row));
        }
    }

    fn gauges(&self, cluster: &Cluster, node: Option<NodeId>, now: Timestamp, into: &mut Gauges) {
        match node {
            _ if !self.settings.iter().any(|settings| settings.hami_metrics) => {}
            Some(node) => gauges::of_node(&self.ledgers[node], cluster, node, into),
            None => gauges::of_quotas(&self.quotas, &self.vendors, now, into),
        }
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
    let left = CpuAndMemory::left_on(cluster, id);
    if left.cpu < CpuAndMemory::LEAST.cpu {
        Some(StrandedBy::Cpu)
    } else if left.memory < CpuAndMemory::LEAST.memory {
        Some(StrandedBy::Memory)
    } else {
        (allocatable.amount(PODS) <= pods.len() as Amount).then_some(StrandedBy::Pods)
    }
}

#[cfg(test)]
mod tests {
    use berth_engine::{CardShare, Handover};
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
        pod(name)
            .resource("nvidia.com/gpu", "1")
            .on("n")
            .status("phase", "Running")
            .annotation("hami.io/vgpu-devices-allocated", &list)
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
