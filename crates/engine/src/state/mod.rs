//! The cluster and the plugins' indexes of it. Every change goes through here, so they cannot disagree.

mod cluster;
mod futility;
mod interner;
mod records;
mod rosters;
mod trial;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_model::{Key, Kind, Node, Object, OtherObject, Owner, Phase, Pod, PodSpec, Text};
pub(crate) use cluster::scramble;
pub use cluster::{Cluster, Placement};
use futility::Futility;
pub use futility::Hindrance;
use interner::Interner;
use jiff::Timestamp;
pub(crate) use trial::Trial;

use crate::{Affects, Changes, NamedPlugin, NodeSet, Watch};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) cluster: Cluster,
    pub(crate) plugins: Vec<NamedPlugin>,
    /// Nodes for which a plugin's index has changed, if only for a moment. The cycle's cache drains it.
    pub(crate) reindexed: NodeSet,
    pub(crate) news: News,
    pub(crate) warnings: Vec<String>,
    pub(crate) nominations: BTreeMap<Key, Nomination>,
    pub(crate) futility: Futility,
    others: BTreeSet<(Kind, Key)>,
    specs: Interner<PodSpec>,
    owners: Interner<Owner>,
    labels: Interner<[(Text, Text)]>,
}

/// Room that is being cleared for a pod. It is counted only in trials, against pods that do not outrank it.
pub(crate) struct Nomination {
    /// With the annotations that it would get there, if it is ours.
    pub(crate) pod: Arc<Pod>,
    pub(crate) node: Text,
    /// Whether it only waits for pods to end. Then it does not count against a pod that has waited longer.
    pub(crate) is_hold: bool,
}

/// Starts the sentence that tells a pod of its hold, by which a hold is known again after a restart.
pub(crate) const HOLD_NOTICE: &str = "Room is held for it";

/// What has changed since the engine last looked.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) changes: Changes,
    pub(crate) nodes: NodeSet,
    /// Gangs in which a member came, went, or won or lost its room.
    pub(crate) gangs: BTreeSet<Key>,
}

impl State {
    pub(crate) fn new(plugins: Vec<NamedPlugin>, scheduler_names: Vec<Text>) -> Self {
        let mut state = Self { plugins, ..Self::default() };
        state.cluster.scheduler_names = scheduler_names;
        state
    }

    pub(crate) fn take_news(&mut self) -> News {
        self.futility.note(self.news.changes);
        std::mem::take(&mut self.news)
    }

    pub(crate) fn apply(&mut self, object: Object, now: Timestamp) {
        match object {
            Object::Pod(pod) => self.apply_pod(*pod, now),
            Object::Node(mut node) => {
                node.annotations.retain(|key| self.reads(key));
                let old = self.cluster.node_id(&node.name).and_then(|id| self.cluster.node(id));
                if let Some(old) = old.filter(|old| old.annotations != node.annotations) {
                    self.plugins.iter_mut().for_each(|named| named.plugin.node_annotated(old, &node, now));
                }
                self.set_node(&node.name.clone(), Some(node));
            }
            Object::Other(other) => {
                self.others.insert((other.kind, other.key.clone()));
                self.set_other(other.kind, &other.key, Some(&other));
            }
        }
    }

    pub(crate) fn delete(&mut self, kind: Kind, key: &Key) {
        match kind {
            Kind::POD => {
                self.place(key, None);
                self.nominate(key, None);
                self.leave_gang(key);
                self.cluster.forget_pod(key);
            }
            Kind::NODE => self.set_node(&key.name, None),
            _ if self.others.remove(&(kind, key.clone())) => self.set_other(kind, key, None),
            _ => {}
        }
    }

