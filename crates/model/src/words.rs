//! Lists and long text in messages.

use std::{borrow::Cow, fmt::Display};

/// Joins the first `shown` items with commas and counts the rest: `a, b and 3 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(shown).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Cuts out the middle of a long text, so that a message that quotes its input has a bounded length.
pub(crate) fn shortened(text: &str) -> Cow<'_, str> {
    const KEPT_AT_EACH_END: usize = 320;
    if text.len() <= 2 * KEPT_AT_EACH_END {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(KEPT_AT_EACH_END)];
    let end = &text[text.ceil_char_boundary(text.len() - KEPT_AT_EACH_END)..];
    format!("{start}...{end}").into()
}
