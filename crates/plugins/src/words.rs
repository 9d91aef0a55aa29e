//! Small helpers for messages.

use std::{collections::BTreeSet, fmt::Display};

/// The first few distinct items in order, and how many more there are.
pub(crate) fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 3;
    let distinct: BTreeSet<_> = items.into_iter().map(|item| item.to_string()).collect();
    let shown = distinct.iter().take(SHOWN).cloned().collect::<Vec<_>>().join(", ");
    if distinct.len() > SHOWN { format!("{shown} and {} more", distinct.len() - SHOWN) } else { shown }
}
