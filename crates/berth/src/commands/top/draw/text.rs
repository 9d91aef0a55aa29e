//! Fits text into the 80 columns of `top`.

use std::io;

use textwrap::{Options, WordSplitter::NoHyphenation};

use crate::output::{Printer, Tone, clipped};

pub(super) const COLUMNS: usize = 80;
const CONTINUATION: &str = "       ";

pub(super) fn wrapped(printer: &mut Printer, tone: Tone, indent: &str, text: &str) -> io::Result<()> {
    let words: Vec<_> = text.split(' ').map(|word| clipped(word, COLUMNS - CONTINUATION.len())).collect();
    let options = Options::new(COLUMNS).initial_indent(indent).subsequent_indent(CONTINUATION);
    let words = words.join(" ");
    let lines = textwrap::wrap(&words, options.word_splitter(NoHyphenation));
    lines.iter().try_for_each(|line| printer.spans(&[(tone, line)]))
}

/// A long model first loses its family's name, since cutting its middle would remove the part that tells it apart.
pub(super) fn model_name(family: &str, model: &str, columns: usize) -> String {
    let mut model = model;
    while let Some(rest) = model.strip_prefix(family).and_then(|rest| rest.strip_prefix(['-', ' ']))
        && model.len() > columns
    {
        model = rest;
    }
    clipped(model, columns)
}
