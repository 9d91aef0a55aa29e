//! What the Advisor and extenders share: URLs, timeouts, and text for requests and messages.

use berth_engine::{CycleContext, NodeSet};
use berth_model::Text;
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

/// A Go duration such as `1.5s`, or a number of nanoseconds as in older configurations.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Timeout(std::time::Duration);

impl TryFrom<Value> for Timeout {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let duration = match &value {
            Value::String(text) => text.parse().ok(),
            number => number.as_i64().map(SignedDuration::from_nanos),
        };
        let allowed = SignedDuration::from_millis(1)..=SignedDuration::from_mins(10);
        let duration = duration.filter(|duration| duration.is_zero() || allowed.contains(duration));
        duration
            .map(|it| Self(it.unsigned_abs()))
            .ok_or_else(|| format!("expected a time from 1ms to 10m, found {value}"))
    }
}

impl Timeout {
    /// The timeout, or `seconds` if it is absent or zero. kube-scheduler writes zero for "not set".
    pub(super) fn or_seconds(timeout: Option<Self>, seconds: u64) -> std::time::Duration {
        timeout.map(|it| it.0).filter(|it| !it.is_zero()).unwrap_or(std::time::Duration::from_secs(seconds))
    }
}

/// Splits a URL after its host and port.
pub(super) fn split_url(url: &str) -> Result<(&str, &str), &'static str> {
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
    let rest = rest.ok_or("expected a URL that starts with http:// or https://")?;
    let host = rest.split(['/', '?']).next().unwrap_or(rest);
    if host.is_empty() || !url.chars().all(|c| c.is_ascii_graphic()) {
        return Err("expected a URL with a host and no spaces");
    }
    if host.contains('@') {
        return Err("a URL must not hold credentials, which would end up in logs");
    }
    Ok(url.split_at(url.len() - rest.len() + host.len()))
}

pub(super) fn node_names(cycle: &CycleContext, nodes: &NodeSet) -> Vec<Text> {
    nodes.iter().map(|node| cycle.cluster.node_name(node).clone()).collect()
}

/// The first 200 bytes of a server's text, to quote in a message.
pub(super) fn excerpt(text: &str) -> &str {
    let text = text.trim();
    &text[..text.floor_char_boundary(200)]
}
