//! LoadAware's arguments. LoadBalance uses them too, since they say how to read the annotations.

use berth_model::tree::Fault;
use serde::Deserialize;

use super::{
    annotation::{WriterZone, time_zone},
    footprint::Footprints,
    policy::Policy,
};
use crate::config::Args;

pub(super) const NAMES: [&str; 2] = ["LoadAware", "Dynamic"];

/// crane-scheduler's default for `policyConfigPath`.
const CRANE_POLICY_PATH: &str = "/etc/kubernetes/dynamic-scheduler-policy.yaml";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    policy_config_path: String,
    time_zone: String,
    footprints: Footprints,
}

pub(super) struct Settings {
    pub(super) policy: Policy,
    pub(super) zone: WriterZone,
    pub(super) footprints: Footprints,
}

impl Settings {
    pub(super) fn read(args: &Args) -> Result<Self, Fault> {
        let [name, former] = NAMES;
        if args.has(name) && args.has(former) {
            return Err(
                args.locate(former, Fault::new("LoadAware and Dynamic are one plugin; configure one"))
            );
        }
        let name = if args.has(former) { former } else { name };
        let Arguments { policy_config_path, time_zone: zone, footprints } = args.read(name)?;
        let refuse = |key: &'static str| move |cause: String| args.locate(name, Fault::new(cause).under(key));
        Ok(Self {
            policy: read_policy(args, &policy_config_path).map_err(refuse("policyConfigPath"))?,
            zone: match zone.as_str() {
                "" => WriterZone::Inferred(0),
                zone => WriterZone::Fixed(time_zone(zone).map_err(refuse("timeZone"))?),
            },
            footprints,
        })
    }
}

/// Whether LoadAware scores in this profile.
pub(crate) fn scores_by_load(args: &Args) -> bool {
    NAMES.iter().any(|name| args.scores_as(name))
}

fn read_policy(args: &Args, named: &str) -> Result<Policy, String> {
    let path = if named.is_empty() { CRANE_POLICY_PATH } else { named };
    match (args.read_file)(path)? {
        Some(document) => Policy::read(&document).map_err(|fault| format!("{path}: {fault}")),
        None if named.is_empty() => Ok(Policy::default()),
        None => Err(format!(
            "{path} does not exist. Set policyConfigPath to a copy of the policy; a relative path starts at this \
             configuration's folder. Without the key, Berth uses crane's default policy"
        )),
    }
}