    pub(crate) fn keys(&self, Watch { kind, namespace }: &Watch) -> Vec<Key> {
        let cluster = &self.cluster;
        let covers = |key: &Key| namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace);
        match *kind {
            Kind::POD => cluster.pods().map(|pod| pod.key.clone()).collect(),
            Kind::NODE => {
                cluster.nodes().iter().map(|id| Key::cluster_wide(cluster.node_name(id).clone())).collect()
            }
            _ => self
                .others
                .iter()
                .filter(|(other, key)| other == kind && covers(key))
                .map(|(_, key)| key.clone())
                .collect(),
        }
    }

    /// Drops what no plugin reads, and shares with other pods what is equal.
    pub(crate) fn reduce(&mut self, pod: &mut Pod) {
        pod.annotations.retain(|key| self.reads(key));
        self.specs.share(&mut pod.spec);
        pod.owner.iter_mut().for_each(|owner| self.owners.share(owner));
        self.labels.share(&mut pod.labels.0);
    }

    /// Sets where a pod counts.
    pub(crate) fn place(&mut self, key: &Key, new: Option<Placement>) {
        let old = self.lift(key);
        self.news.changes |= match (&old, &new) {
            (None, None) => return,
            (None, Some(_)) => Changes::POD_ADDED,
            (Some(_), None) => Changes::POD_REMOVED,
            (Some(old), Some(new)) if old.node == new.node && takes_same_room(&old.pod, &new.pod) => {
                Changes::POD_STATUS
            }
            (Some(_), Some(_)) => Changes::POD_ADDED | Changes::POD_REMOVED,
        };
        if old.is_some() != new.is_some() {
            self.news.gangs.extend(self.cluster.gang_of(key).cloned());
        }
        if let Some(new) = new {
            self.news.nodes.insert(new.node);
            self.put(new);
        }
        if let Some(old) = old {
            self.news.nodes.insert(old.node);
            self.cluster.release_id_if_unused(old.node);
        }
    }

    pub(crate) fn nominate(&mut self, key: &Key, new: Option<Nomination>) {
        let room = |it: &Nomination| (it.node.clone(), it.is_hold.then(|| it.pod.annotations.clone()));
        let new_room = new.as_ref().map(room);
        let old = match new {
            Some(new) => self.nominations.insert(key.clone(), new),
            None => self.nominations.remove(key),
        };
        if old.is_some_and(|old| Some(room(&old)) != new_room) {
            self.news.changes |= Changes::POD_REMOVED;
        }
    }

    pub(crate) fn held_on(&self, pod: &Key) -> Option<&Text> {
        self.nominations.get(pod).filter(|nomination| nomination.is_hold).map(|hold| &hold.node)
    }

    pub(crate) fn gang_named_by(&self, pod: &Pod) -> Option<Key> {
        let gang = self.plugins.iter().find_map(|named| named.plugin.gang(pod))?;
        Some(Key::new(pod.key.namespace.clone(), gang.name))
    }

    fn enlist(&mut self, old: Option<&Pod>, pod: &Pod) {
        fn standing(pod: &Pod) -> impl PartialEq {
            (&pod.labels, pod.needs_node(), pod.is_finished(), pod.deletion.is_some())
        }
        if old.is_some_and(|old| standing(old) == standing(pod)) {
            return;
        }
        let gang = self.gang_named_by(pod);
        if self.cluster.gang_of(&pod.key) != gang.as_ref() {
            self.leave_gang(&pod.key);
            if let Some(gang) = gang.clone() {
                let seniority = self.cluster.seniority(&pod.key);
                self.cluster.rosters.join(&pod.key, gang, seniority);
            }
        }
        // A booking that turns into a bound pod is no news: the gang had started with its Binding.
        let is_confirmed =
            pod.node.is_some() && self.cluster.placement(&pod.key).is_some_and(|it| it.sent().is_some());
        self.news.gangs.extend(gang.filter(|_| !is_confirmed));
    }

    /// A gang that has gone is news to nobody. A standby never looks at the news, and must not pile it up.
    fn leave_gang(&mut self, pod: &Key) {
        match self.cluster.rosters.leave(pod) {
            Some(gang) if self.cluster.rosters.get(&gang).is_none() => _ = self.news.gangs.remove(&gang),
            gang => self.news.gangs.extend(gang),
        }
    }

    fn lift(&mut self, key: &Key) -> Option<Placement> {
        let placement = self.cluster.lift(key)?;
        self.reindexed.insert(placement.node);
        for NamedPlugin { plugin, .. } in &mut self.plugins {
            plugin.remove_pod(&placement.pod, placement.node);
        }
        Some(placement)
    }

    fn put(&mut self, placement: Placement) {
        self.reindexed.insert(placement.node);
        for NamedPlugin { plugin, .. } in &mut self.plugins {
            plugin.add_pod(&placement.pod, placement.node);
        }
        self.cluster.put(placement);
    }

    fn reads(&self, annotation: &str) -> bool {
        self.plugins.iter().any(|named| named.plugin.reads_annotation(annotation))
    }

    fn apply_pod(&mut self, mut pod: Pod, now: Timestamp) {
        self.reduce(&mut pod);
        let pod = Arc::new(pod);
        let old = self.cluster.pod(&pod.key).filter(|old| old.uid == pod.uid).cloned();
        self.warn_if_unreadable(
            Kind::POD,
            &pod.key,
            old.as_ref().and_then(|old| old.unreadable.as_ref()),
            &pod.unreadable,
        );
        self.cluster.record_pod(pod.clone());
        self.enlist(old.as_deref(), &pod);
        if old.is_none() {
            self.plugins.iter_mut().for_each(|named| named.plugin.pod_appeared(&pod));
        }
        // Our own pods' nominations are read back only at first sight. After that, the engine knows better.
        if old.is_none() || !pod.needs_node() || !self.cluster.serves(&pod) {
            let node = pod.nominated.clone().filter(|_| pod.needs_node());
            let is_hold = pod.scheduled.as_ref().is_some_and(|told| told.message.contains(HOLD_NOTICE));
            self.nominate(&pod.key, node.map(|node| Nomination { pod: pod.clone(), node, is_hold }));
        }

        let Some(node) = pod.node.as_ref().map(|name| self.cluster.claim_id(name)) else {
            // A booking stands for as long as the same pod still wants a node.
            if !(pod.needs_node() && old.is_some_and(|old| old.node.is_none())) {
                self.place(&pod.key, None);
            }
            return;
        };
        if old.as_ref().is_some_and(|old| old.phase == Phase::Pending) && pod.phase != Phase::Pending {
            self.plugins.iter_mut().for_each(|named| named.plugin.pod_left_pending(&pod, node, now));
        }
        let placement = (!pod.is_finished()).then(|| Placement::new(pod.clone(), node));
        if old.is_some_and(|old| Pod { version: pod.version.clone(), ..Pod::clone(&old) } == *pod) {
            // Most updates change nothing that we keep.
            self.cluster.lift(&pod.key);
            placement.into_iter().for_each(|placement| self.cluster.put(placement));
        } else {
            self.place(&pod.key, placement);
        }
        self.cluster.release_id_if_unused(node);
    }

    fn set_node(&mut self, name: &Text, new: Option<Box<Node>>) {
        let id = self.cluster.claim_id(name);
        if let Some(new) = &new {
            let before = self.cluster.node(id).and_then(|old| old.unreadable.clone());
            self.warn_if_unreadable(Kind::NODE, name, before.as_ref(), &new.unreadable);
        }
        let old = self.cluster.replace_node(id, new);
        let (old, new) = (old.as_deref(), self.cluster.node(id));
        let changes = node_changes(old, new);
        if !changes.is_empty() || old.map(|node| &node.images) != new.map(|node| &node.images) {
            self.plugins.iter_mut().for_each(|named| named.plugin.node_changed(id, old, new));
            self.reindexed.insert(id);
            self.news.nodes.insert(id);
            self.news.changes |= changes;
        }
        self.cluster.release_id_if_unused(id);
    }

    fn set_other(&mut self, kind: Kind, key: &Key, object: Option<&OtherObject>) {
        for NamedPlugin { plugin, .. } in &mut self.plugins {
            let affects = plugin.object_changed(&self.cluster, kind, key, object).unwrap_or_else(|cause| {
                self.warnings.push(format!("{} {key}: {cause}", kind.name));
                Affects::PodsAndNodes
            });
            if affects != Affects::Nothing {
                self.news.changes |= Changes::OBJECT;
            }
            if affects == Affects::PodsAndNodes {
                self.news.changes |= Changes::NODE;
                self.news.nodes.add_all(self.cluster.nodes());
            }
        }
    }

    fn warn_if_unreadable(
        &mut self,
        kind: Kind,
        name: &dyn std::fmt::Display,
        old: Option<&Text>,
        new: &Option<Text>,
    ) {
        if let Some(cause) = new.as_ref().filter(|&cause| Some(cause) != old) {
            self.warnings.push(format!("{} {name} cannot be read: {cause}", kind.name));
        }
    }
}

