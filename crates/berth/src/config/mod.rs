//! The scheduler's configuration, from a file, a Deployment or a snapshot.

mod election;
mod file;
mod portable;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use berth_engine::Planner;
use berth_kube::{Connection, Election, RateLimit};
use berth_model::{LabelSelector, tree::Fault};
use berth_plugins::{Admission, ProfileConfig};
pub(crate) use election::lease_name;
use file::{ClientConnection, File, check_name};
use portable::Origin;
pub(crate) use portable::PortableConfig;

use crate::{
    cli::Shared,
    failure::{Failure, Result},
    input::Source,
};

#[derive(Default)]
pub(crate) struct Config {
    file: File,
    /// The file, and the index of the configuration's document in it.
    source: Option<(Source, usize)>,
    pub(crate) warnings: Vec<String>,
    origin: Origin,
    pub(crate) pool: LabelSelector,
}

impl Config {
    pub(crate) fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let source = Source::read(path)?;
        let (document, value) = source.only_document()?;
        let mut config = Self { source: Some((source, document)), ..Self::default() };
        config.origin = Origin::file(path, &value);
        let mut ignored = Vec::new();
        config.file = File::read(value, &mut ignored).map_err(|fault| config.refuse(&fault))?;
        config.warnings = ignored.iter().map(|fault| config.describe(fault)).collect();
        Ok(config)
    }

    /// Builds a configuration from a Deployment's or a snapshot's. `name` says where it came from. The error says
    /// why this version of Berth cannot use it.
    pub(crate) fn from_portable(name: String, portable: PortableConfig) -> Result<Self, String> {
        let PortableConfig { document, files, scheduler_names, node_selector } = portable;
        let pool = node_selector.parse().map_err(|cause| format!("--node-selector: {cause}"))?;
        let mut config = Self { pool, ..Self::default() };
        if !document.is_null() {
            config.file = File::read(document.clone(), &mut Vec::new()).map_err(|fault| fault.to_string())?;
        }
        config.origin = Origin::embedded(name, document, files);
        config.serve_only(&scheduler_names).and_then(|()| config.planner()).map_err(|it| it.to_string())?;
        // The scheduler that runs this configuration has already logged its warnings.
        config.warnings.clear();
        Ok(config)
    }

    /// Where the configuration came from. `None` for the defaults.
    pub(crate) fn origin(&self) -> Option<&str> {
        self.origin.name.as_deref()
    }

    /// Exports the settings that affect placement, without addresses and credentials. Call it after
    /// [`Config::planner`], which records the files that the plugins read.
    pub(crate) fn portable(&self) -> PortableConfig {
        let (document, files) = self.origin.export();
        PortableConfig {
            document,
            files,
            scheduler_names: self.scheduler_names(),
            node_selector: self.pool.to_string(),
        }
    }

    /// Serves exactly `names`, each by the profile of that name or else by the first.
    pub(crate) fn serve_only(&mut self, names: &[String]) -> Result<()> {
        let mut profiles: Vec<ProfileConfig> = Vec::new();
        for name in names {
            check_name(name).map_err(|fault| Failure::BadInput(format!("--scheduler-name: {fault}")))?;
            let named = self.file.profiles.iter().find(|profile| profile.name() == name);
            let mut profile = named.or(self.file.profiles.first()).cloned().unwrap_or_default();
            profile.scheduler_name = name.into();
            if profiles.iter().all(|other| other.name() != name) {
                profiles.push(profile);
            }
        }
        if !profiles.is_empty() {
            self.file.profiles = profiles;
        }
        Ok(())
    }

    pub(crate) fn scheduler_names(&self) -> Vec<String> {
        let default = [ProfileConfig::default()];
        let profiles = if self.file.profiles.is_empty() { &default[..] } else { &self.file.profiles };
        profiles.iter().map(|profile| profile.name().into()).collect()
    }

    pub(crate) fn planner(&mut self) -> Result<Planner> {
        let folder = self.source.as_ref().map_or(Path::new(""), |(source, _)| source.folder());
        let read_file = |path: &str| self.origin.read_file(folder, path);
        let assembly =
            berth_plugins::assemble(&self.file.profiles, &read_file).map_err(|fault| self.refuse(&fault))?;
        let warnings: Vec<_> = assembly.warnings.iter().map(|fault| self.describe(fault)).collect();
        self.warnings.extend(warnings);
        Ok(assembly.planner.within(self.pool.clone()))
    }

    pub(crate) fn admission(&self) -> Result<Admission> {
        let folder = self.source.as_ref().map_or(Path::new(""), |(source, _)| source.folder());
        berth_plugins::admission(&self.file.profiles, &|path| self.origin.read_file(folder, path))
            .map_err(|fault| self.refuse(&fault))
    }

    pub(crate) fn connection(&self, flags: &Shared) -> Connection {
        let ClientConnection { kubeconfig, qps, burst, .. } = &self.file.client_connection;
        let interval =
            Duration::try_from_secs_f64(1.0 / qps).ok().map(|interval| interval.min(Duration::from_secs(60)));
        Connection {
            kubeconfig: flags
                .kubeconfig
                .clone()
                .or((!kubeconfig.is_empty()).then(|| PathBuf::from(kubeconfig))),
            context: flags.context.clone(),
            rate_limit: interval
                .map(|interval| RateLimit { interval, burst: if *burst == 0 { 100 } else { *burst } }),
        }
    }

    /// The election's settings, or `None` if it is off. `--leader-elect` overrides the file.
    pub(crate) fn election(&self, flag: Option<bool>) -> Result<Option<Election>> {
        let settings = &self.file.leader_election;
        let election =
            flag.unwrap_or(settings.leader_elect).then(|| settings.checked(&self.scheduler_names()));
        election.transpose().map_err(|fault| self.refuse(&fault.under("leaderElection")))
    }

    fn describe(&self, fault: &Fault) -> String {
        self.source
            .as_ref()
            .map_or_else(|| fault.to_string(), |(source, document)| source.describe(*document, fault))
    }

    fn refuse(&self, fault: &Fault) -> Failure {
        Failure::BadInput(self.describe(fault))
    }
}
