//! Lists in messages.

use std::fmt::Display;

/// The first few items, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(shown).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
