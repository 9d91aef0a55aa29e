//! Applying what the watches show to the state.

use std::sync::Arc;

use berth_model::{Key, Kind, Node, Object, OtherObject, Pod, Text};
use jiff::Timestamp;

use super::{State, changes::node_events, nominations::Nomination, request_keys::RequestKeys};
use crate::{
    cluster::Placement,
    framework::{Affects, ClusterEvents, NamedPlugin, Watch},
    nodes::NodeSet,
};

impl State {
    pub(crate) fn apply(&mut self, object: Object, now: Timestamp) {
        match object {
            Object::Pod(pod) => self.apply_pod(*pod, now),
            Object::Node(mut node) => {
                node.annotations.retain(|key| self.reads_annotation(key));
                self.set_node(&node.name.clone(), Some(node), now);
            }
            Object::Other(other) => {
                self.others.insert((other.kind, other.key.clone()));
                self.set_other(other.kind, &other.key, Some(&other));
            }
        }
    }

    pub(crate) fn delete(&mut self, kind: Kind, key: &Key, now: Timestamp) {
        match kind {
            Kind::POD => {
                self.tell_plugins_of_deletion(key, now);
                self.place(key, None);
                self.nominate(key, None);
                self.leave_gang(key);
                self.changes.unbooked.remove(key);
                if let Some(pod) = self.cluster.pod(key) {
                    self.failed_searches.forget(pod);
                }
                self.cluster.forget_pod(key);
            }
            Kind::NODE => self.set_node(&key.name, None, now),
            _ if self.others.remove(&(kind, key.clone())) => self.set_other(kind, key, None),
            _ => {}
        }
    }

    fn tell_plugins_of_deletion(&mut self, pod: &Key, now: Timestamp) {
        if let Some(placement) = self.cluster.placement(pod) {
            self.plugins.iter_mut().for_each(|named| named.plugin.pod_deleted(placement, now));
        }
    }

