//! The simulated clock.

use jiff::{SignedDuration, Timestamp};

/// Milliseconds since the run began.
pub(crate) type Millis = u64;

const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub(crate) fn timestamp(at: Millis) -> Timestamp {
    START + SignedDuration::from_millis(at as i64)
}
