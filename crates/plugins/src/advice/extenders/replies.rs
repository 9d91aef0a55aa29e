//! Decodes extenders' replies. Keys match in any letter case, as they do in kube-scheduler's Go decoder.

use std::collections::{BTreeMap, HashSet};

use berth_engine::{Advice, ClusterEvents, FilterResult, Reason};
use berth_model::Text;
use serde_json::Value;

use crate::advice::http::excerpt;

/// How many distinct reasons a message lists; the rest are counted together. Reasons often name their node, so
/// there can be one for each node.
const REASONS_SHOWN: usize = 5;
const NO_REASON: &str = "node(s) were rejected by an extender";

fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut entries = object.as_object().into_iter().flatten();
    entries.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn parse(reply: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(reply).map_err(|error| format!("its reply is not JSON: {error}"))
}

pub(super) fn filter(reply: &[u8], asked: Vec<Text>) -> Result<Advice, String> {
    let reply = parse(reply)?;
    if let Some(error) = field(&reply, "Error").as_str().filter(|error| !error.is_empty()) {
        return Err(excerpt(error).into());
    }
    reply.as_object().ok_or("its reply is not a filter result")?;
    let whole =
        items(field(field(&reply, "Nodes"), "items")).map(|node| field(field(node, "metadata"), "name"));
    let listed: HashSet<_> =
        items(field(&reply, "NodeNames")).chain(whole).filter_map(Value::as_str).collect();
    let (passed, rejected): (Vec<_>, Vec<_>) =
        asked.into_iter().partition(|node| listed.contains(node.as_str()));

    let mut by_reason = BTreeMap::<&str, Vec<Text>>::new();
    let failures = ["FailedAndUnresolvableNodes", "FailedNodes"].map(|key| field(&reply, key));
    for node in rejected {
        let reason = failures.iter().find_map(|failed| failed[node.as_str()].as_str()).map(excerpt);
        let has_room = |reason: &&str| by_reason.len() < REASONS_SHOWN || by_reason.contains_key(reason);
        by_reason
            .entry(reason.filter(|it| !it.is_empty()).filter(has_room).unwrap_or(NO_REASON))
            .or_default()
            .push(node);
    }
    // An extender does not say what its verdict depends on, so any event retries the pod.
    let anything = ClusterEvents::NODE_ANNOTATIONS
        | ClusterEvents::POD_ADDED
        | ClusterEvents::POD_REMOVED
        | ClusterEvents::OBJECT;
    let failed = by_reason.into_iter().map(|(reason, nodes)| (Reason::new(reason).retry_on(anything), nodes));
    Ok(Advice {
        filter_result: Some(FilterResult { passed: passed.into_iter().collect(), failed: failed.collect() }),
        ..Advice::default()
    })
}

/// Decodes a prioritize reply, and scales its scores from 0..=10 to the plugins' 0..=100. Like kube-scheduler, it
/// takes any 64-bit score.
pub(super) fn priorities(reply: &[u8], weight: u32) -> Result<Advice, String> {
    let reply = parse(reply)?;
    let score = |entry| {
        let score = field(entry, "Score").as_f64().unwrap_or(0.0).clamp(i64::MIN as f64, i64::MAX as f64);
        Some((Text::from(field(entry, "Host").as_str()?), score * 10.0 * f64::from(weight)))
    };
    match items(&reply).map(score).collect() {
        Some(scores) if reply.is_array() || reply.is_null() => Ok(Advice { scores, ..Advice::default() }),
        _ => Err("its reply is not a list of hosts and scores".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn filter_result(reply: Value, asked: &[&str]) -> Result<FilterResult, String> {
        filter(reply.to_string().as_bytes(), asked.iter().copied().map(Text::from).collect())
            .map(|it| it.filter_result.unwrap())
    }

    #[test]
    fn an_extender_can_pass_only_nodes_that_it_was_asked_about() {
        let filter_result = filter_result(
            json!({"nodenames": ["n1", "stranger"], "failedNodes": {"n2": "too warm"}}),
            &["n1", "n2", "n3"],
        )
        .unwrap();
        assert_eq!(filter_result.passed, HashSet::from(["n1".into()]));
        let failed: Vec<_> = filter_result
            .failed
            .iter()
            .map(|(reason, nodes)| (reason.summary.as_str(), nodes.join(",")))
            .collect();
        assert_eq!(failed, [(NO_REASON, "n3".into()), ("too warm", "n2".into())]);
    }

    #[test]
    fn an_error_or_a_reply_of_the_wrong_shape_is_a_failure() {
        assert_eq!(
            filter_result(json!({"NodeNames": ["n1"], "Error": "no database"}), &["n1"]).unwrap_err(),
            "no database"
        );
        assert!(filter_result(json!(["n1"]), &["n1"]).is_err());
        assert!(priorities(b"{}", 1).is_err() && priorities(b"<html>", 1).is_err());
    }

    #[test]
    fn scores_are_scaled_and_weighted_also_outside_0_to_10() {
        let reply =
            br#"[{"Host": "n1", "Score": 90}, {"host": "n2", "score": 20}, {"Host": "n3", "Score": -1}]"#;
        let expected = [("n1".into(), 1800.0), ("n2".into(), 400.0), ("n3".into(), -20.0)];
        assert_eq!(priorities(reply, 2).unwrap().scores, expected);
        assert!(priorities(br#"[{"Host": "n1", "Score": 1e308}]"#, 2).unwrap().scores[0].1.is_finite());
    }
}
