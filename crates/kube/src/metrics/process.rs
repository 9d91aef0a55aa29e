//! The standard Prometheus `process_*` metrics. Most of them need Linux's `/proc`.

use std::fs;

use berth_engine::{Gauge, Gauges};
use jiff::Timestamp;

/// Linux's `USER_HZ`.
const TICKS_PER_SECOND: f64 = 100.0;

const PROCESS: [Gauge; 5] = [
    Gauge::new("process_start_time_seconds", &[], "When the process started, in Unix time"),
    Gauge::new("process_resident_memory_bytes", &[], "Resident memory"),
    Gauge::new("process_virtual_memory_bytes", &[], "Virtual memory"),
    Gauge::new("process_open_fds", &[], "Open file descriptors"),
    Gauge::new("process_max_fds", &[], "The limit on open file descriptors"),
];

pub(super) fn write(started: Timestamp, gauges: &mut Gauges) {
    let [status, limits] =
        ["/proc/self/status", "/proc/self/limits"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let after = |text: &str, key| text.split_once(key)?.1.split_whitespace().next()?.parse::<f64>().ok();
    let values = [
        Some(started.as_second() as f64),
        after(&status, "VmRSS:").map(|kib| kib * 1024.0),
        after(&status, "VmSize:").map(|kib| kib * 1024.0),
        fs::read_dir("/proc/self/fd").ok().map(|open| open.count() as f64),
        after(&limits, "Max open files"),
    ];
    gauges.add(&PROCESS, [], values.map(|value| value.unwrap_or(Gauges::ABSENT)));
}

pub(super) fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // User and system time are the 12th and 13th fields after the name, which may hold spaces.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)).sum()
}
