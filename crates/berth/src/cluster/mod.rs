//! A cluster as the commands that only look at it see it: live, or from files.

mod deployed;
mod live;
mod note;
mod unserved;

use std::path::PathBuf;

use berth_engine::Planner;
use berth_model::{Key, Object};
pub(crate) use deployed::Deployed;
use jiff::Timestamp;
pub(crate) use live::Live;
pub(crate) use note::Note;
pub(crate) use unserved::Schedulers;

use crate::{
    cli::Shared,
    config::Config,
    failure::{Failure, Result},
    input::Manifests,
    output,
};

pub(crate) struct Survey {
    pub(crate) planner: Planner,
    /// For a snapshot, when it was taken: locks and load readings must not age in a file.
    pub(crate) now: Timestamp,
    /// That of the kubeconfig's context.
    pub(crate) namespace: String,
    /// Completes "Configuration: ...".
    pub(crate) configuration: String,
    pub(crate) scheduler_names: Vec<String>,
    /// The connection that [`Survey::take`] made.
    pub(crate) live: Option<Live>,
}

impl Survey {
    /// From `files`, or from the server if there are none. `pod` helps to choose among several installations.
    pub(crate) fn take(
        files: &[PathBuf],
        shared: &Shared,
        config: Config,
        pod: Option<&Key>,
    ) -> Result<Self> {
        let mut survey;
        if files.is_empty() {
            let live = Live::connect(shared, &config)?;
            survey = Self::empty(&mut live.configuration(config, pod), Timestamp::now())?;
            survey.fill(&live, |_| ())?;
            survey.live = Some(live);
        } else {
            let objects;
            (survey, objects) = Self::of_files(files, config)?;
            objects.into_iter().for_each(|object| survey.planner.apply(object, survey.now));
        }
        Ok(survey)
    }

    /// An empty survey, and the objects to show it.
    pub(crate) fn of_files(files: &[PathBuf], mut config: Config) -> Result<(Self, Vec<Object>)> {
        let manifests = Manifests::read(files)?;
        let note = manifests.first_items().find_map(Note::read).transpose().map_err(Failure::BadInput)?;
        let now = note.as_ref().map_or_else(Timestamp::now, |note| note.taken_at);
        if let Some(note) = note.filter(|_| config.origin().is_none()) {
            config = Config::carried(format!("that of the snapshot taken at {now:.0}"), note.configuration)
                .map_err(|cause| {
                Failure::BadInput(format!("the snapshot's configuration: {cause}; pass --config"))
            })?;
        }
        let survey = Self::empty(&mut config, now)?;
        let objects = manifests.objects(&survey.planner.watches(), "default")?;
        if objects.is_empty() {
            let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            return Err(Failure::BadInput(format!(
                "{}: found no nodes, pods or workloads",
                files.join(", ")
            )));
        }
        Ok((survey, objects))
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

    /// Prints the first few things that `run` would log about the cluster, and whom `run` would ask.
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
