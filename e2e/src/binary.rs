//! Builds the `berth` binary, so that a test never runs a stale one.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tokio::sync::OnceCell;

use crate::repository;

/// Prefixes of the variables that Cargo sets for a program that it runs. Build scripts watch them, so passing them
/// to a nested build would make it and the outer build invalidate each other.
const SET_BY_CARGO: [&str; 3] = ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"];

/// Selecting the workspace gives each dependency the features that it was already built with.
const BUILD: [&str; 2] = ["build", "--workspace"];

/// The binary that `BERTH_BIN` names, or else one built with the same profile as this program.
pub async fn path() -> PathBuf {
    static PATH: OnceCell<PathBuf> = OnceCell::const_new();
    let find = || async {
        match env::var_os("BERTH_BIN") {
            Some(path) => path.into(),
            None => {
                tokio::task::spawn_blocking(|| build(repository(), BUILD, &[])).await.expect("berth builds")
            }
        }
    };
    PATH.get_or_init(find).await.clone()
}

/// A binary that is statically linked, as in the Dockerfile. If `BERTH_BIN` is set, it must name such a binary.
pub(crate) fn statically_linked() -> PathBuf {
    let build =
        || build(repository(), ["rustc", "--package=berth"], &["--", "-C", "target-feature=+crt-static"]);
    env::var_os("BERTH_BIN").map_or_else(build, PathBuf::from)
}

pub(crate) fn build(checkout: &Path, command: [&str; 2], last: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(command).args(["--bin=berth", "--message-format=json-render-diagnostics"]);
    cargo.arg(if cfg!(debug_assertions) { "--profile=dev" } else { "--profile=release" }).args(last);
    for (name, _) in env::vars_os() {
        if SET_BY_CARGO.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.current_dir(checkout).stderr(Stdio::inherit()).output().expect("cargo starts");
    assert!(output.status.success(), "cargo could not build berth");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the executable")
}
