//! What the devices plugin reports: a node's problems, its cards for metrics and `top`, and hints for `explain`.

use std::{borrow::Cow, collections::BTreeSet};

use berth_engine::{
    CardReport, CardResource, CardShare, CardState, Cluster, ClusterReport, CycleContext, Describe, Gauges,
    Holding, NodeId, NodeReport, PodWarning, Problem, Proposal, QuotaReport, Reconcile, ReconcileResult,
    Vocabulary, WholeDevices,
};
use berth_model::{Amount, Node, Pod};
use jiff::Timestamp;

use super::{
    cards::{Card, CardRequest, Family, largest_instance, peak_by_card},
    gauges, handover,
    holder::Stage,
    ledger::Ledger,
    plugin::Devices,
    vendors::{Settings, Unit, VENDORS},
};

/// The most memory that `explain` proposes: more than any card has, and less than is refused as a mistaken unit.
const MAX_PROPOSED_MEMORY: Amount = 999_999;
/// How many of a pod's models are compared with those that exist, when none matches.
const MOST_CORRECTED: usize = 3;

impl Reconcile for Devices {
    fn reconcile(&self, cluster: &Cluster, id: NodeId, now: Timestamp, result: &mut ReconcileResult) {
        let (ledger, Some(node)) = (&self.ledgers[id], cluster.node(id)) else { return };
        handover::reconcile(cluster, id, ledger, now, result);
        ledger.problems(node, &self.vendors, &mut result.problems);
        warn_of_failed_cards(ledger, node, result);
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

    fn vocabulary(&self, cycle: &CycleContext, into: &mut Vocabulary) {
        for spec in self.vendors.families() {
            into.resources.extend(spec.counts.iter().chain(spec.unlisted()).cloned());
            if spec.family.spec().in_mib && !spec.memory.is_empty() {
                into.units.push((spec.memory.clone(), Amount::from(spec.memory_factor.max(1)) << 20));
            }
        }
        for request in self.requests(cycle).iter().filter(|it| !it.selector.models.is_empty()) {
            let pools =
                cycle.cluster.nodes().iter().filter_map(|it| self.ledgers[it].pool(&request.family).ok()?);
            let mut cards =
                pools.flat_map(|pool| pool.cards.chunk_by(|a, b| a.model == b.model)).map(|run| &run[0]);
            let mut known = BTreeSet::new();
            if !cards.any(|card| known.insert(&card.model) && request.selector.asks_for_model(card)) {
                let known: BTreeSet<_> = known.into_iter().cloned().collect();
                let written = request.selector.models.iter().take(MOST_CORRECTED);
                into.unmatched.extend(written.map(|model| (model.into(), known.clone())));
            }
        }
    }

    /// Proposes that a pod with whole cards name its memory, and that one with only memory add the count.
    fn propose(&self, cycle: &CycleContext, proposals: &mut Vec<Proposal>) {
        let asks = |resource: &str| cycle.pod.spec.requests.amount(resource) > 0;
        // Where memory is a request by itself, a count would replace it.
        let lacks_count = self.requests(cycle).is_empty();
        for spec in self.vendors.families().filter(|spec| !spec.memory.is_empty()) {
            let (count, memory) = (spec.count_for(cycle.pod).clone(), spec.memory.clone());
            if asks(&count) {
                let unit = if spec.memory_factor > 1 { "" } else { "MiB" };
                proposals.push(Proposal { resource: memory, beside: count, most: MAX_PROPOSED_MEMORY, unit });
            } else if asks(&memory) && lacks_count {
                proposals.push(Proposal { resource: count, beside: memory, most: 1, unit: "" });
            }
        }
    }

    fn cards(&self, node: Option<NodeId>, into: &mut Vec<CardReport>) {
        let Some(ledger) = node.map(|node| &self.ledgers[node]) else { return };
        for (family, pool) in ledger.readable_pools() {
            let row = |(card, holders): (&Card, _)| CardReport {
                family: family.chip.clone(),
                id: card.id.clone(),
                index: card.index,
                model: card.model.clone(),
                state: if card.is_mig && card.state == CardState::Usable {
                    CardState::Mig
                } else {
                    card.state
                },
                in_mib: family.spec().in_mib,
                total: card.total,
                booked: card.used,
                holders,
                largest_slice: (!card.profiles.is_empty()).then(|| largest_instance(card, card.usage())),
                blocked_by: (card.has_unknown_use && !pool.is_plain()).then_some("unknown-use"),
                ..CardReport::default()
            };
            let mut holders = vec![Vec::new(); pool.cards.len()];
            ledger.each_holding(family, pool, |holder, at, share, is_guess| {
                let card = &pool.cards[at];
                let slice = holder.shares(family).find(|(id, _)| *id == card.id);
                let profile = slice.and_then(|&(_, slice)| card.profile_of(slice)).map(|it| it.name.clone());
                holders[at].push(Holding { pod: holder.key.clone(), profile, share, is_guess, claim: None });
            });
            holders.iter_mut().for_each(|holders| holders.sort_by(|a, b| a.pod.cmp(&b.pod)));
            into.extend(pool.cards.iter().zip(holders).map(row));
        }
    }

    fn report(&self, cluster: &Cluster, node: NodeId, now: Timestamp, into: &mut NodeReport) {
        let ledger = &self.ledgers[node];
        into.handovers.extend(handover::unfinished(ledger, now));
        for (family, _) in ledger.readable_pools() {
            let blocked_by = cluster.node(node).and_then(|node| self.blocked_by(node, ledger, family, now));
            for card in into.cards.iter_mut().filter(|card| card.family == family.chip) {
                card.blocked_by = blocked_by.or(card.blocked_by);
            }
        }
    }

    fn report_cluster(&self, _: &Cluster, now: Timestamp, into: &mut ClusterReport) {
        into.quotas.extend(self.quotas.all(&self.vendors, now).map(|cap| QuotaReport {
            unit: match cap.resource.unit {
                Unit::MiB(_) => "MiB",
                Unit::Plugin => "units",
                Unit::Cores => "cores",
            },
            quota: cap.quota,
            resource: cap.resource.name,
            booked: cap.used,
            allowed: cap.allowed,
        }));
    }

    fn demand(&self, pod: &Pod, profile: usize, models: &[&CardReport], shares: &mut [Option<CardShare>]) {
        for request in self.vendors.requests(pod, &self.settings[profile]).unwrap_or_default() {
            for (model, share) in
                models.iter().zip(&mut *shares).filter(|it| it.0.family == request.family.chip)
            {
                let (total, core_unit) = (model.total, request.family.spec().core_unit);
                let card = Card { total, core_unit, model: model.model.clone(), ..Card::default() };
                let Some(request) = self.on_model(&request, model) else { continue };
                let fits = request.containers.iter().all(|it| !it.share_of(&card).exceeds(card.total));
                if fits && request.selector.allows_model(&card) {
                    let shares = request.containers.iter();
                    let peak =
                        peak_by_card(shares.map(|it| (it.role, (), it.on_all_cards(it.share_of(&card)))));
                    *share = Some(peak.into_iter().map(|((), slice)| slice.share).sum());
                }
            }
        }
    }

    fn whole_devices(&self, node: &Node, id: NodeId, devices: &mut Vec<WholeDevices>) {
        let mut add = |resource: &str, family: &str, model: &str| {
            let count = node.allocatable.amount(resource);
            if count > 0 && devices.iter().all(|it| it.resource != resource) {
                let total = CardShare { slots: 1, ..CardShare::default() };
                let card =
                    CardReport { family: family.into(), model: model.into(), total, ..CardReport::default() };
                devices.push(WholeDevices { card, resource: resource.into(), count });
            }
        };
        for spec in
            self.vendors.families().filter(|spec| matches!(self.ledgers[id].pool(&spec.family), Ok(None)))
        {
            let (chip, label) = (&spec.family.chip, spec.family.spec().model_label);
            let model = label.and_then(|label| node.labels.get(label)).unwrap_or(chip);
            spec.counts.iter().for_each(|resource| add(resource, chip, model));
        }
        let resources = VENDORS.iter().flat_map(|spec| spec.whole_resources);
        for resource in resources.filter(|it| !self.vendors.serves(it, &Settings::default())) {
            let model = resource.rsplit('/').next().unwrap_or_default();
            add(resource, model, model);
        }
    }

    fn card_resources(&self) -> Vec<CardResource> {
        (self.vendors.quota_resources().iter())
            .map(|it| CardResource {
                name: it.name.clone(),
                family: it.family.chip.clone(),
                is_cores: it.unit == Unit::Cores,
                factor: it.factor(),
            })
            .collect()
    }

    fn gauges(&self, cluster: &Cluster, node: Option<NodeId>, now: Timestamp, into: &mut Gauges) {
        match node {
            _ if !self.settings.iter().any(|settings| settings.hami_metrics) => {}
            Some(node) => gauges::of_node(&self.ledgers[node], cluster, node, into),
            None => gauges::of_quotas(&self.quotas, &self.vendors, now, into),
        }
    }
}

impl Devices {
    /// The request in terms of the model's cards, unless they cannot be cut to its size.
    fn on_model<'a>(&self, request: &'a CardRequest, model: &CardReport) -> Option<Cow<'a, CardRequest>> {
        if request.rules.resize.is_none() {
            return Some(Cow::Borrowed(request));
        }
        let mut pools =
            self.resizing.iter().filter_map(|node| self.ledgers[node].pool(&request.family).ok()?);
        request.on(pools.find(|pool| pool.cards.iter().any(|card| card.total == model.total))?).ok()
    }

    /// Why the filter would refuse every pod that asks for the family on this node.
    fn blocked_by(
        &self,
        node: &Node,
        ledger: &Ledger,
        family: &Family,
        now: Timestamp,
    ) -> Option<&'static str> {
        let mut counts = self.vendors.specs_of(family).flat_map(|it| &it.counts);
        let is_stuck = handover::is_serialized(ledger, family)
            && handover::unfinished(ledger, now).any(|it| it.is_stuck && !family.spec().matches_by_size());
        // A registration stays on the node after its plugin has stopped.
        let is_served = counts.any(|count| node.allocatable.amount(count) > 0)
            || self
                .vendors
                .quota_resources()
                .iter()
                .any(|it| it.family == *family && node.allocatable.amount(&it.name) > 0);
        if !is_served {
            Some("no-device-plugin")
        } else if ledger.pause.until(now).is_some() && ledger.pause.namespace.is_none() {
            Some("paused")
        } else {
            is_stuck.then_some("stuck-handover")
        }
    }
}

