//! One module for each command.

mod annotate;
mod completion;
mod doctor;
mod explain;
mod run;
mod simulate;
mod snapshot;
mod top;
mod webhook;

use berth_model::Pod;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};

use crate::{
    cli::{Cli, Command},
    config::Config,
    failure::{Failure, Result},
};

pub(crate) fn execute(Cli { shared, command }: Cli) -> Result<()> {
    let config = Config::load(shared.config.as_deref())?;
    match command {
        Command::Run(args) => run::execute(&args, &shared, config),
        Command::Simulate(args) => simulate::execute(&args, &shared, config),
        Command::Explain(args) => explain::execute(&args, &shared, config),
        Command::Top(args) => top::execute(&args, &shared, config),
        Command::Snapshot => snapshot::execute(&shared, config),
        Command::Doctor(args) => doctor::execute(&args, &shared, config),
        Command::Webhook(args) => webhook::execute(&args, &shared, config),
        Command::Annotate(args) => annotate::execute(&args, &shared, &config),
        Command::Completion { shell } => completion::execute(shell),
    }
}

/// The API server is the limit, so a second thread would only cost CPU.
pub(crate) fn runtime() -> Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::Failed(format!("cannot start: {error}")))
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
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

/// Why no scheduler would touch an unbound pod.
fn held_back(pod: &Pod) -> Option<String> {
    let cause = if pod.is_finished() {
        "has finished"
    } else if pod.deletion.is_some() {
        "is being deleted"
    } else {
        pod.gated.then_some("waits for its scheduling gates to be removed")?
    };
    Some(format!("The pod {cause}."))
}
