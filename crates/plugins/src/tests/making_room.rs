//! Holds and `explain` search for room in the same way, and so agree on whether there can be any.

use berth_engine::{
    Candidates, ClusterEvents, CycleContext, ExtensionPoints, Filter, Plugin, Reason, WaitVerdict,
};
use serde_json::{Value, json};

use super::{
    live::Live,
    testing::{Manifest, World, node, pod},
};
use crate::{
    ProfileConfig,
    config::{Entry, Registry},
    gangs, preemption,
    registry::assemble_from,
    resources::fit,
};

/// The node on which the live engine holds room for `waiting`, and what `explain` says of its wait.
fn hold_and_verdict(cluster: &[Manifest], waiting: Manifest) -> (Option<String>, WaitVerdict) {
    hold_and_verdict_in(
        |objects| World::with_profiles(holding_profiles(), objects.to_vec()),
        cluster,
        waiting,
    )
}

fn holding_profiles() -> Value {
    json!([{"pluginConfig": [{"name": "Coscheduling", "args": {"holdAfterSeconds": 1}}]}])
}

fn hold_and_verdict_in(
    world_of: fn(&[Manifest]) -> World,
    cluster: &[Manifest],
    waiting: Manifest,
) -> (Option<String>, WaitVerdict) {
    let mut world = world_of(cluster);
    let refusal = world.explain(waiting.clone()).refusal.expect("the pod is refused");
    let verdict = world.planner.diagnose(waiting.to_pod(), &refusal, world.now).wait_verdict;

    let mut live = Live::new(world_of(&[]));
    live.apply(cluster.iter().cloned().chain([waiting.clone()]));
    (live.told[waiting.to_pod().key.name.as_str()].1.clone(), verdict)
}

#[test]
fn the_pod_that_ours_needs_beside_it_is_not_waited_for() {
    let term = json!({"topologyKey": "host", "labelSelector": {"matchLabels": {"app": "db"}}});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let app = |cpu| pod("app").cpu(cpu).spec("affinity", affinity.clone());
    let cluster = [
        node("n1").label("host", "n1"),
        pod("db").label("app", "db").cpu("2").on("n1"),
        pod("job").cpu("6").on("n1"),
    ];
    assert_eq!(hold_and_verdict(&cluster, app("6")), (Some("n1".into()), WaitVerdict::Room("n1".into())));
    assert_eq!(hold_and_verdict(&cluster, app("7")), (None, WaitVerdict::Never));
}

#[test]
fn a_pod_waits_for_room_that_a_nominated_pod_takes_first() {
    let nominee = pod("nominee")
        .cpu("8")
        .spec("priority", 10)
        .spec("schedulerName", "other")
        .status("nominatedNodeName", "n1");
    let cluster = [node("n1"), nominee];
    assert_eq!(hold_and_verdict(&cluster, pod("p").cpu("8")), (None, WaitVerdict::Room("n1".into())));
    assert_eq!(hold_and_verdict(&cluster, pod("p").cpu("9")), (None, WaitVerdict::Never));
}

/// Rejects every candidate if the node `spoiler` is one of them. So it passes another node alone, but not among all.
struct Spoiler;

impl Plugin for Spoiler {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), ..Default::default() }
    }
}

impl Filter for Spoiler {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if cycle.cluster.node_id("spoiler").is_some_and(|node| candidates.nodes().contains(node)) {
            let reason = Reason::new("node(s) were spoiled")
                .retry_on(ClusterEvents::NODE_ANNOTATIONS | ClusterEvents::POD_REMOVED);
            candidates.reject(candidates.nodes().clone(), |_| reason.unpreemptable());
        }
    }
}

fn with_spoiler(cluster: &[Manifest]) -> World {
    const PLUGINS: &[Entry] = &[
        Entry::new(&["NodeResourcesFit"], fit::build).filters().scores(1),
        Entry::new(&["Spoiler"], |_| Ok(Box::new(Spoiler))).filters(),
        Entry::new(&["Coscheduling"], gangs::build).filters(),
        Entry::new(&["DefaultPreemption"], preemption::build).post_filters(),
    ];
    let profiles: Vec<ProfileConfig> = berth_model::tree::read_strictly(&holding_profiles()).unwrap();
    let registry = Registry { plugins: PLUGINS, built_in: &[], absent: &[] };
    let mut world = World::new([]);
    world.planner = assemble_from(&registry, &profiles, &|_| Ok(None)).unwrap().planner;
    cluster.iter().for_each(|object| world.apply(object.clone()));
    world
}

#[test]
fn no_room_is_held_or_made_on_a_node_that_would_then_be_refused_among_the_others() {
    let cluster = [node("n1"), pod("job").cpu("5").on("n1"), node("spoiler")];
    let (large, urgent) = (pod("large").cpu("6"), pod("urgent").cpu("6").spec("priority", 100));
    let hold = |cluster| hold_and_verdict_in(with_spoiler, cluster, large.clone());
    assert_eq!(hold(&cluster[..2]), (Some("n1".into()), WaitVerdict::Room("n1".into())));
    assert_eq!(hold(&cluster), (None, WaitVerdict::Temporary));

    assert_eq!(with_spoiler(&cluster[..2]).victims(urgent.clone()), ["job"]);
    assert!(with_spoiler(&cluster).refusal(urgent).ends_with("would not make room."));
}
