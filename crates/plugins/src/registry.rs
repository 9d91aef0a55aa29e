//! The list of plugins, the checks that span plugins, and the assembly of a planner from a configuration.

use std::cell::RefCell;

use berth_engine::{NamedPlugin, Planner, Profile};
use berth_model::tree::Fault;

use crate::{
    advice::{advisor, extenders},
    config::{self, Absent, Args, Built, Entry, ProfileConfig, ReadFile, Registry},
    devices::{self, Admission},
    dra, gangs, load,
    nodes::{affinity, features, images, name, ports, taints, unschedulable},
    preemption,
    resources::{balance, fit},
    safeguards, teams, topology, volumes,
};

const REGISTRY: Registry = Registry { plugins: PLUGINS, built_in: BUILT_IN, absent: ABSENT };

/// In the order that filters run. A node reports only the first that it fails.
const PLUGINS: &[Entry] = &[
    Entry::without_args::<safeguards::Safeguards>(&["Safeguards"]).filters().always_on(),
    Entry::without_args::<unschedulable::NodeUnschedulable>(&["NodeUnschedulable"]).filters(),
    Entry::without_args::<name::NodeName>(&["NodeName"]).filters(),
    Entry::without_args::<taints::TaintToleration>(&["TaintToleration"]).filters().scores(3),
    Entry::new(&["NodeAffinity"], affinity::build).filters().scores(2),
    Entry::without_args::<ports::NodePorts>(&["NodePorts"]).filters(),
    Entry::new(&["NodeResourcesFit"], fit::build).filters().scores(1).formerly(fit::FORMER_NAMES),
    Entry::new(&["VolumeBinding", "VolumeRestrictions", "NodeVolumeLimits", "VolumeZone"], volumes::build)
        .filters()
        .scores_upstream(),
    Entry::new(&["PodTopologySpread"], topology::spread::build).filters().scores(2),
    Entry::new(&["InterPodAffinity"], topology::affinity::build).filters().scores(2),
    Entry::new(&["DynamicResources"], dra::build).filters().scores(2),
    Entry::without_args::<features::NodeDeclaredFeatures>(&["NodeDeclaredFeatures"]).filters(),
    Entry::new(&["LoadAware"], load::aware::build).filters().scores(3).formerly(&["Dynamic"]),
    Entry::new(&["LoadBalance"], load::balance::build).scores(3).opt_in(),
    Entry::new(&["Coscheduling"], gangs::build).filters(),
    Entry::new(&[teams::NAME], teams::build)
        .filters()
        .post_filters()
        .scores_upstream()
        .formerly(&[teams::FORMER_NAME])
        .opt_in()
        .in_every_profile(),
    // Last of the filters, so that a pod is said to wait for a lock or a quota only where it fits otherwise.
    Entry::new(devices::NAMES, build_devices).filters().scores(1),
    Entry::new(&["Extenders"], extenders::build).filters().always_on(),
    Entry::new(&["Advisor"], advisor::build).filters().formerly(&[advisor::DRS_NAME]).opt_in(),
    // scheduler-plugins' configurations put CapacityScheduling in its place.
    Entry::new(&["DefaultPreemption"], preemption::build)
        .post_filters()
        .implied_by(&[teams::NAME, teams::FORMER_NAME]),
    Entry::new(&["Defragment"], preemption::defragment::build).post_filters().opt_in().explains_when_off(),
    Entry::new(&["NodeResourcesBalancedAllocation"], balance::build).scores(1),
    Entry::without_args::<images::ImageLocality>(&["ImageLocality"]).scores(1),
];

const BUILT_IN: &[&str] = &["PrioritySort", "SchedulingGates", "DefaultBinder"];

