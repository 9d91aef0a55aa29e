//! Builds an earlier Berth from the repository's history.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{cache, install_once};
use crate::process::run;
use crate::{binary, repository};

/// A checkout of the commit, in the cache. Its binary is the file `berth` there.
pub fn earlier_berth(commit: &str) -> PathBuf {
    let checkout = cache().expect("there is a cache").join(format!("berth-{commit}"));
    let install = || {
        let script = r#"mkdir "$2" && git archive "$1" | tar -x -C "$2""#;
        run(Command::new("sh").args(["-c", script, "sh", commit]).arg(&checkout).current_dir(repository()))?;
        let program =
            binary::build(&checkout, ["build", "--package=berth"], &["--locked", "--target-dir=target"]);
        fs::rename(program, checkout.join("berth"))?;
        Ok(fs::remove_dir_all(checkout.join("target"))?)
    };
    install_once(&checkout, install).unwrap_or_else(|error| panic!("cannot build {commit}: {error:#}"));
    checkout
}
