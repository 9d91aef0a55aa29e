//! crane's `DynamicSchedulerPolicy`: the metrics, with the sync period, limit and weight of each.

use std::time::Duration;

use berth_model::{
    Text,
    tree::{self, Fault},
};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use super::footprint::Resource;

pub(super) const CPU_MEAN: &str = "cpu_usage_avg_5m";
pub(super) const MEMORY_MEAN: &str = "mem_usage_avg_5m";
pub(super) const HOT_VALUE: &str = "node_hot_value";

// Berth's own readings, which no policy lists: bytes a second, averaged over five minutes.
pub const NETWORK_IN: &str = "berth.scheduler/network-in";
pub const NETWORK_OUT: &str = "berth.scheduler/network-out";
pub const DISK_READ: &str = "berth.scheduler/disk-read";
pub const DISK_WRITE: &str = "berth.scheduler/disk-write";

const API_VERSION: &str = "scheduler.policy.crane.io/v1alpha1";
const KIND: &str = "DynamicSchedulerPolicy";

const MINUTE: u32 = 60;

/// A validated policy. The default is the one that crane ships.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub(super) metrics: Vec<Rule>,
    pub(super) hot_value: Vec<HotRule>,
    /// Metrics that have a limit or a weight but no sync period. They are ignored, as in crane.
    pub(super) unsynced: Vec<Text>,
}

/// One metric's entries in `syncPolicy`, `predicate` and `priority`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rule {
    pub(super) name: Text,
    pub(super) period: Seconds,
    pub(super) limit: Option<f64>,
    pub(super) weight: f64,
}

/// Each `count` placements within `time_range` add one to a node's hot value.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HotRule {
    pub(super) time_range: Seconds,
    pub(super) count: u32,
}

/// A duration in seconds. One from a policy file is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Seconds(pub(super) u32);

impl TryFrom<String> for Seconds {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let seconds = text.parse::<SignedDuration>().ok().and_then(|time| u32::try_from(time.as_secs()).ok());
        (seconds.filter(|&seconds| seconds > 0).map(Self))
            .ok_or_else(|| format!("expected a second or more, written like 3m or 1h30m, found {text:?}"))
    }
}

impl Default for Policy {
    fn default() -> Self {
        let windows = [
            ("avg_5m", 3, Some(0.65), 0.2),
            ("max_avg_1h", 15, Some(0.75), 0.3),
            ("max_avg_1d", 180, None, 0.5),
        ];
        let rules = |resource| {
            windows.map(|(window, minutes, limit, weight)| Rule {
                name: format!("{resource}_usage_{window}").into(),
                period: Seconds(minutes * MINUTE),
                limit,
                weight,
            })
        };
        let hot_rule = |(minutes, count)| HotRule { time_range: Seconds(minutes * MINUTE), count };
        Self {
            metrics: ["cpu", "mem"].map(rules).concat(),
            hot_value: [(5, 5), (1, 2)].map(hot_rule).into(),
            unsynced: Vec::new(),
        }
    }
}

impl Policy {
    pub fn read(document: &Value) -> Result<Self, Fault> {
        for (key, expected) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if document[key] != expected {
                return Err(
                    Fault::new(format_args!("expected {expected}, found {}", document[key])).under(key)
                );
            }
        }
        tree::read_strictly::<File>(document)?.spec.check().map_err(|fault| fault.under("spec"))
    }

    /// Every annotation that the annotator writes, and how often.
    pub fn schedule(&self) -> impl Iterator<Item = (&str, Duration)> {
        let names = self.metrics.iter().map(|rule| rule.name.as_str());
        (names.chain([NETWORK_IN, NETWORK_OUT, DISK_READ, DISK_WRITE]))
            .map(|name| (name, Duration::from_secs(self.period(name).0.into())))
    }

    /// A metric's sync period. One that the policy does not list gets the shortest period.
    pub(super) fn period(&self, name: &str) -> Seconds {
        let listed = self.metrics.iter().find(|rule| rule.name == name);
        let rule = listed.or_else(|| self.metrics.iter().min_by_key(|rule| rule.period));
        rule.map_or(Seconds(3 * MINUTE), |rule| rule.period)
    }
}

