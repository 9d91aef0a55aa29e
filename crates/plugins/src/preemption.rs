//! DefaultPreemption: lets pods preempt, and tells the engine which pods disruption budgets protect.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Affects, Cluster, Disruption, ExtensionPoints, Plugin, PreemptionMode, Watch};
use berth_model::{Key, Kind, LabelSelector, OtherObject, Pod, Text};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    config::{Args, Built, per_profile},
    index::decode,
    topology::{Namespaces, PodQuery, QueryIndex},
};

const NAME: &str = "DefaultPreemption";
const BUDGET: Kind =
    Kind::grouped("policy", "PodDisruptionBudget", "poddisruptionbudgets").at(&["v1", "v1beta1"]);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    report_only: bool,
    min_candidate_nodes_percentage: Option<u8>,
    min_candidate_nodes_absolute: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i32,
    /// Pods whose eviction is already subtracted from `disruptions_allowed`.
    disrupted_pods: BTreeMap<Text, IgnoredAny>,
}

#[derive(Default)]
struct DefaultPreemption {
    modes: Vec<PreemptionMode>,
    budgets: BTreeMap<Key, Budget>,
    /// The budgets, by the pods that they select.
    by_query: QueryIndex<BTreeSet<Key>>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let mode = |args: &Args| {
        let settings: Settings = args.read(NAME)?;
        if settings.min_candidate_nodes_percentage.is_some_and(|it| it != 10)
            || settings.min_candidate_nodes_absolute.is_some_and(|it| it != 100)
        {
            let cause =
                "minCandidateNodes is ignored: the search ends at 100 candidates, or a tenth of the nodes";
            args.warn(args.locate(NAME, berth_model::tree::Fault::new(cause)));
        }
        Ok(if settings.report_only { PreemptionMode::Report } else { PreemptionMode::Evict })
    };
    Ok(Box::new(DefaultPreemption { modes: per_profile(args, mode)?, ..Default::default() }))
}

impl Plugin for DefaultPreemption {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { disruption: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch { kind: BUDGET, namespace: None }]
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        budget: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind == BUDGET {
            let query =
                |budget: &Budget| PodQuery::in_namespace(&key.namespace, budget.spec.selector.clone());
            let new = decode::<Budget>(budget)?;
            if let Some(old) = self.budgets.remove(key).as_ref().map(query) {
                let keys = self.by_query.get_or_insert_with(&old, BTreeSet::new);
                keys.remove(key);
                if keys.is_empty() {
                    self.by_query.remove(&old);
                }
            }
            // As in kube-scheduler's preemption, an empty selector matches nothing.
            if let Some(new) = new.filter(|budget| !budget.spec.selector.is_empty()) {
                self.by_query.get_or_insert_with(&query(&new), BTreeSet::new).insert(key.clone());
                self.budgets.insert(key.clone(), new);
            }
        }
        // A budget changes which pods are evicted, never whether preemption is possible, so no pod is retried.
        Ok(Affects::Nothing)
    }
}

impl Disruption for DefaultPreemption {
    fn preemption_mode(&self, profile: usize) -> PreemptionMode {
        self.modes[profile]
    }

