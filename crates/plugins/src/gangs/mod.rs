//! Coscheduling: tells the engine which pods form a gang and how many must fit, and keeps a gang in its domain.

mod dialects;
mod objects;
mod phases;
mod quota;
mod settings;
#[cfg(test)]
mod tests;

use std::{num::NonZeroUsize, sync::Arc};

use berth_engine::{
    Affects, Candidates, Cluster, ClusterEvents, CycleContext, ExtensionPoints, Filter, Gang, GangSettings,
    Grouping, Patch, Plugin, Reason, RequestKey, Topology, Watch,
};
use berth_model::{Key, Kind, OtherObject, Pod, Text};
pub use dialects::rename_gang;
use dialects::{
    MINIMUM_LABELS, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, Reference, VOLCANO_ROLE, first, stated_minimum,
};
pub(crate) use dialects::{VOLCANO_NAMES, volcano_group_of};
use jiff::Timestamp;
pub use objects::VOLCANO_GROUP;
use objects::{GroupSpec, KINDS, POD_GROUP};
use phases::Phases;
use quota::GangQuotas;
use rustc_hash::FxHashMap;
use settings::{DisruptionMode, Settings};

use crate::{
    config::{Args, Built, per_profile},
    index::replace,
    resource_quota::RESOURCE_QUOTA,
    words::{abridged, may_not_list},
};

#[derive(Default)]
struct Coscheduling {
    /// By profile.
    settings: Vec<Settings>,
    /// What each object says of its gangs, or why it cannot be read.
    groups: FxHashMap<(Kind, Key), Result<Vec<GroupSpec>, String>>,
    quotas: GangQuotas,
    phases: Phases,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(Coscheduling { settings: per_profile(args, Settings::read)?, ..Coscheduling::default() }))
}

impl Coscheduling {
    /// `None` if the object does not exist, or lacks that pod group.
    fn look_up(&self, pod: &Pod, reference: &Reference) -> Option<Result<&GroupSpec, &str>> {
        let part = reference.part.map_or("", |it| &it.pod_group);
        match self.groups.get(&(reference.kind, Key::new(pod.key.namespace.clone(), reference.object)))? {
            Ok(specs) => specs.iter().find(|spec| spec.part == part).map(Ok),
            Err(cause) => Some(Err(cause)),
        }
    }

    fn spec_of(&self, pod: &Pod) -> Option<&GroupSpec> {
        self.look_up(pod, &Reference::of(pod)?)?.ok()
    }

    /// The gang's minimum, from the pod itself or else from its group's object.
    fn minimum(&self, pod: &Pod, reference: &Reference) -> Result<usize, Reason> {
        let (spec, kind, name) = (self.look_up(pod, reference), reference.kind, abridged(reference.object));
        if let Some(Ok(GroupSpec { unsupported: Some(what), .. })) = spec {
            let reason =
                Reason::new(format!("{} {name} uses {what}, which Berth does not support", kind.name));
            return Err(reason
                .detail("Remove it, or leave the gang to another scheduler")
                .retry_on(ClusterEvents::OBJECT));
        }
        if let Some((place, key, value)) = stated_minimum(pod) {
            return value.parse().map(NonZeroUsize::get).map_err(|_| {
                Reason::new(format!("{place} {key} has the invalid value {:?}", abridged(value)))
                    .detail("Write a whole number, 1 or more")
            });
        }
        let reason = match (spec, reference.stated_in) {
            (Some(Ok(spec)), _) => return Ok(spec.minimum),
            (Some(Err(cause)), _) => Reason::new(format!("{} {name} could not be read", kind.name))
                .detail(format!("Berth stopped at {cause}")),
            (None, Some((place, key))) => Reason::new(format!("gang {name} has no minimum"))
                .detail(format!("Give the pod the {place} {}", key.replace("/name", "/min-available"))),
            (None, None) => Reason::new(format!("pod waits for its {} {name}", kind.name))
                .detail(self.cure_for_absent(reference)),
        };
        Err(reason.retry_on(ClusterEvents::OBJECT).wait())
    }

    fn cure_for_absent(&self, &Reference { kind, part, .. }: &Reference) -> String {
        let create = format!("Create it with apiVersion {}/{}", kind.group, kind.versions[0]);
        match part {
            _ if self.groups.contains_key(&(kind, Key::FORBIDDEN)) => may_not_list(kind),
            Some(part) => format!("{create}, and with the pod group {}", abridged(&part.pod_group)),
            None if kind == POD_GROUP => format!("{create}, or give the pod the label {}", MINIMUM_LABELS[0]),
            None => create,
        }
    }

    /// The labels of which the member must share a value with others: its own, and its group's.
    fn required_labels<'a>(&'a self, member: &'a Pod) -> impl Iterator<Item = &'a str> {
        let own = first(&member.annotations, &REQUIRED_TOPOLOGY).map(|(_, label)| label);
        own.into_iter().chain(self.spec_of(member).and_then(|spec| spec.topology.as_deref()))
    }

