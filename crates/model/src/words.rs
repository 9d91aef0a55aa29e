//! Lists in messages.

use std::fmt::Display;

/// Joins the first `shown` items with commas and counts the rest: `a, b and 3 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(shown).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
