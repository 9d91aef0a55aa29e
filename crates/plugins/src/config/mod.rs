//! From the `profiles` of a `KubeSchedulerConfiguration` to plugins and the order they run in.

mod args;
mod entry;
mod profile;

use std::cell::RefCell;

pub use args::ReadFile;
pub(crate) use args::{Args, Built, per_profile};
use berth_engine::{NamedPlugin, Planner, Profile};
use berth_model::tree::Fault;
pub(crate) use entry::Entry;
pub use profile::ProfileConfig;

use crate::{Admission, registry::PLUGINS};

pub struct Assembly {
    pub planner: Planner,
    /// Settings that mean nothing here.
    pub warnings: Vec<Fault>,
}

/// The webhook's rules for the same profiles.
pub fn admission(configs: &[ProfileConfig], read_file: ReadFile) -> Result<Admission, Fault> {
    let default = [ProfileConfig::default()];
    let configs = if configs.is_empty() { &default } else { configs };
    // They are the scheduler's to give.
    let warnings = RefCell::default();
    let choices =
        configs.iter().map(|config| config.choose(&mut Vec::new())).collect::<Result<Vec<_>, _>>()?;
    let args = configs.iter().zip(&choices).map(|(config, choice)| Args {
        config,
        choice,
        warnings: &warnings,
        read_file,
    });
    Admission::build(configs.iter().map(ProfileConfig::name), &args.collect::<Vec<_>>())
}

/// Builds each plugin that some profile uses. With no profile, there is one with every default.
pub fn assemble(configs: &[ProfileConfig], read_file: ReadFile) -> Result<Assembly, Fault> {
    let default = [ProfileConfig::default()];
    let configs = if configs.is_empty() { &default } else { configs };
    let mut warnings = Vec::new();
    let choices = configs.iter().map(|config| config.choose(&mut warnings)).collect::<Result<Vec<_>, _>>()?;

    let new_profile =
        |config: &ProfileConfig| Profile { name: config.name(), enabled: Vec::new(), scorers: Vec::new() };
    let mut profiles: Vec<_> = configs.iter().map(new_profile).collect();
    let (mut plugins, warnings) = (Vec::new(), RefCell::new(warnings));
    let args = configs.iter().zip(&choices).map(|(config, choice)| Args {
        config,
        choice,
        warnings: &warnings,
        read_file,
    });
    let args: Vec<_> = args.collect();
    for entry in PLUGINS {
        // Built even if unused, so that its arguments are checked.
        let plugin = (entry.build)(&args)?;
        let mut used = false;
        for (profile, choice) in profiles.iter_mut().zip(&choices) {
            let (filters, weight) = (choice.filters(entry), choice.weight(entry));
            profile.enabled.extend(filters.then_some(plugins.len()));
            profile.scorers.extend(weight.map(|weight| (plugins.len(), weight.into())));
            used |= filters || weight.is_some();
        }
        plugins.extend(used.then_some(NamedPlugin { name: entry.name(), plugin }));
    }
    Ok(Assembly { planner: Planner::new(plugins, profiles), warnings: warnings.take() })
}
