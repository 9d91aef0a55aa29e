//! One module for each command.

mod annotate;
mod completion;
mod explain;
mod run;
mod simulate;

use berth_engine::Planner;
use berth_model::Pod;
use jiff::Timestamp;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};

use crate::{
    cli::{Cli, Command},
    config::Config,
    failure::{Failure, Result},
    output,
};

pub(crate) fn execute(Cli { shared, command }: Cli) -> Result<()> {
    let config = Config::load(shared.config.as_deref())?;
    match command {
        Command::Run(args) => run::execute(&args, &shared, config),
        Command::Simulate(args) => simulate::execute(&args, &shared, config),
        Command::Explain(args) => explain::execute(&args, &shared, config),
        Command::Annotate(args) => annotate::execute(&args, &shared, &config),
        Command::Completion { shell } => completion::execute(shell),
    }
}

/// The API server is the limit, so a second thread would only cost CPU.
fn runtime() -> Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::Failed(format!("cannot start: {error}")))
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// For a command that reports to a person rather than to a log.
fn planner(config: &mut Config) -> Result<Planner> {
    let planner = config.planner()?;
    config.warnings.iter().for_each(output::warn);
    Ok(planner)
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

/// Prints what `run` would log about the cluster.
fn warn_of_problems(planner: &mut Planner, now: Timestamp) {
    planner.take_warnings().iter().for_each(output::warn);
    let cluster = planner.cluster();
    for node in cluster.nodes().iter() {
        for problem in planner.chores(node, now).problems {
            output::warn(format!("Node {}: {}", cluster.node_name(node), problem.text));
        }
    }
}
