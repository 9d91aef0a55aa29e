//! `berth completion`

use std::io::{Write, stdout};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{cli::Cli, failure::Result};

pub(super) fn execute(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
    Ok(stdout().write_all(&script)?)
}
