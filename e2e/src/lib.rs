//! The end-to-end harness: a real control plane on loopback, and the real `berth` binary against it.
//!
//! ```text
//! let cluster = Cluster::lease().await;
//! let _berth = cluster.berth().start().await;
//! cluster.create(node("n1").cpu("4")).await;
//! cluster.create(pod("a").cpu("1")).await;
//! assert_eq!(cluster.bound("a").await, "n1");
//! ```
//!
//! Its callers are tests, so it panics with a message where a library would return an error.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BERTH_E2E_BIN` | A folder with `etcd` and the Kubernetes programs, instead of installing them |
//! | `BERTH_E2E_KUBERNETES` | The release of Kubernetes to install |
//! | `BERTH_E2E_PROMETHEUS` | A folder with `prometheus`, `promtool` and `node_exporter`, instead of installing them |
//! | `BERTH_E2E_TOOLS` | A folder with `helm` and `actionlint`, instead of installing them or using those on `PATH` |
//! | `BERTH_BIN` | The `berth` binary to run, instead of building it |

pub mod agents;
mod berth;
mod binary;
pub mod claims;
mod cluster;
mod control_plane;
pub mod demo;
mod in_memory;
mod loopback;
pub mod measure;
mod objects;
mod process;
pub mod programs;
mod proxy;
pub mod real_node;
mod seeds;
mod stub;
mod table;
mod wait;

use std::path::Path;

pub use berth::{Berth, Launch};
pub use binary::path as berth_binary;
pub use cluster::{Cluster, Component, refusal};
pub use in_memory::{Change, InMemory};
pub use objects::{NodeBuilder, PodBuilder, documents, node, pod};
pub use process::Output;
pub use proxy::{Proxy, Recorded, Rule, RuleBuilder};
pub use seeds::seeds_in;
pub use stub::{Call, Stub};
pub use wait::{Outcome, eventually, within};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is inside the workspace")
}
