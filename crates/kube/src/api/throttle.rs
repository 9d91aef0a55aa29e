//! Limits the load on the API server: an optional rate limit, and a window of writes in flight.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{HeaderMap, header::RETRY_AFTER};
use tokio::time::{Instant, sleep_until};

/// The largest window. This many writes saturate an API server; more would only use more of our CPU.
const MAX_WINDOW: usize = 32;
/// 429s within this time halve the window only once, since requests in flight together are rejected together.
const ONE_BATCH: Duration = Duration::from_millis(500);
/// The cap on `Retry-After`, in seconds. The server asks for up to 30, and would be idle for most of that time.
const LONGEST_RETRY_AFTER: u64 = 8;

const LONGEST_BATCHING_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub interval: Duration,
    pub burst: u32,
}

pub(crate) struct Throttle {
    limit: Option<RateLimit>,
    state: Mutex<State>,
}

struct State {
    /// When the rate limit's bucket is full again.
    full_at: Instant,
    /// The size that the window was last cut to, and when. It then grows by one each second.
    cut: Option<(usize, Instant)>,
    /// How long the latest write took.
    round_trip: Duration,
}

impl Throttle {
    pub(super) fn new(limit: Option<RateLimit>) -> Self {
        Self {
            limit,
            state: Mutex::new(State { full_at: Instant::now(), cut: None, round_trip: Duration::ZERO }),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the rate limit, if there is one.
    pub(crate) async fn wait(&self) {
        let Some(RateLimit { interval, burst }) = self.limit else { return };
        let now = Instant::now();
        let debt = {
            let full_at = &mut self.state().full_at;
            *full_at = now.max(*full_at) + interval;
            *full_at - now
        };
        let wait = debt.saturating_sub(interval.saturating_mul(burst));
        if wait > Duration::ZERO {
            sleep_until(now + wait).await;
        }
    }

    /// How many writes may be in flight.
    pub(crate) fn window(&self) -> usize {
        self.state().window(Instant::now())
    }

    pub(crate) fn record_round_trip(&self, took: Duration) {
        self.state().round_trip = took;
    }

    /// How long replies may be left unread while the window is full. Most of it is still in flight after that.
    pub(crate) fn batching_delay(&self) -> Duration {
        (self.state().round_trip / 4).min(LONGEST_BATCHING_DELAY)
    }

    /// Halves the write window after a 429. Returns how long the rejected request keeps its slot in the window.
    pub(super) fn back_off(&self, headers: &HeaderMap) -> Duration {
        self.state().halve(Instant::now());
        let asked = headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Duration::from_secs(asked.unwrap_or(1).min(LONGEST_RETRY_AFTER))
    }
}

impl State {
    fn window(&self, now: Instant) -> usize {
        self.cut.map_or(MAX_WINDOW, |(to, at)| (to + (now - at).as_secs() as usize).min(MAX_WINDOW))
    }

    fn halve(&mut self, now: Instant) {
        if self.cut.is_none_or(|(_, at)| now - at >= ONE_BATCH) {
            self.cut = Some(((self.window(now) / 2).max(1), now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_halves_once_for_each_batch_of_rejections_and_widens_with_time() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut state = State { full_at: start, cut: None, round_trip: Duration::ZERO };
        (0..32).for_each(|millis| state.halve(at(millis)));
        assert_eq!(state.window(at(100)), 16);
        (1..=9).for_each(|batch| state.halve(at(batch * 600)));
        assert_eq!([5500, 8500, 100_000].map(|millis| state.window(at(millis))), [1, 4, 32]);
    }
}