/// Tells the pods on a card that has failed. Nothing else does, and they keep running without it.
fn warn_of_failed_cards(ledger: &Ledger, node: &Node, result: &mut ReconcileResult) {
    let has_failed = |card: &Card| card.state == CardState::Unhealthy && card.used.slots > 0;
    for (family, pool) in ledger.readable_pools().filter(|(_, pool)| pool.cards.iter().any(has_failed)) {
        ledger.each_holding(family, pool, |holder, at, _, is_guess| {
            if let (card, false) = (&pool.cards[at], is_guess || holder.stage == Stage::Booked)
                && has_failed(card)
            {
                let note = format!(
                    "The pod's {family} card {} on node {} is unhealthy. Recreate the pod to get another card",
                    card.id, node.name
                );
                let warning = PodWarning { pod: holder.key.clone(), reason: "DeviceUnhealthy", note };
                if !result.warnings.contains(&warning) {
                    result.warnings.push(warning);
                }
            }
        });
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
        pod(name)
            .resource("nvidia.com/gpu", "1")
            .on("n")
            .status("phase", "Running")
            .annotation("hami.io/vgpu-devices-allocated", &list)
    }

    #[test]
    fn holders_add_up_to_what_is_booked_even_without_a_record() {
        let unrecorded = pod("old").on("n").resource("nvidia.com/gpu", "1").status("phase", "Running");
        let cards = World::new([machine(), holder("x", 300, 10), unrecorded]).report("n").cards;
        let holding = |name, memory, cores, is_guess| Holding {
            pod: Key::new("default", name),
            share: CardShare { slots: 1, memory, cores },
            is_guess,
            ..Holding::default()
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
