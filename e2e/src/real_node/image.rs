//! Container images, built from files on this machine since the sandbox has no network.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::process::run;
use crate::programs::{architecture, sha256};

/// The image of every pod but Berth's, and the pause image too.
pub(super) const APP: &str = "docker.io/library/app:latest";
/// The line that follows the environment in the log of an [`APP`] container.
pub(super) const END_OF_ENVIRONMENT: &str = "end-of-environment";

/// Imports an image like the Dockerfile's final stage, under the name that the manifests use.
pub(super) fn import_berth(binary: &Path) -> Result<()> {
    let name = concat!("docker.io/library/berth:", env!("CARGO_PKG_VERSION"));
    import(name, &[(binary, "/berth")], json!({"Entrypoint": ["/berth"], "User": "65532:65532"}))
}

/// Imports an image that prints its environment, and sleeps for as long as its argument says.
pub(super) fn import_app() -> Result<()> {
    let programs = ["/bin/sh", "/usr/bin/env", "/bin/sleep"];
    let libraries = String::from_utf8(Command::new("ldd").args(programs).output()?.stdout)?;
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    let files: Vec<_> = libraries.chain(programs).map(|path| (Path::new(path), path)).collect();
    let script = format!("/usr/bin/env; echo {END_OF_ENVIRONMENT}; exec /bin/sleep $0");
    import(APP, &files, json!({"Entrypoint": ["/bin/sh", "-c", script], "Cmd": ["infinity"]}))
}

/// Imports an image of one layer, with each file at the path paired with it.
fn import(name: &str, files: &[(&Path, &str)], config: Value) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let at = |name: &str| folder.path().join(name);
    for (source, path) in files {
        let copy = at(&format!("root{path}"));
        fs::create_dir_all(copy.parent().context("a file has a folder")?)?;
        fs::copy(source, copy).with_context(|| format!("cannot copy {}", source.display()))?;
    }
    let tar = |args: &[&str]| run(Command::new("tar").args(args).current_dir(&folder));
    tar(&["--mode=a+rX", "-cf", "layer.tar", "-C", "root", "."])?;
    let layers = [format!("sha256:{}", sha256(&fs::read(at("layer.tar"))?))];
    let config = json!({
        "os": "linux",
        "architecture": architecture(),
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": layers},
    });
    fs::write(at("config.json"), config.to_string())?;
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    fs::write(at("manifest.json"), manifest.to_string())?;
    tar(&["-cf", "image.tar", "manifest.json", "config.json", "layer.tar"])?;
    run(Command::new("ctr").args(["--namespace=k8s.io", "images", "import"]).arg(at("image.tar")))
}
