//! Berth, a second scheduler for Kubernetes.

mod cli;
mod commands;
mod config;
mod endpoints;
mod failure;
mod input;
mod logging;
mod output;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::execute(cli::Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
