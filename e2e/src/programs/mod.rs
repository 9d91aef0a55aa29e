//! Finds `etcd` and the Kubernetes programs, and installs them on first use.

mod browser;
mod earlier_berth;
mod monitoring;
mod releases;
mod tools;

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
pub use browser::Browser;
pub use earlier_berth::earlier_berth;
pub use monitoring::{Daemon, Monitoring, Server};
pub use releases::Releases;
pub(crate) use releases::{architecture, sha256};
pub use tools::Tool;

use crate::Output;
use crate::process::run;

const DEFAULT_RELEASE: &str = "1.34.3";

/// The path of `etcd`, `kube-apiserver`, `kube-scheduler`, `kube-controller-manager` or `kubectl`.
pub fn path(program: &str) -> PathBuf {
    static CHOSEN: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        folder(&env::var("BERTH_E2E_KUBERNETES").unwrap_or_else(|_| DEFAULT_RELEASE.to_owned()))
    });
    static DEFAULT: LazyLock<Result<PathBuf>> = LazyLock::new(|| folder(DEFAULT_RELEASE));
    // An old kubectl cannot read kustomize's components.
    let folder = if program == "kubectl" { &DEFAULT } else { &CHOSEN }.as_ref().unwrap_or_else(|error| {
        panic!("cannot install Kubernetes: {error:#}\nSet BERTH_E2E_BIN to a folder that holds its programs.")
    });
    let path = folder.join(program);
    assert!(path.is_file(), "{} does not exist", path.display());
    path
}

/// The minor version of the Kubernetes under test: 34 for 1.34.
pub fn minor_release() -> u32 {
    static MINOR: LazyLock<Option<u32>> = LazyLock::new(|| {
        let output = Command::new(path("kube-apiserver")).arg("--version").output().ok()?;
        String::from_utf8(output.stdout).ok()?.split('.').nth(1)?.parse().ok()
    });
    MINOR.expect("kube-apiserver tells its version")
}

/// Whether the release has a feature that came with `minor`. If not, prints a notice that bypasses the test's
/// output capture.
pub fn has_since(minor: u32, feature: &str) -> bool {
    let has = minor_release() >= minor;
    if !has {
        _ = writeln!(std::io::stderr(), "not tested before Kubernetes 1.{minor}: {feature}");
    }
    has
}

/// Runs a program to its end, with its own folder first on `PATH`.
pub async fn output(program: &Path, args: &[&str]) -> Output {
    let known = env::var_os("PATH").unwrap_or_default();
    let beside = program.parent().filter(|folder| folder.is_absolute()).map(PathBuf::from);
    let path = env::join_paths(beside.into_iter().chain(env::split_paths(&known))).expect("a valid PATH");
    let mut command = Command::new(program);
    command.args(args).env("PATH", path);
    Output::of(command).await
}

fn folder(release: &str) -> Result<PathBuf> {
    if let Some(folder) = env::var_os("BERTH_E2E_BIN") {
        return Ok(folder.into());
    }
    let release = release.trim_start_matches('v');
    let prefix = cache()?.join(format!("kubernetes-{release}"));
    install_once(&prefix, || {
        eprintln!("Installing Kubernetes {release} and etcd into {}", prefix.display());
        match conda() {
            Some(conda) => {
                let [server, client] =
                    ["server", "client"].map(|part| format!("kubernetes-{part}={release}"));
                conda_create(conda, &prefix, &[&server, &client, "etcd"])
            }
            None => Releases::official(release).download(&prefix.join("bin")),
        }
    })?;
    Ok(prefix.join("bin"))
}

/// The folder into which Debian's containerd, runc and network plugins are unpacked.
pub(crate) fn runtime() -> Result<PathBuf> {
    let prefix = cache()?.join("runtime");
    install_once(&prefix, || {
        eprintln!("Unpacking containerd into {}", prefix.display());
        fs::create_dir(&prefix)?;
        unpack_debian("apt-get download containerd runc containernetworking-plugins", &prefix)
    })?;
    Ok(prefix)
}

/// Runs a script that downloads packages, and unpacks them. That needs no privileges and installs no service.
fn unpack_debian(download: &str, folder: &Path) -> Result<()> {
    let script = format!("{download} && for package in *.deb; do dpkg -x \"$package\" . || exit; done");
    run(Command::new("sh").args(["-c", &script]).current_dir(folder))
}

fn cache() -> Result<PathBuf> {
    let cache =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home folder")?.join("berth-e2e"))
}

/// Calls `install` to create `prefix`, unless an earlier call, from any process, has completed.
///
/// A conda prefix cannot be renamed into place, so a marker file, written last, distinguishes a complete install
/// from an interrupted one.
pub fn install_once(prefix: &Path, install: impl FnOnce() -> Result<()>) -> Result<()> {
    fs::create_dir_all(prefix.parent().context("the prefix has no parent")?)?;
    let lock = File::create(prefix.with_added_extension("lock"))?;
    lock.lock()?;
    let marker = prefix.join(".complete");
    if !marker.exists() {
        if prefix.exists() {
            fs::remove_dir_all(prefix)?;
        }
        install()?;
        File::create(marker)?;
    }
    Ok(())
}

fn conda() -> Option<&'static str> {
    ["micromamba", "mamba", "conda"].into_iter().find(|name| run(Command::new(name).arg("--version")).is_ok())
}

fn conda_create(conda: &str, prefix: &Path, packages: &[&str]) -> Result<()> {
    let flags = ["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"];
    run(Command::new(conda).args(flags).arg(prefix).args(packages))
}
