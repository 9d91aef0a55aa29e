//! What an annotator would write under the shipped policy: averaged, noisy and late.

use std::collections::VecDeque;

use fastrand::Rng;

use super::load::{Load, STEP, add, noise};

const PERIOD: i64 = 180;
const WINDOW: usize = (300 / STEP) as usize;
/// From the end of the window to the write.
const DELAY: usize = (30 / STEP) as usize;
/// How far a reading is from the true mean, either way.
const READING_NOISE: f64 = 0.05;
/// The period of the hour's and the day's peak, and how many readings each looks back on.
const PEAKS: [(i64, usize); 2] = [(900, 20), (10_800, 480)];

/// One node's annotations. Each has the time at which it was written.
#[derive(Clone, Default)]
pub(super) struct Readings {
    pub(super) mean: (Load, i64),
    pub(super) peaks: [(Load, i64); 2],
    /// The means so far, newest last.
    past: Vec<Load>,
}

pub(super) struct Telemetry {
    rng: Rng,
    /// The true loads at each step, newest first.
    history: VecDeque<Vec<Load>>,
    nodes: Vec<Readings>,
}

impl Telemetry {
    pub(super) fn new(nodes: usize, rng: Rng) -> Self {
        Self { rng, history: VecDeque::new(), nodes: vec![Readings::default(); nodes] }
    }

    /// Called at each step. Returns every node's readings if they have just been written.
    pub(super) fn observe(&mut self, loads: &[Load], now: i64) -> Option<&[Readings]> {
        self.history.push_front(loads.to_vec());
        self.history.truncate(DELAY + WINDOW);
        if now % PERIOD != 0 {
            return None;
        }
        for (node, readings) in self.nodes.iter_mut().enumerate() {
            let mut mean = Load::default();
            self.history
                .iter()
                .skip(DELAY)
                .for_each(|loads| add(&mut mean, loads[node], 1.0 / WINDOW as f64));
            let mean = mean.map(|share| share.max(0.0) * noise(&mut self.rng, READING_NOISE));
            readings.mean = (mean, now);
            readings.past.push(mean);
            for (peak, (period, reach)) in readings.peaks.iter_mut().zip(PEAKS) {
                if now % period == 0 {
                    let past = || readings.past.iter().rev().take(reach);
                    *peak = (std::array::from_fn(|of| past().map(|load| load[of]).fold(0.0, f64::max)), now);
                }
            }
        }
        Some(&self.nodes)
    }
}
