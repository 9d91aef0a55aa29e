//! The objects that describe gangs, each reduced to the same [`GroupSpec`].

use std::collections::BTreeMap;

use berth_model::{Kind, OtherObject, Text};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

pub(super) const POD_GROUP: Kind =
    Kind::grouped("scheduling.x-k8s.io", "PodGroup", "podgroups").at(&["v1alpha1"]);
pub const VOLCANO_GROUP: Kind =
    Kind::grouped("scheduling.volcano.sh", "PodGroup", "podgroups").at(&["v1beta1"]).optional();
pub(super) const UPSTREAM_GROUP: Kind = Kind::grouped("scheduling.k8s.io", "PodGroup", "podgroups")
    .at(&["v1beta1", "v1alpha3", "v1alpha2"])
    .optional();
/// Its later versions hold only templates for PodGroups.
pub(super) const WORKLOAD: Kind =
    Kind::grouped("scheduling.k8s.io", "Workload", "workloads").at(&["v1alpha1"]).optional();
pub(super) const KINDS: [Kind; 4] = [POD_GROUP, VOLCANO_GROUP, UPSTREAM_GROUP, WORKLOAD];

#[derive(Clone, Default, PartialEq)]
pub(super) struct GroupSpec {
    /// Its name within a Workload. Otherwise empty.
    pub(super) part: Text,
    pub(super) minimum: usize,
    pub(super) roles: Vec<(Text, usize)>,
    /// A node label of which all members share one value.
    pub(super) topology: Option<Text>,
    pub(super) is_evicted_whole: bool,
    /// A field whose rule Berth cannot keep.
    pub(super) unsupported: Option<&'static str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    spec: Spec,
}

/// The fields of all the kinds. No two use one name in different ways.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    min_member: usize,
    min_task_member: BTreeMap<Text, usize>,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Vec<IgnoredAny>,
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
    /// A word in `v1alpha2`, and later an object with one key.
    disruption_mode: Value,
    parent_composite_pod_group_name: Option<Text>,
    pod_groups: Vec<WorkloadGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NetworkTopology {
    mode: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: GangPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GangPolicy {
    min_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<TopologyConstraint>,
}

#[derive(Deserialize)]
struct TopologyConstraint {
    key: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadGroup {
    name: Text,
    policy: Policy,
}

/// A group with the policy `basic` is a gang whose minimum is one.
pub(super) fn read(object: &OtherObject) -> Result<Vec<GroupSpec>, String> {
    let Object { spec } = object.decode().map_err(|fault| fault.to_string())?;
    if !spec.pod_groups.is_empty() {
        let part = |it: WorkloadGroup| GroupSpec {
            part: it.name,
            minimum: it.policy.gang.min_count.max(1),
            ..GroupSpec::default()
        };
        return Ok(spec.pod_groups.into_iter().map(part).collect());
    }
    let minimum = spec.min_member.max(spec.scheduling_policy.gang.min_count).max(1);
    // As in Volcano, the roles' minimums hold only if the gang's own leaves room for them all.
    let has_roles =
        spec.min_task_member.values().fold(0, |sum: usize, &it| sum.saturating_add(it)) <= minimum;
    let topologies = spec.scheduling_constraints.topology;
    let unsupported = [
        (!spec.sub_group_policy.is_empty(), "subGroupPolicy"),
        (spec.network_topology.is_some_and(|it| it.mode != "soft"), "a hard networkTopology"),
        (spec.parent_composite_pod_group_name.is_some(), "parentCompositePodGroupName"),
        (topologies.len() > 1, "several topology constraints"),
    ];
    Ok(vec![GroupSpec {
        part: Text::default(),
        minimum,
        roles: spec.min_task_member.into_iter().filter(|&(_, least)| has_roles && least > 0).collect(),
        topology: topologies.into_iter().next().map(|it| it.key),
        is_evicted_whole: spec.disruption_mode == "PodGroup" || spec.disruption_mode["all"].is_object(),
        unsupported: unsupported.into_iter().find_map(|(applies, what)| applies.then_some(what)),
    }])
}
