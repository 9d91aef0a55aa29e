//! Sets up the log of `run`, `annotate` and `webhook`.

mod queue;

use std::{io, panic, process, sync::OnceLock, thread, time::Duration};

use queue::Queue;
use tracing_subscriber::{
    EnvFilter,
    fmt::format::{Writer, debug_fn},
    prelude::*,
};

use crate::{cli::LogFormat, output::printable};

/// How long an ending process waits for its last lines to be written.
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<Queue> = OnceLock::new();

/// Starts the log, and makes a panic end the process.
pub(crate) fn start(format: LogFormat) {
    let report =
        |lines| tracing::warn!("{lines} lines of this log were dropped, because it was read too slowly");
    let queue = QUEUE.get_or_init(|| Queue::start(io::stderr(), report));
    abort_on_panic();
    // kube's own log is off: it prints any reply that it cannot parse, including pods' environments, and repeats
    // errors that we log once.
    let wanted = std::env::var("RUST_LOG").unwrap_or_default();
    let quiet = "kube_client=off,kube_runtime=off,rustls_platform_verifier=off";
    let filter = EnvFilter::builder().parse_lossy(format!("info,{quiet},{wanted}"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(move || queue).with_target(false);
    match format {
        LogFormat::Json => log.json().flatten_event(true).init(),
        LogFormat::Text => log.with_ansi(false).fmt_fields(debug_fn(write_field).delimited(" ")).init(),
    }
}

/// Waits briefly for the queued lines to be written.
pub(crate) fn flush() {
    if let Some(queue) = QUEUE.get() {
        queue.drain(FLUSH_DEADLINE);
    }
}

/// Makes a panic in any task end the process, in every build profile. A panic that ended only a watch would leave a
/// scheduler that looks healthy but sees no changes.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        // The report blocks if nobody reads standard error.
        _ = thread::Builder::new().spawn(|| {
            thread::sleep(3 * FLUSH_DEADLINE);
            process::abort();
        });
        flush();
        report(panic);
        process::abort();
    }));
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

#[cfg(test)]
mod tests {
    use std::{
        env,
        os::unix::process::ExitStatusExt,
        process::{Command, Stdio},
    };

    use crate::{cli::LogFormat, runtime};

    /// Makes the test the child process, and says how many lines it logs.
    const LINES: &str = "BERTH_TEST_LOGS_AND_PANICS";
    const SIGABRT: i32 = 6;

    /// Runs itself in a child process, and checks that the child aborts.
    #[test]
    fn a_panic_in_any_task_ends_the_process_even_if_nobody_reads_the_log() {
        if let Ok(lines) = env::var(LINES) {
            super::start(LogFormat::Text);
            for _ in 0..lines.parse().unwrap() {
                tracing::info!("{:1000}", "last words");
            }
            let background = runtime::background().unwrap();
            _ = runtime::new().unwrap().block_on(background.spawn(async { panic!("a watch broke") }));
            return;
        }
        let child = |lines| {
            let mut child = Command::new(env::current_exe().unwrap());
            child.args(["--nocapture", "a_panic_in_any_task"]).env(LINES, lines).env_remove("RUST_BACKTRACE");
            child.current_dir(env::temp_dir()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        };
        let output = child("1").wait_with_output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.signal(), Some(SIGABRT));
        assert!(log.contains("last words") && log.contains("a watch broke"), "{log}");

        assert_eq!(child("1000").wait().unwrap().signal(), Some(SIGABRT));
    }
}
