//! Prints results on stdout, and warnings and progress on stderr.

use std::{
    fmt::Write as _,
    io::{self, BufWriter, IsTerminal, Write},
};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::SignedDuration;
use serde::Serialize;
use serde_json::Value;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that text from a file or a cluster cannot control the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, c| {
        if is_terminal_control(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
        safe
    })
}

/// Serializes to one line of JSON with all control characters escaped. JSON itself escapes only the first 32.
pub(crate) fn printable_json(value: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(json.chars().fold(String::with_capacity(json.len()), |mut safe, c| {
        if is_terminal_control(c) {
            _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c)
        }
        safe
    }))
}

/// Escapes `text` and shortens it to `columns`. It cuts the middle, since names mostly differ at their ends.
pub(crate) fn clipped(text: &str, columns: usize) -> String {
    let text = printable(text);
    if text.width() <= columns {
        return text;
    }
    let fitting = |mut room: usize| {
        move |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some()
    };
    let head: String = text.chars().take_while(fitting(columns / 2)).collect();
    let tail: Vec<_> = text.chars().rev().take_while(fitting(columns.saturating_sub(1) / 2)).collect();
    head.chars().chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// Formats a duration in one unit, such as `5m`, like kubectl's AGE column.
pub(crate) fn age(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Formats a count with its noun: `1 node`, `2 nodes`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn print_to_stderr(level: &str, message: &str) {
    _ = writeln!(io::stderr(), "{level}: {}", printable(message));
}

pub(crate) fn warn(message: impl AsRef<str>) {
    print_to_stderr("warning", message.as_ref());
}

/// A progress bar that shows only on a terminal and is cleared when it ends.
pub(crate) fn progress(doing: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}");
    ProgressBar::new(total as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}

/// The style of a piece of text on a terminal.
#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Plain,
    Bold,
    Dim,
    Good,
    Warning,
    Bad,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Bold => Style::new().bold(),
            Self::Dim => Style::new().dimmed(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        }
    }
}

pub(crate) struct Printer {
    out: BufWriter<io::StdoutLock<'static>>,
    is_terminal: bool,
    has_colour: bool,
}

impl Printer {
    pub(crate) fn print(content: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let is_terminal =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb");
        let has_colour = is_terminal && AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        let mut printer = Self { out: BufWriter::new(io::stdout().lock()), is_terminal, has_colour };
        content(&mut printer)?;
        printer.out.flush()
    }

    /// Clears the screen on a terminal, and prints an empty line elsewhere.
    pub(crate) fn next_page(&mut self) -> io::Result<()> {
        self.out.write_all(if self.is_terminal { b"\x1b[H\x1b[2J" } else { b"\n" })
    }

    pub(crate) fn line(&mut self, text: impl AsRef<str>) -> io::Result<()> {
        self.spans(&[(Tone::Plain, text.as_ref())])
    }

    /// Prints one line made of styled pieces.
    pub(crate) fn spans(&mut self, spans: &[(Tone, &str)]) -> io::Result<()> {
        for &(tone, text) in spans {
            let style = if self.has_colour { tone.style() } else { Style::new() };
            write!(self.out, "{style}{}{style:#}", printable(text))?;
        }
        writeln!(self.out)
    }

    /// Prints aligned columns, as `kubectl` does. The first row is the heading.
    pub(crate) fn table<const N: usize>(&mut self, rows: &[[String; N]]) -> io::Result<()> {
        let width = |column: usize| rows.iter().map(|row| printable(&row[column]).width()).max().unwrap_or(0);
        let widths: [usize; N] =
            std::array::from_fn(|column| if column + 1 < N { width(column).min(253) + 3 } else { 0 });
        rows.iter().try_for_each(|row| {
            let padding = |cell, width: usize| " ".repeat(width.saturating_sub(printable(cell).width()));
            let cells = row.iter().zip(widths).map(|(cell, width)| cell.clone() + &padding(cell, width));
            self.line(cells.collect::<String>().trim_end())
        })
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        writeln!(self.out, "{}", printable_json(value)?)
    }

    /// Prints a JSON object with the entries of `head` and a list under `key`, one item on each line. It streams
    /// the items, since a large cluster's verdicts would not fit in memory.
    pub(crate) fn json_list(
        &mut self,
        head: &Value,
        key: &str,
        items: impl Iterator<Item = impl Serialize>,
    ) -> io::Result<()> {
        write!(self.out, "{{")?;
        for (key, value) in head.as_object().into_iter().flatten() {
            write!(self.out, "\"{key}\": {}, ", printable_json(value)?)?;
        }
        write!(self.out, "\"{key}\": [")?;
        for (index, item) in items.enumerate() {
            write!(self.out, "{}\n  {}", if index == 0 { "" } else { "," }, printable_json(&item)?)?;
        }
        writeln!(self.out, "\n]}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_nothing_that_steers_a_terminal_and_reads_back_the_same() {
        let text = "a\x1b[2J\u{9b}2J\u{7f}\u{202e}é";
        let json = printable_json(&text).unwrap();
        assert!(!json.contains(is_terminal_control), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        assert_eq!(clipped("trainer-5d8f7c9b6-x2x4z", 12), "traine…x2x4z");
        assert_eq!(clipped("昇腾昇腾昇腾", 7).width(), 5);
        assert_eq!(clipped("short", 5), "short");
    }
}
