//! Builders for the tests of load. Ages are in seconds before a new [`World`]'s clock.

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use super::format_reading;
use crate::testing::{Manifest, World, node, pod};

pub(super) fn ago(seconds: i64) -> Timestamp {
    thread_local!(static START: Timestamp = World::new([]).now);
    START.with(|start| *start - SignedDuration::from_secs(seconds))
}

/// A node with 10 CPUs, so that one CPU is a level of 0.1.
pub(super) fn machine(name: &str) -> Manifest {
    node(name).cpu("10").memory("1000Gi")
}

pub(super) fn policy(spec: Value) -> Value {
    json!({"apiVersion": "scheduler.policy.crane.io/v1alpha1", "kind": "DynamicSchedulerPolicy", "spec": spec})
}

impl Manifest {
    pub(super) fn reading(self, key: &str, value: f64, age: i64) -> Self {
        self.annotation(key, &format_reading(value, ago(age), &TimeZone::UTC))
    }

    /// Marks the pod as bound by another scheduler, `age` seconds ago.
    pub(super) fn bound(self, node: &str, age: i64) -> Self {
        let condition = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(age)});
        self.spec("schedulerName", "other").on(node).status("conditions", json!([condition]))
    }
}

impl World {
    /// What `explain` says of a node.
    pub(super) fn remarks(&mut self, node: &str) -> String {
        self.explain(pod("probe")).nodes.into_iter().find(|it| it.name == node).unwrap().remarks.join(". ")
    }
}
