//! Small helpers for messages.

use std::{collections::BTreeSet, fmt::Display};

/// Lists the first three distinct items in sorted order, and says how many more there are.
pub(crate) fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    berth_model::some_of(items.into_iter().map(|item| item.to_string()).collect::<BTreeSet<_>>(), 3)
}
