//! Berth, a second scheduler for Kubernetes.

mod cli;
mod cluster;
mod commands;
mod config;
mod endpoints;
mod failure;
mod input;
mod json;
mod logging;
mod output;
mod prometheus;
mod runtime;
mod server;
mod views;

use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = commands::execute(cli::Cli::read());
    logging::flush();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
