//! Loads a cluster into a planner, from a server or from files, for the commands that write nothing.

mod deployed;
mod header;
mod live;

use std::path::PathBuf;

use berth_engine::Planner;
use berth_model::{Key, Object};
pub(crate) use deployed::Deployed;
pub(crate) use header::SnapshotHeader;
use jiff::Timestamp;
pub(crate) use live::Live;

use crate::{
    cli::Shared,
    config::Config,
    failure::{Failure, Result},
    input::Manifests,
    output,
};

pub(crate) struct LoadedCluster {
    pub(crate) planner: Planner,
    /// The time to judge by. For a snapshot it is when that was taken, so that its locks and load readings do not
    /// expire.
    pub(crate) now: Timestamp,
    /// The namespace of the kubeconfig's context.
    pub(crate) namespace: String,
    /// Where the configuration came from, as printed after "Configuration: ".
    pub(crate) configuration: String,
    pub(crate) scheduler_names: Vec<String>,
    /// The connection that [`LoadedCluster::load`] made, if it read from a server.
    pub(crate) live: Option<Live>,
}

impl LoadedCluster {
    /// Loads the cluster from `files`, or from the server if there are none. `pod` helps to choose among several
    /// installations' configurations.
    pub(crate) fn load(
        files: &[PathBuf],
        shared: &Shared,
        config: Config,
        pod: Option<&Key>,
    ) -> Result<Self> {
        let mut loaded;
        if files.is_empty() {
            let live = Live::connect(shared, &config)?;
            loaded = Self::empty(&mut live.configuration(config, pod), Timestamp::now())?;
            loaded.fill(&live, |_| ())?;
            loaded.live = Some(live);
        } else {
            let objects;
            (loaded, objects) = Self::of_files(files, config)?;
            for object in objects {
                loaded.planner.apply(object, loaded.now);
            }
        }
        Ok(loaded)
    }

    /// Reads `files`. Returns an empty cluster with their configuration, and their objects for the caller to apply.
    pub(crate) fn of_files(files: &[PathBuf], mut config: Config) -> Result<(Self, Vec<Object>)> {
        let manifests = Manifests::read(files)?;
        let header =
            manifests.first_items().find_map(SnapshotHeader::read).transpose().map_err(Failure::BadInput)?;
        let now = header.as_ref().map_or_else(Timestamp::now, |header| header.taken_at);
        if let Some(header) = header
            && config.origin().is_none()
        {
            config = Config::from_portable(
                format!("that of the snapshot taken at {now:.0}"),
                header.configuration,
            )
            .map_err(|cause| {
                Failure::BadInput(format!("the snapshot's configuration: {cause}; pass --config"))
            })?;
        }
        let loaded = Self::empty(&mut config, now)?;
        let objects = manifests.objects(&loaded.planner.watches(), "default")?;
        if objects.is_empty() {
            let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            return Err(Failure::BadInput(format!(
                "{}: found no nodes, pods or workloads",
                files.join(", ")
            )));
        }
        Ok((loaded, objects))
    }

    pub(crate) fn empty(config: &mut Config, now: Timestamp) -> Result<Self> {
        let planner = config.planner()?;
        config.warnings.iter().for_each(output::warn);
        Ok(Self {
            planner,
            now,
            namespace: "default".into(),
            configuration: config.origin().unwrap_or("the defaults").into(),
            scheduler_names: config.scheduler_names(),
            live: None,
        })
    }

    pub(crate) fn fill(&mut self, live: &Live, mut see: impl FnMut(&Object)) -> Result<()> {
        self.namespace = live.api.namespace().into();
        for watch in self.planner.watches() {
            live.list(&watch, |object| {
                see(&object);
                self.planner.apply(object, self.now);
            })?;
        }
        self.now = Timestamp::now();
        Ok(())
    }

    /// Prints the first few warnings that `berth run` would log, and the advisors and extenders that only `berth
    /// run` calls.
    pub(crate) fn warn(&mut self) {
        const SHOWN: usize = 5;
        let mut warnings = self.planner.take_warnings();
        let cluster = self.planner.cluster();
        for node in cluster.nodes().iter() {
            let problems = self.planner.reconcile(node, self.now).problems.into_iter();
            warnings.extend(problems.map(|it| format!("Node {}: {}", cluster.node_name(node), it.text)));
        }
        warnings.iter().take(SHOWN).for_each(output::warn);
        if let Some(more @ 1..) = warnings.len().checked_sub(SHOWN) {
            output::warn(format!("and {more} more; berth doctor sums them up"));
        }
        let mut servers: Vec<_> = self.planner.servers().iter().map(|server| server.name.clone()).collect();
        servers.sort();
        servers.dedup();
        if !servers.is_empty() {
            output::warn(format!(
                "advisors and extenders are not consulted here ({}), so berth run may decide otherwise",
                servers.join(", ")
            ));
        }
    }
}
