//! The Tokio runtimes, and the signals that stop a command.

use std::{future::pending, io, thread};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    signal::unix::{SignalKind, signal},
};

use crate::failure::{Failure, Result};

/// Builds a runtime with one thread. The API server limits throughput, so a second would only cost CPU.
pub(crate) fn new() -> Result<Runtime> {
    Builder::new_current_thread().enable_all().build().map_err(cannot_start)
}

/// Starts a runtime on a thread of its own, for work that must not wait for the engine. It runs until the process
/// ends.
pub(crate) fn background() -> Result<Handle> {
    let runtime = new()?;
    let handle = runtime.handle().clone();
    let thread = thread::Builder::new().name("background".into());
    thread.spawn(move || runtime.block_on(pending::<()>())).map_err(cannot_start)?;
    Ok(handle)
}

fn cannot_start(error: io::Error) -> Failure {
    Failure::Failed(format!("cannot start: {error}"))
}

/// Runs a command to its end. It does not wait for other tasks, since a credential plugin may hang.
pub(crate) fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = new()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

/// Returns a future that completes on SIGTERM or SIGINT.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let catch =
        |kind| signal(kind).map_err(|error| Failure::Failed(format!("cannot catch signals: {error}")));
    let (mut terminate, mut interrupt) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
