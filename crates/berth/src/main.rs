//! Berth, a second scheduler for Kubernetes.

// `cargo libfuzzer` builds the same code with libFuzzer's `main`.
#![cfg_attr(fuzzing, no_main, allow(dead_code))]

mod cli;
mod cluster;
mod commands;
mod config;
mod endpoints;
mod failure;
#[cfg(any(test, fuzzing))]
#[path = "../fuzz/mod.rs"]
mod fuzz;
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
