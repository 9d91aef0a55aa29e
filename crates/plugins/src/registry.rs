//! Every plugin, in the order that filters run. A node reports only the first that it fails.

use crate::{
    advice::{advisor, extenders},
    config::Entry,
    devices, dra, gangs, load,
    nodes::{affinity, features, images, name, ports, taints, unschedulable},
    preemption,
    resources::{balance, fit},
    safeguards, topology, volumes,
};

pub(crate) const PLUGINS: &[Entry] = &[
    Entry::new(&["Safeguards"], safeguards::build).filters().always_on(),
    Entry::new(&["NodeUnschedulable"], unschedulable::build).filters(),
    Entry::new(&["NodeName"], name::build).filters(),
    Entry::new(&["TaintToleration"], taints::build).filters().scores(3),
    Entry::new(&["NodeAffinity"], affinity::build).filters().scores(2),
    Entry::new(&["NodePorts"], ports::build).filters(),
    Entry::new(&["NodeResourcesFit"], fit::build).filters().scores(1).formerly(fit::FORMER_NAMES),
    Entry::new(&["VolumeBinding", "VolumeRestrictions", "NodeVolumeLimits", "VolumeZone"], volumes::build)
        .filters(),
    Entry::new(&["PodTopologySpread"], topology::spread::build).filters().scores(2),
    Entry::new(&["InterPodAffinity"], topology::affinity::build).filters().scores(2),
    Entry::new(&["DynamicResources"], dra::build).filters(),
    Entry::new(&["NodeDeclaredFeatures"], features::build).filters(),
    Entry::new(&["LoadAware"], load::aware::build).filters().scores(3).formerly(&["Dynamic"]),
    Entry::new(&["LoadBalance"], load::balance::build).scores(3).opt_in(),
    Entry::new(&["Coscheduling"], gangs::build).filters(),
    // Last of the filters, so that a pod is said to wait for a lock or a quota only where it fits otherwise.
    Entry::new(devices::NAMES, devices::build).filters().scores(1),
    Entry::new(&["Extenders"], extenders::build).filters().always_on(),
    Entry::new(&["Advisor"], advisor::build).filters().formerly(&[advisor::DRS_NAME]).opt_in(),
    Entry::new(&["DefaultPreemption"], preemption::build).post_filters(),
    Entry::new(&["NodeResourcesBalancedAllocation"], balance::build).scores(1),
    Entry::new(&["ImageLocality"], images::build).scores(1),
];

/// Upstream plugins whose job the engine always does.
pub(crate) const BUILT_IN: &[&str] = &["PrioritySort", "SchedulingGates", "DefaultBinder"];

/// Upstream plugins that Berth does not have: most are retired, and `Safeguards` refuses upstream's gangs.
pub(crate) const ABSENT: &[&str] = &[
    "AzureDiskLimits",
    "CinderLimits",
    "EBSLimits",
    "GCEPDLimits",
    "GangScheduling",
    "NodeLabel",
    "NodePreferAvoidPods",
    "SelectorSpread",
    "ServiceAffinity",
];
