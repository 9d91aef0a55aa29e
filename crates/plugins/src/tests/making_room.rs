//! Holds and `explain` search for room in the same way, and so agree on whether there can be any.

use std::collections::HashSet;

use berth_engine::{Action, Engine, Event, Request, WaitVerdict};
use serde_json::json;

use super::testing::{Manifest, World, node, pod};
use crate::load::format_reading;

/// The node on which the live engine holds room for `waiting`, and what `explain` says of its wait.
fn hold_and_verdict(cluster: &[Manifest], waiting: Manifest) -> (Option<String>, WaitVerdict) {
    let mut world = World::with_args("Coscheduling", json!({"holdAfterSeconds": 1}), cluster.to_vec());
    let refusal = world.explain(waiting.clone()).refusal.expect("the pod is refused");
    let verdict = world.planner.diagnose(waiting.to_pod(), &refusal, world.now).wait_verdict;

    let (watches, now) = (world.planner.watches(), world.now);
    let mut engine = Engine::new(world.planner);
    let keys: HashSet<_> = cluster.iter().map(|object| object.decode().key()).collect();
    watches.into_iter().for_each(|watch| engine.handle(Event::Listed(watch, keys.clone()), now));
    engine.handle(Event::Applied(waiting.decode()), now);
    while engine.step(now) {}
    let nominated = engine.take_actions().find_map(|action| match action {
        Action::Write(write) => match write.request {
            Request::Condition { nominated, .. } => Some(nominated),
            _ => None,
        },
        _ => None,
    });
    (nominated.expect("the pod is told why it waits").map(Into::into), verdict)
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
    let nominee = pod("nominee").cpu("8").spec("priority", 10).status("nominatedNodeName", "n1");
    let cluster = [node("n1"), nominee];
    assert_eq!(hold_and_verdict(&cluster, pod("p").cpu("8")), (None, WaitVerdict::Room("n1".into())));
    assert_eq!(hold_and_verdict(&cluster, pod("p").cpu("9")), (None, WaitVerdict::Never));
}

#[test]
fn no_room_is_held_on_a_node_that_would_then_be_refused_for_load() {
    let now = World::new([]).now;
    let loaded = |name, load| {
        node(name).annotation("cpu_usage_avg_5m", &format_reading(load, now, &jiff::tz::TimeZone::UTC))
    };
    let scheduled =
        json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
    let job = pod("job").cpu("5").on("small").status("conditions", scheduled);
    let cluster = [loaded("small", 0.1), job, loaded("big", 0.9).cpu("100")];
    let large = || pod("large").cpu("6");
    assert_eq!(
        hold_and_verdict(&cluster[..2], large()),
        (Some("small".into()), WaitVerdict::Room("small".into()))
    );
    assert_eq!(hold_and_verdict(&cluster, large()), (None, WaitVerdict::Passing));
}
