//! The simulation's true loads, and DRS's measure of their imbalance.

use fastrand::Rng;

/// Shares of a node: CPU, memory, network in and out, disk read and write.
pub(super) type Load = [f64; 6];

/// The simulation's time step. Like all times here, it is in seconds.
pub(super) const STEP: i64 = 15;

pub(super) struct Job {
    pub(super) name: String,
    pub(super) load: Load,
    pub(super) ends: i64,
}

/// DRS's measure: the standard deviation across nodes, in percent, summed over the resources.
pub(super) fn imbalance(loads: &[Load]) -> f64 {
    let deviation = |resource: usize| {
        let mean = loads.iter().map(|load| load[resource]).sum::<f64>() / loads.len() as f64;
        (loads.iter().map(|load| (load[resource] - mean).powi(2)).sum::<f64>() / loads.len() as f64).sqrt()
    };
    100.0 * (0..6).map(deviation).sum::<f64>()
}

pub(super) fn add(to: &mut Load, load: Load, times: f64) {
    to.iter_mut().zip(load).for_each(|(to, share)| *to += times * share);
}

pub(super) fn noise(rng: &mut Rng, spread: f64) -> f64 {
    1.0 + spread * (2.0 * rng.f64() - 1.0)
}
