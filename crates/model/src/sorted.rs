//! Lookups in lists that are sorted by name.

use crate::Text;

/// Up to this length a scan is faster than a binary search, since it skips most names by their length.
pub(crate) const LONGEST_SCANNED: usize = 32;

/// The value of `name` among entries that are sorted by name.
pub(crate) fn get<'a, T>(entries: &'a [(Text, T)], name: &str) -> Option<&'a T> {
    let position = if entries.len() <= LONGEST_SCANNED {
        entries.iter().position(|(key, _)| key == name)
    } else {
        entries.binary_search_by(|(key, _)| key.as_str().cmp(name)).ok()
    };
    position.map(|position| &entries[position].1)
}
