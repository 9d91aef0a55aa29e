//! What a running process has consumed, from Linux's `/proc`.

use std::fs;

use crate::Cluster;
use crate::process::Process;

/// Linux's `USER_HZ`.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) cpu_seconds: f64,
    pub(super) peak_mib: f64,
}

impl Usage {
    pub(super) fn of(process: &Process) -> Self {
        process.assert_running();
        Self::read(process.id()).expect("/proc describes the process")
    }

    pub(super) fn of_this_process() -> Self {
        Self::read(std::process::id()).expect("/proc describes the process")
    }

    fn read(id: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // User and system time are the 12th and 13th fields after the name, which may hold spaces.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;

        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let peak_kib: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(Self { cpu_seconds: ticks / TICKS_PER_SECOND, peak_mib: peak_kib / 1024.0 })
    }
}

/// What the API server and etcd have used so far.
pub(super) fn server_cpu_seconds(cluster: &Cluster) -> f64 {
    cluster.plane.processes().map(|process| Usage::of(process).cpu_seconds).iter().sum()
}
