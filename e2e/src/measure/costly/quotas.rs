//! Cases in which ResourceQuotas make work for the engine.

use serde_json::{Value, json};

use super::case::{Case, Input, Run, Scheduler};
use crate::{node, pod};

pub(super) const CASES: &[Case] = &[Case {
    name: "updates of a quota that counts an incomplete gang, beside as many refused pods",
    size: 500,
    run: updates,
}];

/// A quota's status changes with every pod of its namespace. In the like input, the quota counts no pod.
fn updates(size: usize, input: Input) -> Run {
    let key = if input == Input::Costly { "pods" } else { "secrets" };
    let quota = |used: usize| -> Value {
        json!({
            "kind": "ResourceQuota", "metadata": {"namespace": "default", "name": "team"},
            "spec": {"hard": {key: 2 * size + 10}}, "status": {"used": {key: used}},
        })
    };
    let member = |name: &str, gang: &str| pod(name).in_gang(gang, 2).into();
    let others = (0..size).map(|index| member(&format!("other/p-{index}"), &format!("g-{index}")));
    let cluster = [node("n").into(), quota(0), member("a", "job")].into_iter().chain(others);
    Scheduler::with(cluster).create((1..=size).map(quota))
}
