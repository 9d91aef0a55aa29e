//! The configuration file: a `KubeSchedulerConfiguration`, `v1beta1` to `v1`.

mod election;
mod portable;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use berth_engine::Planner;
use berth_kube::{Connection, RateLimit};
use berth_model::{
    LabelSelector,
    tree::{self, Fault},
};
use berth_plugins::{Admission, ProfileConfig};
use election::LeaderElection;
pub(crate) use portable::Portable;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cli::Shared,
    failure::{Failure, Result},
    input::Source,
};

const KIND: &str = "KubeSchedulerConfiguration";
const VERSIONS: [&str; 4] = [
    "kubescheduler.config.k8s.io/v1",
    "kubescheduler.config.k8s.io/v1beta3",
    "kubescheduler.config.k8s.io/v1beta2",
    "kubescheduler.config.k8s.io/v1beta1",
];

/// Upstream's keys that mean nothing here, and why.
const IGNORED: [(&str, &str); 9] = [
    ("parallelism", "one thread makes every decision"),
    ("percentageOfNodesToScore", "every feasible node is scored"),
    ("podInitialBackoffSeconds", "only errors back off"),
    ("podMaxBackoffSeconds", "only errors back off"),
    ("healthzBindAddress", "use --listen"),
    ("metricsBindAddress", "use --listen"),
    ("enableProfiling", "there is no profiler"),
    ("enableContentionProfiling", "there is no profiler"),
    ("delayCacheUntilActive", "watches always start at once"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    leader_election: LeaderElection,
    client_connection: ClientConnection,
    profiles: Vec<ProfileConfig>,
    extenders: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConnection {
    kubeconfig: String,
    qps: f64,
    burst: u32,
    content_type: String,
    accept_content_types: String,
}

#[derive(Default)]
pub(crate) struct Config {
    file: File,
    /// With the position of our document in it.
    source: Option<(Source, usize)>,
    pub(crate) warnings: Vec<String>,
    origin: portable::Origin,
    pub(crate) pool: LabelSelector,
}

impl Config {
    pub(crate) fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let source = Source::read(path)?;
        let (document, value) = source.only_document()?;
        let mut config = Self { source: Some((source, document)), ..Self::default() };
        config.origin = portable::Origin::file(path, &value);
        let mut ignored = Vec::new();
        config.file = File::read(value, &mut ignored).map_err(|fault| config.refuse(&fault))?;
        config.warnings = ignored.iter().map(|fault| config.describe(fault)).collect();
        Ok(config)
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

    fn describe(&self, fault: &Fault) -> String {
        self.source
            .as_ref()
            .map_or_else(|| fault.to_string(), |(source, document)| source.describe(*document, fault))
    }

    fn refuse(&self, fault: &Fault) -> Failure {
        Failure::BadInput(self.describe(fault))
    }
}

impl File {
    fn read(mut value: Value, ignored: &mut Vec<Fault>) -> std::result::Result<Self, Fault> {
        let entries = value.as_object_mut().ok_or_else(|| Fault::new(format_args!("expected a {KIND}")))?;
        for (key, allowed) in [("kind", &[KIND][..]), ("apiVersion", &VERSIONS)] {
            match entries.remove(key) {
                Some(Value::String(found)) if allowed.contains(&found.as_str()) => {}
                Some(Value::String(found)) => {
                    return Err(Fault::unknown(key, &found, allowed.iter().copied()).under(key));
                }
                _ => return Err(Fault::new(format_args!("expected the line \"{key}: {}\"", allowed[0]))),
            }
        }
        for (key, why) in IGNORED {
            ignored
                .extend(entries.remove(key).map(|_| Fault::new(format_args!("ignored: {why}")).under(key)));
        }
        entries.retain(|key, _| !crate::input::holds_anchors(key));
        let known = || {
            ["leaderElection", "clientConnection", "profiles", "extenders"]
                .into_iter()
                .chain(IGNORED.map(|(key, _)| key))
        };
        if let Some(key) = entries.keys().find(|key| known().all(|known| known != *key)) {
            return Err(Fault::unknown("key", key, known()).under(key.as_str()));
        }

        let mut file: Self = tree::read_strictly(&value)?;
        if file.profiles.is_empty() {
            file.profiles.push(ProfileConfig::default());
        }
        let client = &file.client_connection;
        if [&client.content_type, &client.accept_content_types].iter().any(|media| media.contains("protobuf"))
        {
            ignored
                .push(Fault::new("content types are ignored: requests use JSON").under("clientConnection"));
        }
        let mut names = Vec::new();
        for (position, profile) in file.profiles.iter_mut().enumerate() {
            let locate = |fault: Fault| fault.under("schedulerName").under(position).under("profiles");
            (profile.position, profile.extenders) = (position, file.extenders.clone());
            check_name(&profile.name()).map_err(locate)?;
            if names.contains(&profile.name()) {
                return Err(locate(Fault::new(format_args!(
                    "there is already a profile named {:?}",
                    profile.name()
                ))));
            }
            names.push(profile.name());
        }
        Ok(file)
    }
}

/// The API server refuses the events of a scheduler with any other name.
fn check_name(name: &str) -> std::result::Result<(), Fault> {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let valid = name.len() <= 63
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && name.chars().all(|c| alphanumeric(c) || "-._".contains(c));
    let rule = "use at most 63 letters, digits, dashes and dots, starting and ending with a letter or digit";
    if valid { Ok(()) } else { Err(Fault::new(format_args!("{name:?} is not a scheduler name; {rule}"))) }
}