fn takes_same_room(old: &Pod, new: &Pod) -> bool {
    (&old.spec, &old.labels, &old.annotations, old.deletion, &old.unreadable)
        == (&new.spec, &new.labels, &new.annotations, new.deletion, &new.unreadable)
}

fn node_changes(old: Option<&Node>, new: Option<&Node>) -> Changes {
    fn shape(node: &Node) -> impl PartialEq {
        let Node {
            labels, taints, unschedulable, capacity, allocatable, declared_features, unreadable, ..
        } = node;
        (labels, taints, unschedulable, capacity, allocatable, declared_features, unreadable)
    }
    let mut changes = Changes::empty();
    changes.set(Changes::NODE, old.map(shape) != new.map(shape));
    changes.set(
        Changes::NODE_ANNOTATIONS,
        old.map(|node| &node.annotations) != new.map(|node| &node.annotations),
    );
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gang, Plugin};

    struct EachPodIsAGang;

    impl Plugin for EachPodIsAGang {
        fn gang(&self, pod: &Pod) -> Option<Gang> {
            Some(Gang { name: pod.key.name.clone(), minimum: Some(1) })
        }
    }

    #[test]
    fn unread_news_keeps_nothing_of_a_gang_that_has_gone() {
        let mut state =
            State::new(vec![NamedPlugin { name: "", plugin: Box::new(EachPodIsAGang) }], Vec::new());
        let [gone, staying] = ["gone", "staying"].map(|name| Key::new("default", name));
        for key in [&gone, &staying] {
            let pod = Pod { key: key.clone(), node: Some("n1".into()), ..Pod::default() };
            state.apply(Object::Pod(Box::new(pod)), Timestamp::UNIX_EPOCH);
        }
        state.delete(Kind::POD, &gone);
        assert_eq!(state.take_news().gangs, [staying].into());
    }
}
