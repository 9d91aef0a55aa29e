//! Loads a cluster into a planner, from a server or from files, for the commands that write nothing.

mod deployed;
mod header;
mod live;

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use berth_engine::Planner;
use berth_model::{Key, Kind, Object, OtherObject, Pod};
pub(crate) use deployed::Deployed;
pub(crate) use header::SnapshotHeader;
use jiff::Timestamp;
pub(crate) use live::Live;

use crate::{
    cli::Shared,
    config::Config,
    failure::{Failure, Result},
    input::{AdmissionRules, Changes, Manifests, Rejected},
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
    /// The files' pods that the API server would not create. The planner does not have them.
    pub(crate) rejected: BTreeMap<Key, Rejected>,
    pub(crate) rules: AdmissionRules,
    /// The kinds that admission reads and the cluster's snapshot lacks.
    unsaved: Vec<Kind>,
    /// The objects other than pods and nodes that the planner has.
    others: HashSet<(Kind, Key)>,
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
            let changes;
            (loaded, changes) = Self::of_files(files, config)?;
            changes.objects.into_iter().for_each(|object| loaded.apply(object));
            loaded.rejected.extend(changes.rejected.into_iter().map(|it| (it.pod.key.clone(), it)));
        }
        Ok(loaded)
    }

    /// Reads `files`. Returns a cluster with their configuration, and their objects for the caller to apply.
    pub(crate) fn of_files(files: &[PathBuf], mut config: Config) -> Result<(Self, Changes)> {
        let manifests = Manifests::read(files)?;
        let header =
            manifests.first_items().find_map(SnapshotHeader::read).transpose().map_err(Failure::BadInput)?;
        let now = header.as_ref().map_or_else(Timestamp::now, |header| header.taken_at);
        let saved = header.as_ref().map(|header| header.admission_kinds.clone());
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
        let mut loaded = Self::empty(&mut config, now)?;
        if let Some(saved) = saved {
            saved.iter().for_each(|&kind| loaded.rules.mark_complete(kind));
            loaded.unsaved = AdmissionRules::KINDS.into_iter().filter(|kind| !saved.contains(kind)).collect();
        }
        let changes = loaded.changes(manifests, "default")?;
        if changes.objects.is_empty() && changes.rejected.is_empty() && loaded.others.is_empty() {
            let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            return Err(Failure::BadInput(format!(
                "{}: found no nodes, pods or workloads",
                files.join(", ")
            )));
        }
        Ok((loaded, changes))
    }

    /// Applies files that are not applied yet, and returns their pods, the rejected ones included. Only a gang's new
    /// members are added to the cluster, so that the gang is complete. Being unbound, they take no room.
    pub(crate) fn apply_files(&mut self, manifests: Manifests, namespace: &str) -> Result<Vec<Pod>> {
        if manifests.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(live) = &self.live {
            let listed = live.list_for_admission(|object| add_rule(&mut self.rules, &object));
            listed.into_iter().for_each(|kind| self.rules.mark_complete(kind));
        }
        let Changes { objects, rejected, unchanged: mut pods, .. } = self.changes(manifests, namespace)?;
        for object in objects {
            let Object::Pod(pod) = object else {
                self.apply(object);
                continue;
            };
            let is_new = pod.node.is_none() && self.planner.cluster().pod(&pod.key).is_none();
            if is_new && self.planner.gang_of(&pod).is_some() {
                self.apply(Object::Pod(pod.clone()));
            }
            self.rejected.remove(&pod.key);
            pods.push(*pod);
        }
        pods.extend(rejected.iter().map(|it| it.pod.clone()));
        self.rejected.extend(rejected.into_iter().map(|it| (it.pod.key.clone(), it)));
        Ok(pods)
    }

    /// Works out what the files change, and does what the controllers would do at once.
    fn changes(&mut self, manifests: Manifests, namespace: &str) -> Result<Changes> {
        let changes = manifests.changes(&self.planner, &mut self.rules, namespace)?;
        if changes.has_new_pods && !self.unsaved.is_empty() {
            let kinds: Vec<_> = self.unsaved.drain(..).map(|kind| kind.plural).collect();
            output::warn(format!(
                "the snapshot lacks {}, so new pods are judged without them",
                kinds.join(", ")
            ));
        }
        changes.removed.iter().for_each(|pod| self.planner.delete(Kind::POD, pod, self.now));
        for object in &changes.implied {
            if !self.others.contains(&(object.kind(), object.key())) {
                self.apply(object.clone());
            }
        }
        Ok(changes)
    }

    fn apply(&mut self, object: Object) {
        if let Object::Other(other) = &object {
            self.others.insert((other.kind, other.key.clone()));
        }
        self.planner.apply(object, self.now);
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
            rejected: BTreeMap::new(),
            rules: AdmissionRules::default(),
            unsaved: Vec::new(),
            others: HashSet::new(),
        })
    }

    pub(crate) fn fill(&mut self, live: &Live, mut see: impl FnMut(&Object)) -> Result<()> {
        self.namespace = live.api.namespace().into();
        for watch in self.planner.watches() {
            live.list(&watch, |object| {
                see(&object);
                if let Object::Other(other) = &object {
                    add_rule(&mut self.rules, other);
                }
                self.apply(object);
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
        warnings.extend(self.planner.team_problems());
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

fn add_rule(rules: &mut AdmissionRules, object: &OtherObject) {
    if let Err(fault) = rules.add(object) {
        output::warn(format!("new pods are judged without {} {}: {fault}", object.kind.name, object.key));
    }
}
