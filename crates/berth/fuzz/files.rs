//! The files of `--from`: YAML and JSON, workloads and snapshots.

use std::fs;

use berth_model::Pod;
use tempfile::NamedTempFile;

use super::Target;
use crate::{cli::Format, cli::Shared, cluster::LoadedCluster, config::Config};

pub(super) struct Manifests;

impl Target for Manifests {
    fn seeds(&self) -> Vec<Vec<u8>> {
        [
            "../../config/example/cluster.yaml",
            "../../config/example/claim.yaml",
            "../../config/example/dra.yaml",
            "../../config/example/fragmented.yaml",
            "../../config/example/running.yaml",
            "../../config/example/training.yaml",
            "tests/reports/snapshot.json",
        ]
        .map(of_package)
        .into()
    }

    fn run(&self, input: &[u8]) -> bool {
        let (file, shared) = (holding(input), no_flags());
        let loaded = LoadedCluster::load(&[file.path().into()], &shared, Config::default(), None);
        let Ok(LoadedCluster { mut planner, now, .. }) = loaded else { return false };
        let unbound = planner.cluster().pods().filter(|pod| pod.node.is_none()).take(3);
        for pod in Vec::from_iter(unbound.map(|pod| Pod::clone(pod))) {
            planner.explain(pod, now);
        }
        true
    }
}

pub(super) fn no_flags() -> Shared {
    Shared { kubeconfig: None, context: None, config: None, output: Format::Table }
}

/// Reads a file by its path from this package.
pub(super) fn of_package(path: &str) -> Vec<u8> {
    fs::read(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).expect("the file exists")
}

pub(super) fn holding(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().expect("a temporary file");
    fs::write(&file, bytes).expect("the file is writable");
    file
}