const ABSENT: &[Absent] = &[
    // kube-scheduler has retired these. Released configurations may name them, so they stay warnings.
    Absent::new("AzureDiskLimits"),
    Absent::new("CinderLimits"),
    Absent::new("EBSLimits"),
    Absent::new("GCEPDLimits"),
    Absent::new("NodeLabel"),
    Absent::new("NodePreferAvoidPods"),
    Absent::new("SelectorSpread"),
    Absent::new("ServiceAffinity"),
    // `Coscheduling` serves Kubernetes' own pod groups in the place of these three.
    Absent::new("GangScheduling"),
    Absent::new("PodGroupPodsCount"),
    Absent::new("TopologyPlacementGenerator"),
    // It preempts for a pod's resize.
    Absent::new("DeferredPodScheduling"),
    // The rest are from scheduler-plugins.
    Absent::new("CrossNodePreemption"),
    Absent::new("LoadVariationRiskBalancing"),
    Absent::new("LowRiskOverCommitment"),
    Absent::new("NetworkOverhead").enforces("limits on network cost", "filter"),
    Absent::new("NodeMetadata"),
    Absent::new("NodeResourceTopologyMatch").enforces("NUMA alignment", "filter"),
    Absent::new("NodeResourcesAllocatable"),
    Absent::new("Peaks"),
    Absent::new("PodState"),
    Absent::new("PreemptionToleration").enforces("exemptions from preemption", "postFilter"),
    Absent::new("QOSSort"),
    Absent::new("SySched"),
    Absent::new("TargetLoadPacking"),
    Absent::new("TopologicalSort"),
];

/// Builds the devices plugin, and checks that no extender manages one of its resources.
fn build_devices(args: &[Args]) -> Built {
    let devices = devices::build(args)?;
    extenders::refuse_managers_of(args, |resource| devices.serves(resource))?;
    Ok(Box::new(devices))
}

pub struct Assembly {
    pub planner: Planner,
    /// Settings that are accepted but ignored or risky.
    pub warnings: Vec<Fault>,
}

/// Builds a planner with each plugin that some profile uses. With no profile, there is one with every default.
pub fn assemble(configs: &[ProfileConfig], read_file: ReadFile) -> Result<Assembly, Fault> {
    assemble_from(&REGISTRY, configs, read_file)
}

pub(crate) fn assemble_from(
    registry: &Registry,
    configs: &[ProfileConfig],
    read_file: ReadFile,
) -> Result<Assembly, Fault> {
    let warnings = RefCell::default();
    let args = config::resolve(registry, configs, read_file, &warnings)?;
    let new_profile =
        |args: &Args| Profile { name: args.scheduler_name.clone(), enabled: Vec::new(), scorers: Vec::new() };
    let mut profiles: Vec<_> = args.iter().map(new_profile).collect();
    let mut plugins = Vec::new();
    for entry in registry.plugins {
        // Built even if unused, so that its arguments are checked.
        let plugin = entry.build(&args)?;
        let mut is_used = entry.explains_when_off;
        let is_shared = entry.in_every_profile && args.iter().any(|args| entry.is_enabled_in(args));
        for (profile, args) in profiles.iter_mut().zip(&args) {
            if is_shared || entry.is_enabled_in(args) {
                profile.enabled.push(plugins.len());
                is_used = true;
            }
            if let Some(weight) = entry.weight_in(args) {
                profile.scorers.push((plugins.len(), weight.into()));
                is_used = true;
            }
        }
        if is_used {
            plugins.push(NamedPlugin { name: entry.name(), plugin });
        }
    }
    Ok(Assembly { planner: Planner::new(plugins, profiles), warnings: warnings.take() })
}

/// Builds the webhook's rules from the same profiles. Warnings are dropped, since the scheduler logs them.
pub fn admission(configs: &[ProfileConfig], read_file: ReadFile) -> Result<Admission, Fault> {
    let warnings = RefCell::default();
    let args = config::resolve(&REGISTRY, configs, read_file, &warnings)?;
    Admission::build(args.iter().map(|args| args.scheduler_name.clone()), &args)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_declares_the_extension_points_that_its_plugin_implements() {
        let warnings = RefCell::default();
        let args = config::resolve(&REGISTRY, &[], &|_| Ok(None), &warnings).unwrap();
        for entry in PLUGINS {
            let plugin = entry.build(&args).unwrap();
            let points = plugin.extension_points();
            // A profile turns extenders on and off at the `filter` point.
            let filters = points.filter.is_some() || points.extender.is_some();
            assert_eq!(
                (entry.filters, entry.weight.is_some(), entry.post_filters),
                (
                    filters,
                    points.score.is_some(),
                    points.disruption.is_some() || points.defragmentation.is_some() || points.teams.is_some()
                ),
                "(filter, score, postFilter) of {}",
                entry.name()
            );
        }
    }
}
