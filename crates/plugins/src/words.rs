//! Small helpers for messages.

use std::{collections::BTreeSet, fmt::Display};

use berth_model::Kind;

/// Lists the first three distinct items in sorted order, and says how many more there are.
pub(crate) fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    berth_model::some_of(items.into_iter().map(|item| item.to_string()).collect::<BTreeSet<_>>(), 3)
}

/// The start of a text whose length is up to a pod's author, such as a selector.
pub(crate) fn abridged(text: impl Display) -> String {
    const LONGEST: usize = 300;
    let text = text.to_string();
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// For a kind whose watch has only the mark [`Key::FORBIDDEN`](berth_model::Key::FORBIDDEN).
pub(crate) fn may_not_list(kind: Kind) -> String {
    format!("Berth may not list {}.{}: apply the role of this release", kind.plural, kind.group)
}