impl Rule {
    /// What the metric measures, going by its name.
    pub(super) fn resource(&self) -> Option<Resource> {
        match self.name.split_once('_')?.0 {
            "cpu" => Some(Resource::Cpu),
            "mem" | "memory" => Some(Resource::Memory),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
struct File {
    #[serde(rename = "apiVersion")]
    _api_version: Text,
    #[serde(rename = "kind")]
    _kind: Text,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    sync_policy: Vec<Synced>,
    predicate: Vec<Predicate>,
    priority: Vec<Priority>,
    hot_value: Vec<HotRule>,
}

#[derive(Deserialize)]
struct Synced {
    name: Text,
    period: Seconds,
}

#[derive(Deserialize)]
struct Predicate {
    name: Text,
    #[serde(default, rename = "maxLimitPecent", alias = "maxLimitPercent")]
    limit: f64,
}

#[derive(Deserialize)]
struct Priority {
    name: Text,
    #[serde(default)]
    weight: f64,
}

impl Spec {
    fn check(self) -> Result<Policy, Fault> {
        let refuse =
            |list: &str, index: usize, cause: String| Err(Fault::new(cause).under(index).under(list));
        let mut metrics = Vec::<Rule>::new();
        for (index, Synced { name, period }) in self.sync_policy.into_iter().enumerate() {
            if !is_annotation_key(&name) {
                return refuse("syncPolicy", index, format!("{name:?} cannot be the key of an annotation"));
            }
            if metrics.iter().all(|rule| rule.name != name) {
                metrics.push(Rule { name, period, limit: None, weight: 0.0 });
            }
        }
        let mut unsynced = Vec::new();
        for (index, Predicate { name, limit }) in self.predicate.into_iter().enumerate() {
            match metrics.iter_mut().find(|rule| rule.name == name) {
                None => unsynced.push(name),
                Some(rule) if limit < 0.0 || (limit > 1.0 && rule.resource().is_some()) => {
                    return refuse(
                        "predicate",
                        index,
                        format!("a limit is a fraction such as 0.65, not {limit}"),
                    );
                }
                Some(rule) if limit > 0.0 => rule.limit = Some(rule.limit.map_or(limit, |it| it.min(limit))),
                Some(_) => {}
            }
        }
        for (index, Priority { name, weight }) in self.priority.into_iter().enumerate() {
            if !(0.0..=1e6).contains(&weight) {
                return refuse("priority", index, format!("a weight is from 0 to 1000000, not {weight}"));
            }
            match metrics.iter_mut().find(|rule| rule.name == name) {
                None => unsynced.push(name),
                Some(rule) => rule.weight += weight,
            }
        }
        if let Some(index) = self.hot_value.iter().position(|rule| rule.count == 0) {
            return refuse("hotValue", index, "count must be 1 or more".into());
        }
        Ok(Policy { metrics, hot_value: self.hot_value, unsynced })
    }
}

fn is_annotation_key(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(plain)
        && name.ends_with(plain)
        && name.chars().all(|c| plain(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use berth_model::yaml;
    use serde_json::json;

    use super::*;
    use crate::load::testing::policy;

    #[test]
    fn the_example_file_is_the_default_in_either_spelling() {
        let text = include_str!("../../../../config/crane/policy.yaml");
        for text in [text, &text.replace("Pecent", "Percent")] {
            assert_eq!(Policy::read(&yaml::documents(text).unwrap()[0]), Ok(Policy::default()));
        }
    }

    #[test]
    fn rates_are_written_as_often_as_the_most_frequent_metric() {
        let spec = json!({"syncPolicy": [{"name": "a", "period": "1h30m"}, {"name": "b", "period": "1.5m"}]});
        let policy = Policy::read(&policy(spec)).unwrap();
        let seconds: Vec<_> = policy.schedule().map(|(name, period)| (name, period.as_secs())).collect();
        assert_eq!(seconds[..3], [("a", 5400), ("b", 90), (NETWORK_IN, 90)]);
    }

    #[test]
    fn a_value_that_cannot_be_meant_is_refused_with_its_place() {
        let synced = json!([{"name": CPU_MEAN, "period": "3m"}]);
        for (spec, expected) in [
            (
                json!({"syncPolicy": [{"name": "a", "period": "0s"}]}),
                "spec.syncPolicy[0].period: expected a second",
            ),
            (
                json!({"syncPolicy": [{"name": "a} or b", "period": "1m"}]}),
                "spec.syncPolicy[0]: \"a} or b\" cannot",
            ),
            (json!({"hotValue": [{"timeRange": "1m", "count": 0}]}), "spec.hotValue[0]: count must"),
            (json!({"priority": [{"name": "a", "weight": -1}]}), "spec.priority[0]: a weight"),
            (json!({"predicates": []}), "spec.predicates: unknown key"),
            (
                json!({"syncPolicy": synced, "predicate": [{"name": CPU_MEAN, "maxLimitPecent": 65}]}),
                "spec.predicate[0]: a limit is a fraction",
            ),
        ] {
            let fault = Policy::read(&policy(spec)).unwrap_err().to_string();
            assert!(fault.starts_with(expected), "{fault}");
        }
        assert!(Policy::read(&json!({"kind": "ConfigMap"})).unwrap_err().cause.contains(KIND));
    }
}