    pub(crate) fn pods_listed(&mut self, now: Timestamp) {
        self.plugins.iter_mut().for_each(|named| named.plugin.pods_listed(&self.cluster, now));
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

    /// Drops the annotations that no plugin reads and that need no warning, and shares with other pods what is equal.
    pub(crate) fn intern(&mut self, mut pod: Pod) -> Arc<Pod> {
        let is_checked = RequestKeys::checks(&pod.annotations);
        pod.annotations
            .retain(|key| self.reads_annotation(key) || (is_checked && self.resembles_request(key)));
        self.specs.share(&mut pod.spec);
        if let Some(owner) = &mut pod.owner {
            self.owners.share(owner);
        }
        self.labels.share(&mut pod.labels.0);
        Arc::new(pod)
    }

    fn update_gang(&mut self, old: Option<&Pod>, pod: &Pod) {
        fn membership(pod: &Pod) -> impl PartialEq {
            (&pod.labels, pod.needs_node(), pod.is_finished(), pod.deletion.is_some())
        }
        let same = old.filter(|old| membership(old) == membership(pod));
        if same.is_some_and(|old| old.annotations == pod.annotations) {
            return;
        }
        let gang = self.gang_named_by(pod);
        if same.is_some() && self.cluster.gang_of(&pod.key) == gang.as_ref() {
            return;
        }
        if self.cluster.gang_of(&pod.key) != gang.as_ref() {
            self.leave_gang(&pod.key);
            if let Some(gang) = gang.clone() {
                let seniority = self.cluster.seniority(&pod.key);
                self.cluster.gangs.join(&pod.key, gang, seniority);
            }
        }
        // A booking that turns into a bound pod changes nothing: the gang started when its Binding was sent.
        let is_confirmed =
            pod.node.is_some() && self.cluster.placement(&pod.key).is_some_and(|it| it.sent().is_some());
        if !is_confirmed {
            self.changes.gangs.extend(gang);
        }
    }

    /// Drops a deleted gang's pending change, since a standby never takes the changes.
    fn leave_gang(&mut self, pod: &Key) {
        match self.cluster.gangs.leave(pod) {
            Some(gang) if self.cluster.gangs.get(&gang).is_none() => _ = self.changes.gangs.remove(&gang),
            gang => self.changes.gangs.extend(gang),
        }
    }

    pub(crate) fn reads_annotation(&self, annotation: &str) -> bool {
        self.plugins.iter().any(|named| named.plugin.reads_annotation(annotation))
    }

    fn apply_pod(&mut self, pod: Pod, now: Timestamp) {
        let pod = self.intern(pod);
        let old = self.cluster.pod(&pod.key).filter(|old| old.uid == pod.uid).cloned();
        if old.is_none() {
            self.tell_plugins_of_deletion(&pod.key, now);
        }
        self.warn_if_unreadable(
            Kind::POD,
            &pod.key,
            old.as_ref().and_then(|old| old.unreadable.as_ref()),
            &pod.unreadable,
        );
        self.cluster.record_pod(pod.clone());
        self.update_gang(old.as_deref(), &pod);
        let node = pod.node.as_ref().map(|name| self.cluster.claim_id(name));
        for NamedPlugin { plugin, .. } in &mut self.plugins {
            plugin.pod_changed(old.as_deref(), &pod, node, now);
        }
        // Our own pods' nominations are read only when the pod is first seen. After that, the engine's are newer.
        if old.is_none() || !pod.needs_node() || !self.cluster.serves(&pod) {
            self.nominate(&pod.key, Nomination::read(&pod));
        }

        let Some(node) = node else {
            // A booking stands for as long as the same pod still wants a node.
            if !(pod.needs_node() && old.is_some_and(|old| old.node.is_none())) {
                self.place(&pod.key, None);
            }
            return;
        };
        let placement = (!pod.is_finished()).then(|| Placement::new(pod.clone(), node));
        if old.is_some_and(|old| Pod { version: pod.version.clone(), ..Pod::clone(&old) } == *pod) {
            // Most updates change only the resourceVersion, so the plugins are not called.
            self.cluster.remove_placement(&pod.key);
            if let Some(placement) = placement {
                self.cluster.add_placement(placement);
            }
        } else {
            self.place(&pod.key, placement);
        }
        self.cluster.release_id_if_unused(node);
    }

    fn set_node(&mut self, name: &Text, new: Option<Box<Node>>, now: Timestamp) {
        let id = self.cluster.claim_id(name);
        if let Some(new) = &new {
            let before = self.cluster.node(id).and_then(|old| old.unreadable.clone());
            self.warn_if_unreadable(Kind::NODE, name, before.as_ref(), &new.unreadable);
        }
        let old = self.cluster.replace_node(id, new);
        let (old, new) = (old.as_deref(), self.cluster.node(id));
        let events = node_events(old, new, &self.plugins);
        if !events.is_empty() || old.map(|node| &node.images) != new.map(|node| &node.images) {
            self.plugins.iter_mut().for_each(|named| named.plugin.node_changed(id, old, new, now));
            self.tell_ledger(|ledger, _| ledger.node_changed(id, old, new));
            self.cache.invalidate(id);
            self.failed_searches.node_changed(id);
            self.nominations.index(name, &self.cluster);
            self.changes.nodes.insert(id);
            self.changes.events |= events;
        }
        self.cluster.release_id_if_unused(id);
    }

    fn set_other(&mut self, kind: Kind, key: &Key, object: Option<&OtherObject>) {
        self.workload_keys.set(kind, key, object, &self.request_keys);
        self.recount_teams_for(kind, key);
        let mut is_reconfigured = false;
        for NamedPlugin { plugin, .. } in &mut self.plugins {
            let affects = plugin.object_changed(&self.cluster, kind, key, object).unwrap_or_else(|cause| {
                self.warnings.push(format!("{} {key}: {cause}", kind.name));
                Affects::PodsAndNodes
            });
            if affects != Affects::Nothing {
                self.changes.events |= ClusterEvents::OBJECT;
            }
            if affects == Affects::PodsAndNodes {
                self.changes.events |= ClusterEvents::NODE;
                self.changes.nodes.add_all(self.cluster.nodes());
                self.failed_searches = Default::default();
                is_reconfigured = true;
            }
            if let Affects::Unbooked(pods) = affects {
                self.changes.unbooked.extend(pods);
            }
        }
        if is_reconfigured {
            self.request_keys = RequestKeys::of(&self.plugins);
            self.tell_ledger(|ledger, _| ledger.teams_changed());
        }
        self.recount_teams_for(kind, key);
    }

    fn recount_teams_for(&self, kind: Kind, key: &Key) {
        self.tell_ledger(|ledger, _| {
            let mut nodes = NodeSet::default();
            self.plugins
                .iter()
                .for_each(|it| it.plugin.nodes_affected_by(&self.cluster, kind, key, &mut nodes));
            ledger.recount(&nodes);
        });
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ExtensionPoints, Gang, Grouping, Plugin};

    struct EachPodIsAGang;

    impl Plugin for EachPodIsAGang {
        fn extension_points(&self) -> ExtensionPoints<'_> {
            ExtensionPoints { grouping: Some(self), ..Default::default() }
        }
    }

    impl Grouping for EachPodIsAGang {
        fn gang(&self, pod: &Pod) -> Option<Gang> {
            Some(Gang { name: pod.key.name.clone(), minimum: Some(1) })
        }
    }

    #[test]
    fn a_deleted_gang_is_dropped_from_the_pending_changes() {
        let mut state =
            State::new(vec![NamedPlugin { name: "", plugin: Box::new(EachPodIsAGang) }], Vec::new());
        let [gone, staying] = ["gone", "staying"].map(|name| Key::new("default", name));
        for key in [&gone, &staying] {
            let pod = Pod { key: key.clone(), node: Some("n1".into()), ..Pod::default() };
            state.apply(Object::Pod(Box::new(pod)), Timestamp::UNIX_EPOCH);
        }
        state.delete(Kind::POD, &gone, Timestamp::UNIX_EPOCH);
        assert_eq!(state.take_changes().gangs, [staying].into());
    }
}
