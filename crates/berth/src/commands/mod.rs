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

#[cfg(any(test, fuzzing))]
pub(crate) use webhook::Reviewer;

use crate::{
    cli::{Cli, Command, Format},
    config::Config,
    failure::{Failure, Result},
};

pub(crate) fn execute(Cli { shared, command }: Cli) -> Result<()> {
    if shared.output == Format::Html && !matches!(command, Command::Top(_) | Command::Simulate(_)) {
        return Err(Failure::BadInput("only top and simulate write -o html; use table or json".into()));
    }
    let config = Config::load(shared.config.as_deref())?;
    match command {
        Command::Run(args) => run::execute(&args, &shared, config),
        Command::Simulate(args) => simulate::execute(&args, &shared, config),
        Command::Explain(args) => explain::execute(&args, &shared, config),
        Command::Top(args) => top::execute(&args, &shared, config),
        Command::Snapshot => snapshot::execute(&shared, config),
        Command::Doctor(args) => doctor::execute(&args, &shared, config),
        Command::Webhook(args) => webhook::execute(&args, &shared, config),
        Command::Annotate(args) => annotate::execute(&args, &shared, config),
        Command::Completion { shell } => completion::execute(shell),
    }
}
