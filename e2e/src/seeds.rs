//! The seeds of a longer run of a random test.

use std::ops::Range;

/// Reads a seed, or a range such as `0..5000`, from an environment variable.
pub fn seeds_in(variable: &str) -> Option<Range<u64>> {
    let text = std::env::var(variable).ok()?;
    let number = |text: &str| {
        text.parse().unwrap_or_else(|_| panic!("{variable} is a seed, or a range such as 0..5000"))
    };
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}
