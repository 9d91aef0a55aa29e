//! The tables that the page's sections share.

use maud::{Markup, html};

/// A browser lays out a long table slowly.
const MOST_ROWS: usize = 500;

/// A table of the first rows, with a count of the others. Each row has a heading and a cell for each of `columns`.
pub(crate) fn table(subject: &str, columns: &[&str], mut rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        .scroll role="region" aria-label=(format!("{subject} table")) tabindex="0" {
            table {
                thead { tr { th scope="col" { (subject) } @for name in columns { th scope="col" { (name) } } } }
                tbody { @for cells in rows.by_ref().take(MOST_ROWS) { tr { (cells) } } }
            }
        }
        @if let more @ 1.. = rows.count() { p.note { "And " (more) " more." } }
    }
}

/// A name that is searched for when it is pressed.
pub(crate) fn finder(name: &str) -> Markup {
    html! { button.find type="button" title="Search for this" { (name) } }
}
