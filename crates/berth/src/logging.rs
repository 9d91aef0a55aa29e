//! Sets up the log of `run`, `annotate` and `webhook`.

use std::io::{self, Write};

use tracing_subscriber::{
    EnvFilter,
    fmt::format::{Writer, debug_fn},
    prelude::*,
};

use crate::{cli::LogFormat, output::printable};

pub(crate) fn start(format: LogFormat) {
    // kube's own log is off: it prints any reply that it cannot parse, including pods' environments, and repeats
    // errors that we log once.
    let wanted = std::env::var("RUST_LOG").unwrap_or_default();
    let filter = EnvFilter::builder().parse_lossy(format!("info,kube_client=off,kube_runtime=off,{wanted}"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Stderr).with_target(false);
    match format {
        LogFormat::Json => log.json().flatten_event(true).init(),
        LogFormat::Text => log.with_ansi(false).fmt_fields(debug_fn(write_field).delimited(" ")).init(),
    }
}

/// Writes a field with control characters escaped, so that text from the cluster cannot forge a log line or control
/// a terminal.
fn write_field(
    line: &mut Writer<'_>,
    field: &tracing::field::Field,
    value: &dyn std::fmt::Debug,
) -> std::fmt::Result {
    let value = printable(&format!("{value:?}"));
    if field.name() == "message" { line.write_str(&value) } else { write!(line, "{field}={value}") }
}

/// Standard error with write errors ignored, so that a broken log does not stop scheduling.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        _ = io::stderr().write_all(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
