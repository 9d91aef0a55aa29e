//! Cases in which waiting pods make work for the engine.

use std::time::Instant;

use berth_model::{Kind, Object};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::case::{Case, Input, Run, Scheduler};
use crate::{PodBuilder, node, pod};

pub(super) const CASES: &[Case] = &[
    Case {
        name: "pods that fit nowhere and outrank others; ten departures",
        size: 400,
        run: outranking_crowd,
    },
    Case { name: "nominated pods beside twice as many small ones", size: 1000, run: nominees },
    Case { name: "members of a gang that does not fit, each explained", size: 1000, run: explained_gang },
    Case { name: "racks, none of which holds a gang that must stay in one", size: 100, run: racks },
];

fn nodes(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|index| node(&format!("n{index}")).cpu("32").into())
}

fn pods(
    name: &str,
    count: usize,
    build: impl Fn(PodBuilder, usize) -> PodBuilder,
) -> impl Iterator<Item = Value> {
    (0..count).map(move |index| build(pod(&format!("{name}-{index}")), index).into())
}

/// Each node has a pod that outranks the crowd, so no eviction can help. In the like input, all pods outrank it.
fn outranking_crowd(size: usize, input: Input) -> Run {
    let (count, lowest) = ((size * 3 / 20).max(1), if input == Input::Costly { 0 } else { 1000 });
    let on = |pod: PodBuilder, index| pod.on(&format!("n{}", index % count));
    let cluster = nodes(count)
        .chain(pods("anchor", count, |pod, index| on(pod, index).cpu("8").priority(1000)))
        .chain(pods("small", 10 * count, |pod, index| on(pod, index).cpu("1").priority(lowest)))
        .chain(pods("giant", size, |pod, index| pod.cpu(&format!("{}m", 25_000 + index)).priority(100)));
    Scheduler::with(cluster).delete((0..10).map(|index| format!("small-{index}")))
}

/// In the like input, the same pods are not nominated.
fn nominees(size: usize, input: Input) -> Run {
    let nominee = |pod: PodBuilder, index| {
        let node = (input == Input::Costly).then(|| format!("n{index}"));
        pod.cpu("8").priority(100).scheduler("other").with(json!({"status": {"nominatedNodeName": node}}))
    };
    let mut scheduler = Scheduler::with(nodes(size).chain(pods("nominee", size, nominee)));
    scheduler.create(pods("small", 2 * size, |pod, _| pod.cpu("100m")))
}

fn member(pod: PodBuilder, minimum: usize) -> PodBuilder {
    pod.in_gang("job", minimum)
}

/// What `explain -A` asks of the planner. In the like input, the pods are in no gang.
fn explained_gang(size: usize, input: Input) -> Run {
    let (mut planner, now) =
        (berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner, Timestamp::now());
    let build =
        |pod: PodBuilder, _| if input == Input::Costly { member(pod.cpu("64"), size) } else { pod.cpu("64") };
    let objects = nodes(10)
        .map(|node| (Kind::NODE, node))
        .chain(pods("member", size, build).map(|pod| (Kind::POD, pod)));
    objects.for_each(|(kind, object)| planner.apply(Object::from_json(kind, &object.to_string()), now));
    let (pods, started, mut refused) = (Vec::from_iter(planner.cluster().pods().cloned()), Instant::now(), 0);
    for pod in pods {
        if let Some(refusal) = planner.explain((*pod).clone(), now).refusal {
            planner.diagnose((*pod).clone(), &refusal, now);
            refused += 1;
        }
    }
    Run { took: started.elapsed(), outcome: format!("{refused} refused") }
}

/// Each rack has four nodes, and the gang needs five. The like input is five plain pods for each rack.
fn racks(size: usize, input: Input) -> Run {
    let racked =
        (0..4 * size).map(|index| node(&format!("n{index}")).label("rack", &(index / 4).to_string()).into());
    let term = json!({"topologyKey": "rack", "labelSelector": {"matchLabels": {"role": "worker"}}});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let mut scheduler = Scheduler::with(racked);
    match input {
        Input::Costly => scheduler.create(pods("member", 5, |pod, _| {
            member(pod, 5).cpu("8").label("role", "worker").with(json!({"spec": {"affinity": affinity}}))
        })),
        Input::Like => scheduler.create(pods("small", 5 * size, |pod, _| pod.cpu("1"))),
    }
}
