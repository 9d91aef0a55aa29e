//! Draws the output of `top`: the summary, then each node.

mod nodes;
mod summary;
mod text;

use std::io;

use jiff::Timestamp;

use super::overview::Overview;
use crate::output::{Printer, Tone};

pub(super) fn overview(printer: &mut Printer, overview: &Overview, now: Timestamp) -> io::Result<()> {
    summary::draw(printer, overview, now)?;
    let (with_cards, plain): (Vec<_>, Vec<_>) =
        overview.nodes.iter().partition(|node| !node.cards.is_empty());
    for node in with_cards {
        printer.line("")?;
        nodes::node(printer, node)?;
    }
    if !overview.cluster_cards.is_empty() {
        printer.line("")?;
        nodes::cluster_cards(printer, &overview.cluster_cards)?;
    }
    if !plain.is_empty() {
        printer.line("")?;
    }
    plain.into_iter().try_for_each(|node| nodes::node(printer, node))?;
    if overview.outdated {
        printer.spans(&[(Tone::Bad, "The server does not answer, so this may be out of date.")])?;
    }
    Ok(())
}
