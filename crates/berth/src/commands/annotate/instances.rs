//! Matches Prometheus's `instance` labels to nodes.

use std::{collections::HashMap, net::IpAddr};

use serde_json::Value;

/// A node, and the hosts that it may be scraped as.
pub(super) struct NodeHosts {
    pub(super) name: String,
    /// In the order tried: internal IPs, its name, its other addresses.
    hosts: Vec<String>,
}

impl NodeHosts {
    pub(super) fn of(node: &Value) -> Self {
        let name = node["metadata"]["name"].as_str().unwrap_or_default();
        let addresses = |internal: bool| {
            let all = node["status"]["addresses"].as_array().into_iter().flatten();
            all.filter(move |it| (it["type"] == "InternalIP") == internal)
                .filter_map(|it| it["address"].as_str())
        };
        Self {
            name: name.into(),
            hosts: addresses(true).chain([name]).chain(addresses(false)).map(host).collect(),
        }
    }
}

/// One metric's values by host.
#[derive(Default)]
pub(super) struct Samples(HashMap<String, f64>);

impl Samples {
    pub(super) fn of(&self, node: &NodeHosts) -> Option<f64> {
        node.hosts.iter().find_map(|host| self.0.get(host)).copied()
    }
}

/// Collects values by `instance`. A host that is scraped on two ports gets the higher value.
impl FromIterator<(String, f64)> for Samples {
    fn from_iter<I: IntoIterator<Item = (String, f64)>>(samples: I) -> Self {
        let mut by_host = HashMap::new();
        for (instance, value) in samples.into_iter().filter(|(_, value)| value.is_finite()) {
            // Starting from zero also corrects an idle node's load, which can be computed as slightly negative.
            let highest = by_host.entry(host(&instance)).or_insert(0.0);
            if value > *highest {
                *highest = value;
            }
        }
        Self(by_host)
    }
}

/// An instance's host without its port, with IP addresses and letter case normalized.
fn host(instance: &str) -> String {
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok().map(|ip| ip.to_string());
    let portless = instance.rsplit_once(':').map_or(instance, |(host, _)| host);
    address(instance).or_else(|| address(portless)).unwrap_or_else(|| portless.to_lowercase())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(samples: &[(&str, f64)]) -> Option<f64> {
        let addresses = [("Hostname", "box"), ("InternalIP", "127.0.0.5"), ("InternalIP", "::1")]
            .map(|(kind, address)| json!({"type": kind, "address": address}));
        let node = NodeHosts::of(&json!({"metadata": {"name": "n1"}, "status": {"addresses": addresses}}));
        samples.iter().map(|&(instance, value)| (instance.into(), value)).collect::<Samples>().of(&node)
    }

    #[test]
    fn an_instance_matches_by_address_or_name_with_or_without_a_port() {
        for instance in ["127.0.0.5", "127.0.0.5:9100", "n1", "N1:9100", "box:1", "::1", "[0::1]:9100"] {
            assert_eq!(value(&[(instance, 0.5)]), Some(0.5), "{instance}");
        }
        for instance in ["127.0.0.50", "127x0x0x5", "n10:9100", ""] {
            assert_eq!(value(&[(instance, 0.5)]), None, "{instance}");
        }
    }

    #[test]
    fn the_internal_address_wins_unless_its_value_is_no_number() {
        assert_eq!(value(&[("n1", 0.9), ("127.0.0.5:1", 0.3), ("127.0.0.5:2", 0.2)]), Some(0.3));
        assert_eq!(value(&[("n1", -0.01), ("127.0.0.5", f64::NAN)]), Some(0.0));
    }
}
