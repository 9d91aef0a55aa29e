//! The tables that the page's sections share.

use maud::{Markup, html};

/// A browser lays out a long table slowly.
const MOST_ROWS: usize = 500;

/// Each row has a heading, and then a cell for each of `columns`.
pub(super) fn table(subject: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll role="region" aria-label=(format!("{subject} table")) tabindex="0" {
            table {
                thead { tr { th scope="col" { (subject) } @for name in columns { th scope="col" { (name) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// A name that is searched for when it is pressed.
pub(crate) fn finder(name: &str) -> Markup {
    html! { button.find type="button" title="Search for this" { (name) } }
}

/// A table of the first rows, with a count of the others. Each item has the cells of a row,
/// which the search can hide.
pub(crate) fn first_rows(
    subject: &str,
    columns: &[&str],
    rows: impl ExactSizeIterator<Item = Markup>,
) -> Markup {
    let count = rows.len();
    html! {
        @if count > 0 { (table(subject, columns, html! { @for row in rows.take(MOST_ROWS) { tr.entry { (row) } } })) }
        @if count > MOST_ROWS { p.note { "And " (count - MOST_ROWS) " more." } }
    }
}
