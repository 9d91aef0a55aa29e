//! Waiting for a condition, with a deadline.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

/// The default deadline. It is long, because only a failing test reaches it.
const DEADLINE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The result of checking a condition once: a `bool`, an `Option`, or a `Result` whose error says what was seen.
pub trait Outcome {
    type Value;

    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "not yet".to_owned())
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| seen.to_string())
    }
}

/// Repeats `look` until it succeeds, and panics with what it last saw if that takes too long.
pub async fn eventually<O: Outcome, F: Future<Output = O>>(what: &str, look: impl FnMut() -> F) -> O::Value {
    within(DEADLINE, what, look).await
}

pub async fn within<O: Outcome, F: Future<Output = O>>(
    limit: Duration,
    what: &str,
    mut look: impl FnMut() -> F,
) -> O::Value {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    let mut seen = "no answer".to_owned();
    while Instant::now() < deadline {
        match timeout_at(deadline, look()).await.map(Outcome::into_result) {
            Ok(Ok(value)) => return value,
            Ok(Err(now)) => seen = now,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    panic!("waited {limit:?} for {what}; last seen: {seen}");
}
