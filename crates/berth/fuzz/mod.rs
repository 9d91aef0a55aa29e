//! Fuzz targets for all that Berth parses. `cargo test` gives each some seeded mutants, and `cargo libfuzzer` searches
//! by coverage.

mod cluster;
mod config;
mod files;
mod libfuzzer;
mod protobuf;
#[cfg(test)]
mod seeded;
mod text;
mod webhook;

use cluster::Clusters;

/// Separates the parts of an input. No UTF-8 text has it.
const SEPARATOR: u8 = 0xff;

trait Target: Send + Sync {
    /// Inputs that are accepted.
    fn seeds(&self) -> Vec<Vec<u8>>;

    /// Returns whether the input is accepted. Panics if it shows a fault.
    fn run(&self, input: &[u8]) -> bool;
}

type NewTarget = fn() -> Box<dyn Target>;

const TARGETS: [(&str, NewTarget); 12] = [
    ("quantity", || Box::new(text::Quantities)),
    ("selector", || Box::new(text::Selectors)),
    ("protobuf", || Box::new(protobuf::Messages)),
    ("nvidia", || Box::new(Clusters::read(cluster::NVIDIA))),
    ("ascend", || Box::new(Clusters::read(cluster::ASCEND))),
    ("gpushare", || Box::new(Clusters::read(cluster::GPUSHARE))),
    ("vendors", || Box::new(Clusters::read(cluster::VENDORS))),
    ("claims", || Box::new(Clusters::read(cluster::CLAIMS))),
    ("rules", || Box::new(Clusters::read(cluster::RULES))),
    ("config", || Box::new(config::Configurations::new())),
    ("webhook", || Box::new(webhook::Reviews::new())),
    ("manifests", || Box::new(files::Manifests)),
];
