//! Downloads the programs from their projects' releases, for machines without conda.

use std::env::consts::{ARCH, OS};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};

use crate::process::run;

const ETCD_RELEASE: &str = "v3.5.21";
const KUBERNETES_PROGRAMS: [&str; 4] =
    ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

/// Where the releases are published.
pub struct Releases {
    /// The URL of a folder that holds each program, and its checksum as `<program>.sha256`.
    pub kubernetes: String,
    /// The URL of etcd's archive, which `SHA256SUMS` in the same folder lists.
    pub etcd: String,
}

impl Releases {
    pub(super) fn official(release: &str) -> Self {
        let arch = architecture();
        let etcd = format!("https://github.com/etcd-io/etcd/releases/download/{ETCD_RELEASE}");
        Self {
            kubernetes: format!("https://dl.k8s.io/release/v{release}/bin/{OS}/{arch}"),
            etcd: format!("{etcd}/etcd-{ETCD_RELEASE}-{OS}-{arch}.tar.gz"),
        }
    }

    /// Puts every program into `bin`. Nothing is made executable or unpacked before its checksum matches.
    pub fn download(&self, bin: &Path) -> Result<()> {
        fs::create_dir_all(bin)?;
        let staging = tempfile::tempdir_in(bin)?;
        let file = staging.path().join("download");

        for program in KUBERNETES_PROGRAMS {
            let url = format!("{}/{program}", self.kubernetes);
            let checksum = String::from_utf8(fetch(&format!("{url}.sha256"), &file)?)?;
            fetch_verified(&url, &checksum, &file)?;
            fs::set_permissions(&file, Permissions::from_mode(0o755))?;
            fs::rename(&file, bin.join(program))?;
        }

        let (folder, archive) = self.etcd.rsplit_once('/').context("etcd's URL names no file")?;
        let checksums = String::from_utf8(fetch(&format!("{folder}/SHA256SUMS"), &file)?)?;
        let checksum = checksums.lines().find(|line| line.ends_with(archive));
        fetch_verified(&self.etcd, checksum.with_context(|| format!("SHA256SUMS lacks {archive}"))?, &file)?;
        run(Command::new("tar").args(["--strip-components=1", "-xzf"]).arg(&file).current_dir(&staging))?;
        Ok(fs::rename(staging.path().join("etcd"), bin.join("etcd"))?)
    }
}

/// This machine's architecture, as Go names it.
pub(crate) fn architecture() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `checksum` is a line as `sha256sum` prints it, with or without the file's name.
fn fetch_verified(url: &str, checksum: &str, file: &Path) -> Result<()> {
    let expected = checksum.split_whitespace().next().unwrap_or_default();
    let actual = sha256(&fetch(url, file)?);
    ensure!(actual == expected, "{url} has the checksum {actual}, but its release says {expected}");
    Ok(())
}

fn fetch(url: &str, file: &Path) -> Result<Vec<u8>> {
    run(Command::new("curl")
        .args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", "--noproxy", "127.0.0.1"])
        .args([url, "--output"])
        .arg(file))?;
    Ok(fs::read(file)?)
}
