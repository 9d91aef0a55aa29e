//! Whether this instance may write, and for how much longer.

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// Subtracted from the Lease's duration to allow for a request's travel time and for clock drift.
pub(super) const MARGIN: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) enum Role {
    /// Leader election is off.
    #[default]
    Alone,
    /// Holds the status line that names the leader.
    Standby(String),
    Leader(LeaderTerm),
}

#[derive(Clone)]
pub(super) struct LeaderTerm {
    /// How many times this instance has acquired the Lease.
    pub(super) term: u64,
    /// Taken before the renewal was sent, so that no standby's timer can have started earlier.
    pub(super) renewed: ClockReading,
    pub(super) renew_deadline: Duration,
    pub(super) lease_duration: Duration,
}

/// A time on both the monotonic clock and the wall clock. The first stops while a machine sleeps and the second can
/// be set back, so the elapsed time is the larger of the two.
#[derive(Clone, Copy)]
pub(super) struct ClockReading(Instant, SystemTime);

impl ClockReading {
    pub(super) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

/// The right to write. It is checked against the clock at each use, so it expires even if the task that renews the
/// Lease is stuck.
#[derive(Clone)]
pub(crate) struct Leadership(pub(super) watch::Receiver<Role>);

impl Default for Leadership {
    fn default() -> Self {
        Self(watch::channel(Role::Alone).1)
    }
}

impl Leadership {
    /// Returns the term, and the time within which a write must be applied to precede the next leader's first read.
    /// `None` if this instance may not write.
    pub(crate) fn current(&self) -> Option<(u64, Duration)> {
        match &*self.0.borrow() {
            Role::Alone => Some((0, Duration::MAX)),
            Role::Standby(_) => None,
            Role::Leader(leader) => {
                let age = leader.renewed.elapsed();
                let left = leader.lease_duration.saturating_sub(age + MARGIN);
                (age < leader.renew_deadline && !left.is_zero()).then_some((leader.term, left))
            }
        }
    }

    /// Whether a write of `term` that is sent now, with this server-side timeout, ends before the Lease does. Half
    /// of the margin may have been spent since the timeout was chosen.
    pub(crate) fn outlasts(&self, term: u64, timeout: Duration) -> bool {
        self.current()
            .is_some_and(|(current, left)| current == term && timeout.saturating_sub(MARGIN / 2) <= left)
    }

    pub(crate) fn waits_for(&self) -> Option<String> {
        if let Role::Standby(line) = &*self.0.borrow() { Some(line.clone()) } else { None }
    }

    /// Waits for a change of role or a renewal. `None` if there will be no more.
    pub(crate) async fn changed(&mut self) -> Option<()> {
        self.0.changed().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Term 1 of a Lease of 15 s, renewed this many seconds ago by each clock.
    fn leadership(monotonic: u64, wall: u64) -> Leadership {
        let seconds = Duration::from_secs;
        let renewed = ClockReading(Instant::now() - seconds(monotonic), SystemTime::now() - seconds(wall));
        let leader =
            LeaderTerm { term: 1, renewed, renew_deadline: seconds(10), lease_duration: seconds(15) };
        Leadership(watch::channel(Role::Leader(leader)).1)
    }

    fn renewed(monotonic: u64, wall: u64) -> Option<u64> {
        leadership(monotonic, wall).current().map(|(_, left)| left.as_secs())
    }

    #[test]
    fn a_write_that_was_held_up_leaves_only_if_its_timeout_still_ends_within_its_term() {
        let timeout = Duration::from_secs(10);
        assert!(leadership(0, 0).outlasts(1, timeout) && Leadership::default().outlasts(0, timeout));
        assert!(!leadership(5, 5).outlasts(1, timeout) && !leadership(0, 0).outlasts(0, timeout));
    }

    #[test]
    fn a_write_must_land_before_the_lease_ends_and_none_starts_after_the_renew_deadline() {
        assert!(renewed(8, 8).is_some_and(|left| left <= 6));
        assert_eq!([renewed(10, 0), renewed(0, 10)], [None, None]);
    }
}
