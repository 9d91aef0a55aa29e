//! The plugin's arguments. A mistake in them is an error, since the operator can mend it before anything runs.

use std::collections::BTreeMap;

use berth_engine::Team;
use berth_model::{LabelSelector, Resources, Text, tree::Fault};
use serde::{Deserialize, de::IgnoredAny};

use super::definition::{Definition, State, above_max, check_ancestry, check_names};
use crate::config::Args;

pub(crate) const NAME: &str = "Teams";
pub(crate) const FORMER_NAME: &str = "CapacityScheduling";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    teams: Vec<TeamSettings>,
    /// Early releases of scheduler-plugins took these, to reach the API server.
    #[serde(rename = "kubeConfigPath")]
    _kube_config_path: Option<IgnoredAny>,
    #[serde(rename = "kubeMaster")]
    _kube_master: Option<IgnoredAny>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TeamSettings {
    name: Text,
    pub(super) namespaces: Vec<Text>,
    pub(super) namespace_selector: Option<LabelSelector>,
    guarantee: Resources,
    max: Resources,
    weight: Option<u32>,
    parent: Option<Text>,
}

impl TeamSettings {
    pub(super) fn definition(&self) -> Definition {
        let team = Team {
            name: self.name.clone(),
            source: format!("team {} of the configuration", self.name),
            parent: None,
            guarantee: self.guarantee.clone(),
            max: self.max.clone(),
            weight: self.weight.unwrap_or(1),
            is_reclaimable: true,
        };
        Definition { team, parent: self.parent.clone(), state: State::Open }
    }

    fn check(&self) -> Result<(), Fault> {
        check_names(&self.guarantee).map_err(|fault| fault.under("guarantee"))?;
        check_names(&self.max).map_err(|fault| fault.under("max"))?;
        if self.name.trim().is_empty() {
            Err(Fault::new("a team needs a name"))
        } else if self.weight == Some(0) {
            Err(Fault::new("it must be 1 or more").under("weight"))
        } else if let Some(name) = above_max(&self.guarantee, &self.max) {
            Err(Fault::new("it is above the team's max").under(name.as_str()).under("guarantee"))
        } else {
            Ok(())
        }
    }
}

/// The teams are the cluster's, so every profile that lists any must list the same.
pub(super) fn read(args: &[Args]) -> Result<Vec<TeamSettings>, Fault> {
    let mut all = Vec::new();
    for (args, name) in args.iter().flat_map(|args| [(args, NAME), (args, FORMER_NAME)]) {
        let Arguments { teams, .. } = args.read(name)?;
        let locate = |fault: Fault| args.locate(name, fault.under("teams"));
        check(&teams).map_err(locate)?;
        if all.is_empty() {
            all = teams;
        } else if !teams.is_empty() && teams != all {
            return Err(locate(Fault::new(
                "the teams hold for every profile; list them once, or the same each time",
            )));
        }
    }
    Ok(all)
}

fn check(teams: &[TeamSettings]) -> Result<(), Fault> {
    let (mut parents, mut owners) = (BTreeMap::new(), BTreeMap::new());
    for (at, team) in teams.iter().enumerate() {
        team.check().map_err(|fault| fault.under(at))?;
        if parents.insert(&team.name, team.parent.as_ref()).is_some() {
            return Err(Fault::new(format_args!("two teams are called {}", team.name))
                .under("name")
                .under(at));
        }
        for (index, namespace) in team.namespaces.iter().enumerate() {
            if let Some(other) = owners.insert(namespace, &team.name).filter(|&other| *other != team.name) {
                let cause = format!("the namespace {namespace} is in team {other} already");
                return Err(Fault::new(cause).under(index).under("namespaces").under(at));
            }
        }
    }
    for (at, team) in teams.iter().enumerate() {
        let checked = match team.parent.as_ref().filter(|parent| !parents.contains_key(parent)) {
            Some(unknown) => Err(Fault::unknown("team", unknown, parents.keys().map(|name| name.as_str()))),
            None => check_ancestry(&team.name, |name| parents.get(name).copied().flatten())
                .map(drop)
                .map_err(Fault::new),
        };
        checked.map_err(|fault| fault.under("parent").under(at))?;
    }
    Ok(())
}
