//! The PromQL for each annotation. Every query gives one series for each `instance`.

use berth_plugins::load::{DISK_READ, DISK_WRITE, NETWORK_IN, NETWORK_OUT};

// Hardware only: bridges, bonds, tunnels, partitions and mapped devices would count the same bytes again.
// `eni...` is the host's end of a pod's link on AWS.
const INTERFACES: &str = "(eth|en[^i]|em[0-9]|ib|wl|p[0-9]+p)[^.]*";
const DISKS: &str = "(sd|vd|xvd|hd|dasd)[a-z]+|nvme[0-9]+n[0-9]+|mmcblk[0-9]+";

pub(super) fn query(metric: &str) -> String {
    let bytes = |counter: &str, devices: &str| {
        let slope = slope(&format!(r#"node_{counter}_bytes_total{{device=~"{devices}"}}"#));
        // An exporter may be scraped by two jobs.
        format!("sum by (instance) (max by (instance, device) ({slope}))")
    };
    match metric {
        NETWORK_IN => bytes("network_receive", INTERFACES),
        NETWORK_OUT => bytes("network_transmit", INTERFACES),
        DISK_READ => bytes("disk_read", DISKS),
        DISK_WRITE => bytes("disk_written", DISKS),
        _ => {
            // crane's recording rules are in percent.
            let recorded = format!("max by (instance) ({{__name__={metric:?}}}) / 100");
            from_exporter(metric).map_or_else(|| recorded.clone(), |raw| format!("{recorded} or {raw}"))
        }
    }
}

/// A query over node-exporter's own series for what crane's recording rule of this name records, as a fraction.
fn from_exporter(metric: &str) -> Option<String> {
    let (resource, window) = metric.split_once("_usage_")?;
    let free = match resource {
        "cpu" => slope(r#"node_cpu_seconds_total{mode="idle"}"#),
        "mem" => "avg_over_time(node_memory_MemAvailable_bytes[5m]) / node_memory_MemTotal_bytes".into(),
        _ => return None,
    };
    let mean = format!("(1 - avg by (instance) ({free}))");
    // Falls back to the current mean, since a new node has no sample until the subquery's next step.
    let peak = |range: &str| format!("max_over_time({mean}[{range}]) or {mean}");
    match window {
        "avg_5m" => Some(mean.clone()),
        "max_avg_1h" => Some(peak("1h:1m")),
        "max_avg_1d" => Some(peak("1d:5m")),
        _ => None,
    }
}

/// A counter's growth per second over five minutes. `rate` is not used because it counts time without samples as no
/// growth: a new node, or any node after a Prometheus outage, would seem never to have been idle.
fn slope(counter: &str) -> String {
    format!("deriv({counter}[5m]) unless resets({counter}[5m]) > 0")
}
