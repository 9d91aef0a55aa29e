//! The programs that check what users install.

use std::env;
use std::path::PathBuf;

use anyhow::Result;

use super::{cache, conda, conda_create, install_once, monitoring, output};
use crate::Output;

#[derive(Clone, Copy)]
pub enum Tool {
    Actionlint,
    Helm,
    Promtool,
}

impl Tool {
    pub async fn run(self, args: &[&str]) -> Output {
        let (name, folder) = match self {
            Self::Actionlint => ("actionlint", from_conda()),
            Self::Helm => ("helm", from_conda()),
            Self::Promtool => ("promtool", monitoring::folder()),
        };
        let folder = folder.unwrap_or_else(|error| panic!("cannot install {name}: {error:#}"));
        output(&folder.join(name), args).await
    }
}

/// Installs the tools with conda. Without conda, returns an empty path, so that they are looked up on `PATH`.
fn from_conda() -> Result<PathBuf> {
    if let Some(folder) = env::var_os("BERTH_E2E_TOOLS") {
        return Ok(folder.into());
    }
    let Some(conda) = conda() else { return Ok(PathBuf::new()) };
    let prefix = cache()?.join("tools");
    install_once(&prefix, || {
        eprintln!("Installing Helm and actionlint into {}", prefix.display());
        conda_create(conda, &prefix, &["kubernetes-helm", "actionlint", "shellcheck"])
    })?;
    Ok(prefix.join("bin"))
}
