//! The teams of a run that has any. They are Volcano's Queues, since all pods share one namespace.

use serde_json::{Value, json};

/// In CPUs.
pub(crate) struct Team {
    pub(crate) guarantee: u64,
    pub(crate) max: u64,
}

pub(crate) const TEAMS: [Team; 2] = [Team { guarantee: 4, max: 6 }, Team { guarantee: 6, max: 100 }];

pub(crate) fn queues() -> Vec<Value> {
    let queue = |(number, Team { guarantee, max }): (usize, &Team)| {
        let spec = json!({"deserved": {"cpu": guarantee}, "capability": {"cpu": max, "cards": 100}});
        json!({"metadata": {"name": format!("q{number}")}, "spec": spec})
    };
    TEAMS.iter().enumerate().map(queue).collect()
}
