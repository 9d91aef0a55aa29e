//! Whether this instance may write, and for how much longer.

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// Allows for a request's way to the server, and for clocks that run at slightly different rates.
pub(super) const MARGIN: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) enum Role {
    /// There is no election.
    #[default]
    Alone,
    /// With a line that says whom it waits for.
    Standby(String),
    Leader(Tenure),
}

#[derive(Clone)]
pub(super) struct Tenure {
    /// Counts the times that we have taken the Lease over.
    pub(super) term: u64,
    /// From before the renewal was sent, so no standby can have started its count earlier.
    pub(super) renewed: Moment,
    pub(super) renew_deadline: Duration,
    pub(super) lease_duration: Duration,
}

/// The monotonic clock stands still while a machine sleeps, and the wall clock can be set back. One of them will
/// show that time has passed.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub(super) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

/// It runs out by the clock, so it needs no task to notice that a renewal is overdue.
#[derive(Clone)]
pub(crate) struct Mandate(pub(super) watch::Receiver<Role>);

impl Default for Mandate {
    fn default() -> Self {
        Self(watch::channel(Role::Alone).1)
    }
}

impl Mandate {
    /// While we may write: the term, and how soon a write must land to precede any successor's first read.
    pub(crate) fn current(&self) -> Option<(u64, Duration)> {
        match &*self.0.borrow() {
            Role::Alone => Some((0, Duration::MAX)),
            Role::Standby(_) => None,
            Role::Leader(tenure) => {
                let age = tenure.renewed.elapsed();
                let left = tenure.lease_duration.saturating_sub(age + MARGIN);
                (age < tenure.renew_deadline && !left.is_zero()).then_some((tenure.term, left))
            }
        }
    }

    pub(crate) fn waits_for(&self) -> Option<String> {
        if let Role::Standby(line) = &*self.0.borrow() { Some(line.clone()) } else { None }
    }

    /// Ends at each renewal too. `None` if there will be no more changes.
    pub(crate) async fn changed(&mut self) -> Option<()> {
        self.0.changed().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renewed(monotonic: u64, wall: u64) -> Option<u64> {
        let seconds = Duration::from_secs;
        let renewed = Moment(Instant::now() - seconds(monotonic), SystemTime::now() - seconds(wall));
        let tenure = Tenure { term: 1, renewed, renew_deadline: seconds(10), lease_duration: seconds(15) };
        Mandate(watch::channel(Role::Leader(tenure)).1).current().map(|(_, left)| left.as_secs())
    }

    #[test]
    fn a_write_must_land_before_the_lease_ends_and_none_starts_after_the_renew_deadline() {
        assert!(renewed(8, 8).is_some_and(|left| left <= 6));
        assert_eq!([renewed(10, 0), renewed(0, 10)], [None, None]);
    }
}
