//! Cases in which waiting pods make work for the engine.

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