    fn protect(&self, pods: &[&Pod], protected: &mut [bool]) {
        let (mut allowed, unlabelled) = (BTreeMap::new(), Namespaces::default());
        // As in kube-scheduler's preemption, a pod without labels matches nothing.
        for (pod, protected) in pods.iter().zip(protected).filter(|(pod, _)| !pod.labels.is_empty()) {
            for key in self.by_query.matching(pod, &unlabelled).flat_map(|(_, keys)| keys) {
                if let Some(Budget { status, .. }) = self.budgets.get(key)
                    && !status.disrupted_pods.contains_key(&pod.key.name)
                {
                    let left = allowed.entry(key).or_insert(i64::from(status.disruptions_allowed));
                    *left -= 1;
                    *protected |= *left < 0;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_engine::Preemption;
    use serde_json::json;

    use super::*;
    use crate::testing::{Manifest, World, node, object, pod};

    fn running(name: &str, node: &str, priority: i32, cpu: &str) -> Manifest {
        pod(name).on(node).cpu(cpu).spec("priority", priority).label("app", name)
    }

    fn urgent(cpu: &str) -> Manifest {
        pod("urgent").cpu(cpu).spec("priority", 100)
    }

    #[test]
    fn only_as_many_pods_go_as_must_and_the_least_important_first() {
        let pods =
            [running("high", "n1", 50, "3"), running("mid", "n1", 20, "3"), running("low", "n1", 10, "2")];
        let mut world = World::new([node("n1")].into_iter().chain(pods));
        assert_eq!(world.victims(urgent("2")), ["low"]);
        assert_eq!(world.victims(urgent("3")), ["mid"]);
        assert_eq!(world.victims(urgent("5")), ["mid", "low"]);
    }

    #[test]
    fn the_node_whose_victims_matter_least_is_chosen() {
        let mut world = World::new([node("n1"), node("n2"), running("mid", "n1", 20, "8")]);
        [running("low-a", "n2", 10, "4"), running("low-b", "n2", 10, "4")]
            .into_iter()
            .for_each(|pod| world.apply(pod));
        assert_eq!(world.victims(urgent("8")), ["low-a", "low-b"]);
        world.apply(running("mid", "n1", 10, "8"));
        assert_eq!(world.victims(urgent("8")), ["mid"]);
    }

    #[test]
    fn a_budget_is_broken_only_as_a_last_resort() {
        let budget = object(BUDGET, "low").spec("selector", json!({"matchLabels": {"app": "low"}}));
        let mut world = World::new([
            node("n1"),
            running("low", "n1", 10, "4"),
            running("mid", "n1", 20, "4"),
            budget.clone(),
        ]);
        assert_eq!(world.victims(urgent("4")), ["mid"]);
        assert_eq!(world.victims(urgent("8")), ["low", "mid"]);
        world.apply(budget.status("disruptionsAllowed", 1));
        assert_eq!(world.victims(urgent("4")), ["low"]);
    }

    #[test]
    fn nobody_goes_unless_the_pod_will_then_fit() {
        let mut world =
            World::new([node("n1"), running("peer", "n1", 100, "4"), running("low", "n1", 10, "4")]);
        assert!(world.refusal(urgent("5")).ends_with("evicting pods of lower priority would not make room."));
        assert!(
            world.refusal(urgent("4").spec("preemptionPolicy", "Never")).ends_with("preemptionPolicy=Never.")
        );
        let elsewhere = urgent("4").spec("nodeSelector", json!({"zone": "b"}));
        assert!(world.explain(elsewhere).refusal.unwrap().preemption.is_none());
    }

    #[test]
    fn a_pod_that_is_terminating_anyway_spares_the_others_unless_it_is_stuck() {
        let mut world = World::new([
            node("n1"),
            running("low", "n1", 10, "4"),
            running("mid", "n1", 20, "4").terminating(30),
        ]);
        assert_eq!(world.victims(urgent("4")), [""; 0]);
        world.now += jiff::SignedDuration::from_mins(2);
        assert_eq!(world.victims(urgent("4")), ["low"]);
    }

    #[test]
    fn another_schedulers_nominee_keeps_its_room_from_all_but_higher_priorities() {
        let nominee = pod("theirs").cpu("6").spec("priority", 100).spec("schedulerName", "default-scheduler");
        let mut world = World::new([node("n1"), nominee.status("nominatedNodeName", "n1")]);
        assert!(world.refusal(urgent("4")).contains("1 node(s) had their room kept for a preempting pod"));
        assert!(world.fits(urgent("2")) && world.fits(urgent("4").spec("priority", 101)));
    }

    #[test]
    fn the_card_that_costs_least_to_clear_is_cleared_wherever_it_comes_in_the_order() {
        let slice = |pod: Manifest, memory: u32| {
            pod.resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &memory.to_string())
        };
        let victims = |holders: &[(&str, usize, i32, u32)]| {
            let cards: String =
                (0..3).map(|card| format!("GPU-{card},10,16000,100,NVIDIA-A10,0,true:")).collect();
            let node = node("n1")
                .resource("nvidia.com/gpu", "30")
                .annotation("hami.io/node-nvidia-register", &cards);
            let holders = holders.iter().map(|&(name, card, priority, memory)| {
                slice(running(name, "n1", priority, "0"), memory)
                    .annotation("hami.io/vgpu-devices-allocated", &format!("GPU-{card},NVIDIA,{memory},0:;"))
                    .status("phase", "Running")
            });
            World::new(holders.chain([node])).victims(slice(urgent("0"), 12000))
        };
        let halves = [("b", 1, 0, 8000), ("c", 1, 0, 8000), ("d", 2, 0, 8000), ("e", 2, 0, 8000)];
        assert_eq!(victims(&[&[("a", 0, 0, 16000)], &halves[..]].concat()), ["a"]);
        assert_eq!(victims(&[&[("a", 0, 1, 16000)], &halves[..]].concat()), ["d", "e"]);
        let beside_a_peer =
            [("a", 0, 50, 12000), ("peer", 0, 100, 4000), ("b", 1, 0, 4000), ("other", 1, 100, 12000)];
        assert_eq!(victims(&[&beside_a_peer[..], &[("c", 2, 60, 16000)]].concat()), ["a"]);
    }

    #[test]
    fn a_replicas_long_and_fruitless_search_does_not_cost_a_nominee_its_plan() {
        let crowd = (0..1000).map(|index| running(&format!("low-{index}"), "n1", 0, "0"));
        let nominee = urgent("8").status("nominatedNodeName", "n1");
        let others = [node("n1").resource("pods", "2000"), running("low", "n1", 0, "8"), nominee.clone()];
        let mut world = World::new(crowd.chain(others));
        assert!(
            world.refusal(pod("replica").cpu("8").spec("priority", 100)).ends_with("would not make room.")
        );
        assert_eq!(world.victims(nominee), ["low"]);
    }

    #[test]
    fn it_can_be_set_to_report_only_or_be_turned_off() {
        let full = || [node("n1"), running("low", "n1", 10, "8")];
        let message = World::with_args(NAME, json!({"reportOnly": true}), full()).refusal(urgent("1"));
        assert!(
            message.ends_with("evicting 1 pod(s) would make room on n1, but is set to report only."),
            "{message}"
        );
        let mut off =
            World::with_profiles(json!([{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}]), full());
        assert!(!off.refusal(urgent("1")).contains("preemption"));
    }

    impl World {
        pub(crate) fn victims(&mut self, pod: Manifest) -> Vec<String> {
            match self.explain(pod).refusal.unwrap().preemption {
                Some(Preemption::Possible(plan, _)) => {
                    plan.evictions.iter().map(|pod| pod.key.name.to_string()).collect()
                }
                other => panic!("no plan: {other:?}"),
            }
        }
    }
}
