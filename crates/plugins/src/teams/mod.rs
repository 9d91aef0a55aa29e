//! Teams: reads who shares the cluster from the arguments, from ElasticQuotas and from Volcano's Queues.
//!
//! The engine counts each team's use, and keeps the rules of guarantees, maxes and turns.

mod definition;
mod objects;
mod settings;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::OnceCell;

use berth_engine::{
    Affects, Candidates, Cluster, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeSet, Place,
    Plugin, Reason, RequestKey, Team, Watch,
};
use berth_model::{Key, Kind, OtherObject, Pod, Text};
use definition::State;
use objects::{ELASTIC_QUOTA, QUEUE};
pub(crate) use settings::{FORMER_NAME, NAME};
use tree::{Sources, Tree};

use crate::{
    config::{Args, Built},
    gangs::{VOLCANO_GROUP, VOLCANO_NAMES, volcano_group_of},
    index::replace,
    topology::affinity::NAMESPACE,
    words::{abridged, may_not_list},
};

const QUEUE_ANNOTATION: &str = "scheduling.volcano.sh/queue-name";

#[derive(Default)]
struct Teams {
    sources: Sources,
    /// Built from `sources` when it is next needed, so that a list of many objects builds it once.
    tree: OnceCell<Tree>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let sources = Sources { settings: settings::read(args)?, ..Sources::default() };
    Ok(Box::new(Teams { sources, ..Teams::default() }))
}

impl Teams {
    fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| Tree::of(&self.sources))
    }

    /// The queue that the pod's PodGroup names, or else the pod.
    fn queue_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        let group = volcano_group_of(pod).map(|name| Key::new(pod.key.namespace.clone(), name));
        let of_group = group.and_then(|group| self.sources.group_queues.get(&group)).map(Text::as_str);
        of_group.or_else(|| pod.annotations.get(QUEUE_ANNOTATION).map(str::trim).filter(|it| !it.is_empty()))
    }

    /// The pod's team, and whether the object that makes it a member admits pods.
    fn membership(&self, pod: &Pod) -> Option<&(usize, State)> {
        let tree = self.tree();
        tree.namespaces.get(&pod.key.namespace).or_else(|| tree.queues.get(self.queue_of(pod)?))
    }

    fn check_admitted(&self, pod: &Pod) -> Result<(), Reason> {
        match (self.membership(pod), self.queue_of(pod)) {
            (Some((_, State::Open)), _) | (None, None) => Ok(()),
            (Some((_, State::Closed(queue))), _) => Err(Reason::new(format!("Queue {queue} is closed"))
                .detail("Open it, or submit the pod to another queue")),
            (Some((_, State::Unreadable(what, cause))), _) => {
                Err(Reason::new(format!("{what} could not be read"))
                    .detail(format!("Berth stopped at {cause}")))
            }
            // Volcano's own scheduler creates these two, so they may be missing where Berth runs in its stead.
            (None, Some("default" | objects::ROOT_QUEUE)) => Ok(()),
            (None, Some(queue)) => {
                let nearest = berth_model::nearest(queue, self.tree().queues.keys().map(Text::as_str));
                let cure = match nearest {
                    _ if self.sources.objects.contains_key(&(QUEUE, Key::FORBIDDEN)) => may_not_list(QUEUE),
                    Some(nearest) => format!("Create it, or name the queue {nearest}"),
                    None => "Create it, or name another queue".into(),
                };
                Err(Reason::new(format!("Queue {} does not exist", abridged(queue))).detail(cure))
            }
        }
    }
}

impl Plugin for Teams {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), teams: Some(self), ..Default::default() }
    }

    fn reads_annotation(&self, key: &str) -> bool {
        key == QUEUE_ANNOTATION || VOLCANO_NAMES.contains(&key)
    }

    fn request_keys(&self) -> Vec<RequestKey> {
        vec![Place::Annotation.key(QUEUE_ANNOTATION)]
    }

    fn warn(&self, pod: &Pod, _: usize, warnings: &mut Vec<String>) {
        let tree = self.tree();
        if let Some((own, _)) = tree.namespaces.get(&pod.key.namespace)
            && let Some(queue) = self.queue_of(pod).filter(|&queue| queue != "default")
            && tree.queues.get(queue).is_none_or(|(named, _)| named != own)
        {
            let (queue, team) = (abridged(queue), &tree.teams[*own].name);
            warnings.push(format!("The queue {queue} has no effect, since the namespace is in team {team}."));
        }
    }

    fn watches(&self) -> Vec<Watch> {
        let selects = self.sources.settings.iter().any(|team| team.namespace_selector.is_some());
        let kinds = [ELASTIC_QUOTA, QUEUE, VOLCANO_GROUP].into_iter().chain(selects.then_some(NAMESPACE));
        kinds.map(|kind| Watch { kind, namespace: None }).collect()
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let Sources { settings, selected, objects, group_queues } = &mut self.sources;
        let has_changed = match kind {
            VOLCANO_GROUP => {
                let has_changed = replace(group_queues, key, object.and_then(objects::queue_of_group));
                return Ok(if has_changed { Affects::Pods } else { Affects::Nothing });
            }
            NAMESPACE => {
                let labels = object.and_then(OtherObject::metadata).map(|it| it.labels);
                let selects = |&at: &usize| {
                    settings[at]
                        .namespace_selector
                        .as_ref()
                        .zip(labels.as_ref())
                        .is_some_and(|(it, on)| it.matches(on))
                };
                let teams: Vec<_> = (0..settings.len()).filter(selects).collect();
                replace(selected, &key.name, Some(teams).filter(|teams| !teams.is_empty()))
            }
            // Their controllers rewrite the status whenever a pod changes, which must recount nothing.
            ELASTIC_QUOTA | QUEUE => match object.map(objects::read) {
                Some(new) => objects.insert((kind, key.clone()), new.clone()) != Some(new),
                None => objects.remove(&(kind, key.clone())).is_some(),
            },
            _ => false,
        };
        if has_changed {
            self.tree.take();
        }
        Ok(if has_changed { Affects::PodsAndNodes } else { Affects::Nothing })
    }

    fn nodes_affected_by(&self, cluster: &Cluster, kind: Kind, key: &Key, nodes: &mut NodeSet) {
        if kind == VOLCANO_GROUP {
            cluster
                .members(key)
                .filter_map(|pod| cluster.placement(&pod.key))
                .for_each(|it| nodes.insert(it.node));
        }
    }
}

impl Filter for Teams {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Err(reason) = self.check_admitted(cycle.pod) {
            candidates.refuse_pod(reason.retry_on(ClusterEvents::OBJECT).wait());
        }
    }
}

impl berth_engine::Teams for Teams {
    fn teams(&self) -> &[Team] {
        &self.tree().teams
    }

    fn team_of(&self, pod: &Pod) -> Option<usize> {
        self.membership(pod).map(|&(team, _)| team)
    }

    fn problems(&self) -> &[String] {
        &self.tree().problems
    }
}
