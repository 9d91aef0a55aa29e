//! Results on stdout; warnings and progress on stderr.

use std::io::{self, BufWriter, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Escapes control characters, so that text from a file or a cluster cannot steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut safe, c| {
        if steers(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
        safe
    })
}

pub(crate) fn complain(level: &str, message: &str) {
    _ = writeln!(io::stderr(), "{level}: {}", printable(message));
}

pub(crate) fn warn(message: impl AsRef<str>) {
    complain("warning", message.as_ref());
}

/// Shows only on a terminal, and leaves nothing behind.
pub(crate) fn progress(doing: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}");
    ProgressBar::new(total as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}

pub(crate) struct Printer(BufWriter<io::StdoutLock<'static>>);

impl Printer {
    pub(crate) fn print(content: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let mut printer = Self(BufWriter::new(io::stdout().lock()));
        content(&mut printer)?;
        printer.0.flush()
    }

    pub(crate) fn line(&mut self, text: impl AsRef<str>) -> io::Result<()> {
        writeln!(self.0, "{}", printable(text.as_ref()))
    }

    /// Aligned columns, as `kubectl` prints them. The first row is the heading.
    pub(crate) fn table<const N: usize>(&mut self, rows: &[[String; N]]) -> io::Result<()> {
        let width =
            |column: usize| rows.iter().map(|row| printable(&row[column]).chars().count()).max().unwrap_or(0);
        let widths: [usize; N] =
            std::array::from_fn(|column| if column + 1 < N { width(column).min(253) + 3 } else { 0 });
        rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{:width$}", printable(cell)));
            self.line(cells.collect::<String>().trim_end())
        })
    }

    /// `{"pods": [...]}`, written as the pods come, since a large cluster's verdicts would not fit in memory.
    pub(crate) fn json_pods(&mut self, pods: impl Iterator<Item = impl Serialize>) -> io::Result<()> {
        write!(self.0, "{{\"pods\": [")?;
        for (index, pod) in pods.enumerate() {
            write!(self.0, "{}\n  ", if index == 0 { "" } else { "," })?;
            serde_json::to_writer(&mut self.0, &pod)?;
        }
        writeln!(self.0, "\n]}}")
    }
}