    /// The value of `label` on the node of another member that requires it.
    fn domain<'a>(
        &self,
        &CycleContext { cluster, pod, .. }: &CycleContext<'a>,
        label: &str,
    ) -> Option<&'a str> {
        let others = cluster
            .members(cluster.gang_of(&pod.key)?)
            .filter(|it| it.key != pod.key && it.deletion.is_none());
        let placed = others.filter_map(|it| cluster.placement(&it.key));
        let mut sharing = placed.filter(|it| self.required_labels(&it.pod).any(|other| other == label));
        sharing.find_map(|it| cluster.node(it.node)?.labels.get(label))
    }
}

impl Plugin for Coscheduling {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), grouping: Some(self), ..Default::default() }
    }

    fn reads_annotation(&self, key: &str) -> bool {
        dialects::reads_annotation(key)
    }

    fn request_keys(&self) -> Vec<RequestKey> {
        dialects::request_keys()
    }

    fn warn(&self, pod: &Pod, _: usize, warnings: &mut Vec<String>) {
        if let (Some((place, key, _)), None) = (stated_minimum(pod), Reference::of(pod)) {
            let name = key.replace("/min-available", "/name");
            warnings.push(format!("The {place} {key} has no effect without the {place} {name}."));
        }
    }

    fn watches(&self) -> Vec<Watch> {
        KINDS.into_iter().chain([RESOURCE_QUOTA]).map(|kind| Watch { kind, namespace: None }).collect()
    }

    fn object_changed(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind == RESOURCE_QUOTA {
            let affects = self.quotas.set(cluster, key, object);
            return Ok(if self.phases.has_waiting(&key.namespace) { Affects::Pods } else { affects });
        } else if !KINDS.contains(&kind) {
            return Ok(Affects::Nothing);
        }
        let has_new_phase =
            kind == VOLCANO_GROUP && *key != Key::FORBIDDEN && self.phases.set(cluster, key, object);
        let new = object.map(objects::read);
        // A PodGroup's controller rewrites its status whenever a member changes, which must retry no pod.
        match replace(&mut self.groups, &(kind, key.clone()), new.clone()) {
            true => new.transpose().map(|_| Affects::Pods),
            false => Ok(if has_new_phase { Affects::Pods } else { Affects::Nothing }),
        }
    }
}

impl Filter for Coscheduling {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Some(reference) = Reference::of(cycle.pod)
            && let Err(reason) = self.minimum(cycle.pod, &reference)
        {
            candidates.refuse_pod(reason);
        }
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        for label in Reference::of(cycle.pod).into_iter().flat_map(|_| self.required_labels(cycle.pod)) {
            let (value_on, shown) = (|node| cycle.cluster.node(node)?.labels.get(label), abridged(label));
            let Some(value) = self.domain(cycle, label) else {
                candidates.reject_if(
                    |node| value_on(node).is_none(),
                    |_| {
                        Reason::new("node(s) didn't have the gang's topology label")
                            .detail(format!("The pod needs a node with the label {shown}"))
                            .other_kind()
                    },
                );
                continue;
            };
            candidates.reject_if(
                |node| value_on(node) != Some(value),
                |_| {
                    Reason::new("node(s) were outside the gang's topology domain")
                        .detail(format!("The pod needs a node with {shown}={value}, beside its gang"))
                        .tied_by(format!("Its gang's domain {shown}={value}"))
                        .retry_on(ClusterEvents::POD_REMOVED)
                        .unpreemptable()
                },
            );
        }
    }
}

impl Grouping for Coscheduling {
    fn gang(&self, pod: &Pod) -> Option<Gang> {
        let reference = Reference::of(pod)?;
        Some(Gang { name: reference.gang_name(), minimum: self.minimum(pod, &reference).ok() })
    }

    fn settings(&self, profile: usize) -> GangSettings {
        self.settings[profile].waits()
    }

    fn topology(&self, member: &Pod) -> Topology {
        let preferred = first(&member.annotations, &PREFERRED_TOPOLOGY).map(|(_, label)| label.into());
        let topology =
            || Topology { required: self.required_labels(member).next().map(Text::from), preferred };
        Reference::of(member).map(|_| topology()).unwrap_or_default()
    }

    fn role<'a>(&self, member: &'a Pod) -> Option<&'a str> {
        member.annotations.get(VOLCANO_ROLE)
    }

    fn role_minimums(&self, member: &Pod) -> &[(Text, usize)] {
        self.spec_of(member).map_or(&[], |spec| &spec.roles)
    }

    fn is_evicted_whole(&self, member: &Pod, profile: usize) -> bool {
        self.settings[profile].disruption_mode == DisruptionMode::All
            || self.spec_of(member).is_some_and(|spec| spec.is_evicted_whole)
    }

    /// The missing members are taken to be like the newest one.
    fn obstacle(&self, cluster: &Cluster, waiting: &[Arc<Pod>], missing: usize) -> Option<String> {
        self.quotas.obstacle(cluster, waiting.iter().max_by_key(|member| member.created)?, missing)
    }

    fn status_patches(&self, cluster: &Cluster, now: Timestamp) -> Vec<Patch> {
        self.phases.patches(cluster, &self.quotas, now)
    }
}
