//! The cluster and the installation that the checks read.

use berth_model::{Key, OtherObject, Pod};
use jiff::Timestamp;

use crate::{
    cluster::{Deployed, Live, LoadedCluster},
    config::Config,
};

pub(super) struct Context {
    pub(super) live: Live,
    pub(super) config: Config,
    pub(super) deployed: Option<Deployed>,
    /// The Leases that the Deployment's leader holds. Empty without leader election.
    pub(super) leases: Vec<Key>,
    /// Empty if the cluster could not be read.
    pub(super) loaded: LoadedCluster,
    /// Claims and StorageClasses.
    pub(super) storage: Vec<OtherObject>,
}

impl Context {
    /// Whether Berth is deployed without `--shadow`. Until then, another scheduler on its nodes is expected.
    pub(super) fn is_installed(&self) -> bool {
        self.deployed.as_ref().is_some_and(|deployed| !deployed.has_flag("--shadow"))
    }

    /// When the newest pod of an installed Berth was created.
    pub(super) fn started(&self) -> Option<Timestamp> {
        let own = self.loaded.planner.cluster().pods().filter(|pod| self.is_ours(pod) && !pod.is_finished());
        own.map(|pod| pod.created).max().filter(|_| self.is_installed())
    }

    pub(super) fn has_in_pool(&self, node: &str) -> bool {
        let cluster = self.loaded.planner.cluster();
        cluster
            .node_id(node)
            .and_then(|id| cluster.node(id))
            .is_some_and(|it| self.config.pool.matches(&it.labels))
    }

    pub(super) fn is_ours(&self, pod: &Pod) -> bool {
        self.deployed.as_ref().is_some_and(|Deployed { key: Key { namespace, name }, .. }| {
            pod.key.namespace == *namespace && pod.rollout().is_some_and(|(deployment, _)| deployment == name)
        })
    }
}
