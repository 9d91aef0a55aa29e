//! Decodes and checks a `KubeSchedulerConfiguration`, `v1beta1` to `v1`.

use berth_model::tree::{self, Fault};
use berth_plugins::ProfileConfig;
use serde::Deserialize;
use serde_json::Value;

use super::election::LeaderElection;
use crate::input::holds_anchors;

const KIND: &str = "KubeSchedulerConfiguration";
const VERSIONS: [&str; 4] = [
    "kubescheduler.config.k8s.io/v1",
    "kubescheduler.config.k8s.io/v1beta3",
    "kubescheduler.config.k8s.io/v1beta2",
    "kubescheduler.config.k8s.io/v1beta1",
];

/// kube-scheduler's keys that have no effect in Berth, each with the reason.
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
pub(super) struct File {
    pub(super) leader_election: LeaderElection,
    pub(super) client_connection: ClientConnection,
    pub(super) profiles: Vec<ProfileConfig>,
    extenders: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClientConnection {
    pub(super) kubeconfig: String,
    pub(super) qps: f64,
    pub(super) burst: u32,
    content_type: String,
    accept_content_types: String,
}

impl File {
    pub(super) fn read(mut value: Value, ignored: &mut Vec<Fault>) -> Result<Self, Fault> {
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
        entries.retain(|key, _| !holds_anchors(key));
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
                .push(Fault::new("content types are ignored: Berth reads pods and nodes as protobuf, and uses JSON otherwise").under("clientConnection"));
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

/// Checks a scheduler name. The API server would reject the events of a scheduler whose name fails this.
pub(super) fn check_name(name: &str) -> Result<(), Fault> {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let valid = name.len() <= 63
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && name.chars().all(|c| alphanumeric(c) || "-._".contains(c));
    let rule = "use at most 63 letters, digits, dashes and dots, starting and ending with a letter or digit";
    if valid { Ok(()) } else { Err(Fault::new(format_args!("{name:?} is not a scheduler name; {rule}"))) }
}
