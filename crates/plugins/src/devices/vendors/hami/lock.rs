//! The node lock. `Allocate` does not say which pod it is for, so the plugin serves the pod that the lock names
//! and then removes the lock. With two pods in flight, one would get the other's devices.

use std::cell::{Cell, OnceCell};

use berth_engine::{Cluster, NodeId, Patch, ReconcileResult};
use berth_model::{Key, Kind, Node, Phase, Pod, Text};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const KEY: &str = "hami.io/mutex.lock";

/// Cambricon's lock, which is only a time. Berth writes the same lock in HAMi's form under [`BARE_HOLDER`], so that it
/// too names its pod. The plugin leaves that behind, and it means nothing without the lock of the same time.
pub(crate) const BARE_KEY: &str = "cambricon.com/dsmlu.lock";
const BARE_HOLDER: &str = "berth.scheduler/lock-holder";

/// The pod annotation that names a lock which the pod has given up. Writing it moves the pod to a new version, so a
/// Binding sent under that lock, perhaps by a process that has since died, can no longer land. A pod with no
/// room for the annotation gets a label of this name instead, with the lock's time.
pub(crate) const FENCED: &str = "berth.scheduler/fenced-lock";

/// The node annotation that says that a hand-over was interrupted, in the form of a lock. No plugin reads it.
pub(crate) const INTERRUPTED: &str = "berth.scheduler/interrupted-handover";

const SECOND: SignedDuration = SignedDuration::from_secs(1);
/// How often a lock is checked. A change to its pod triggers no reconcile of the node unless the pod is on it.
pub(crate) const RECHECK_AFTER: SignedDuration = SECOND;
/// The watch of pods can be this far behind that of nodes.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(3);
/// HAMi's own timeout for a lock.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(5);
const BARE_ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(2);

/// Whether a node annotation is about hand-overs.
pub(crate) fn is_key(key: &str) -> bool {
    matches!(key, KEY | BARE_KEY | BARE_HOLDER | INTERRUPTED)
}

/// The key and the text of the node's lock. Of two, HAMi's comes first; neither is taken while the other is held.
pub(crate) fn on(node: &Node) -> Option<(&'static str, &str)> {
    let bare = || {
        let time = node.annotations.get(BARE_KEY)?;
        let named = node.annotations.get(BARE_HOLDER).filter(|text| text.split(',').next() == Some(time));
        Some((BARE_KEY, named.unwrap_or(time)))
    };
    node.annotations.get(KEY).map(|text| (KEY, text)).or_else(bare)
}

/// The parsed annotation, such as `2024-12-07T08:24:26Z,default,my-pod`.
#[derive(Debug, Default)]
pub(crate) struct Lock {
    pub(crate) key: &'static str,
    pub(crate) text: Text,
    stamp: Option<Timestamp>,
    pub(crate) holder: Option<Key>,
    /// Whether it appeared while this process had its pod booked on the node. If so, no other process has sent a
    /// Binding under it, and this one knows what became of its own.
    pub(crate) is_ours: bool,
    // These three are lost in a restart, which only delays clearing the lock.
    first_seen: Cell<Option<Timestamp>>,
    /// The UID of the first pod seen under the holder's name.
    holder_uid: OnceCell<Text>,
    is_void: Cell<bool>,
}

/// Whether a lock is still needed.
#[derive(Clone, Copy)]
pub(crate) enum Standing {
    Needed,
    Stale,
    /// Stale, and the kubelet may still call the plugin for a pod that was bound under it without our seeing that.
    Interrupted,
}

impl Lock {
    pub(crate) fn of(node: &Node) -> Option<Self> {
        on(node).map(|(key, text)| Self { key, ..Self::parse(text) })
    }

    fn parse(text: &str) -> Self {
        let fields: Vec<_> = text.split(',').collect();
        let stamp = fields[0].parse().ok();
        let holder = match fields[..] {
            [_, namespace, name] if stamp.is_some() => Some(Key::new(namespace, name)),
            _ => None,
        };
        Self { text: text.into(), stamp, holder, ..Self::default() }
    }

    /// The latest time at which it can have been taken. Its stamp is cut to seconds, and its writer's clock may run
    /// ahead.
    pub(crate) fn since(&self, now: Timestamp) -> Timestamp {
        let first_seen = self.first_seen.get().map_or(now, |seen| seen.min(now));
        self.first_seen.set(Some(first_seen));
        self.stamp
            .and_then(|stamp| stamp.checked_add(SECOND).ok())
            .map_or(first_seen, |stamp| stamp.min(first_seen))
    }

    /// Whether it was taken for this pod, not for an earlier one of the same name, and the pod has not given it up.
    pub(crate) fn is_held_by(&self, pod: &Pod) -> bool {
        self.holder.as_ref() == Some(&pod.key) && !self.is_void_for(pod)
    }

    /// Whether the pod may no longer bind under this lock. A yes is remembered, because the lock's removal may
    /// already be sent. The stamp cannot tell two pods of one name created in the same second, and a pod records
    /// only the last lock that it gave up.
    fn is_void_for(&self, pod: &Pod) -> bool {
        self.is_void.update(|was_void| {
            was_void
                || *self.holder_uid.get_or_init(|| pod.uid.clone()) != pod.uid
                || self.stamp < Some(pod.created)
                || pod.annotations.get(FENCED) == Some(&self.text)
                || pod.labels.get(FENCED).is_some_and(|label| label == self.as_label())
        });
        self.is_void.get()
    }

    /// The lock's pod, if it is ours and a Binding sent under this lock could still bind it, or has without our
    /// seeing it.
    pub(crate) fn unfenced_holder<'a>(&self, cluster: &'a Cluster) -> Option<&'a Pod> {
        let pod = cluster.pod(self.holder.as_ref()?)?;
        (cluster.serves(pod) && pod.needs_node() && !self.is_void_for(pod)).then_some(pod)
    }

    pub(crate) fn fence(&self, pod: &Pod) -> Patch {
        let metadata = if pod.takes_annotations(FENCED.len() + self.text.len()) {
            json!({"annotations": {FENCED: self.text}})
        } else {
            json!({"labels": {FENCED: self.as_label()}})
        };
        patch(Kind::POD, pod.key.clone(), &pod.version, metadata)
    }

    fn as_label(&self) -> String {
        self.stamp.unwrap_or_default().as_second().to_string()
    }

    /// Judges the lock, and fences its pod if that must come before its removal. `is_quiet` says that no device pod
    /// on the node awaits admission.
    pub(crate) fn reconcile(
        &self,
        cluster: &Cluster,
        id: NodeId,
        is_quiet: bool,
        now: Timestamp,
        result: &mut ReconcileResult,
    ) -> Standing {
        result.revisit_at(now + RECHECK_AFTER);
        let age = now.duration_since(self.since(now));
        let holder = self.holder.as_ref().map(|key| cluster.pod(key));
        let is_void = holder.flatten().is_some_and(|pod| self.is_void_for(pod));
        let is_here = |pod: &Pod| pod.node.as_ref() == Some(cluster.node_name(id));
        // A pod of the holder's name may not be the one that the lock was taken for.
        let mut is_accounted_for = self.is_ours;
        let is_stale = match holder {
            Some(None) => self.holder_uid.get().is_some() || age >= WATCH_LAG,
            Some(Some(pod)) if is_here(pod) => {
                is_accounted_for |= pod.has_kubelet_verdict();
                pod.phase != Phase::Pending || !pod.takes_annotations(0)
            }
            Some(Some(pod)) if pod.node.is_some() || !pod.is_active() => true,
            Some(Some(pod)) if cluster.serves(pod) => {
                let is_given_up = cluster.placement(&pod.key).is_none_or(|booking| booking.node != id);
                // This process keeps a booking for as long as its own Binding can land, so that needs no fence.
                if is_given_up && !is_void && !self.is_ours {
                    result.patches.push(self.fence(pod));
                }
                is_void || (is_given_up && self.is_ours)
            }
            _ => {
                is_accounted_for = true;
                is_quiet && age >= if self.key == BARE_KEY { BARE_ABANDONED_AFTER } else { ABANDONED_AFTER }
            }
        };
        if !is_stale {
            return Standing::Needed;
        }
        self.is_void.set(true);
        if is_accounted_for { Standing::Stale } else { Standing::Interrupted }
    }
}

pub(crate) fn take(node: &Node, pod: &Pod, is_bare: bool, now: Timestamp) -> Patch {
    // Even if our clock is behind, the new lock must not be older than its pod, nor equal the one that the pod gave
    // up.
    let fenced =
        pod.annotations.get(FENCED).and_then(|text| Lock::parse(text).stamp?.checked_add(SECOND).ok());
    let stamp = now
        .max(pod.created)
        .max(fenced.filter(|&fenced| fenced < now.max(pod.created) + WATCH_LAG).unwrap_or(now));
    let text = format(stamp, &pod.key);
    annotate_node(
        node,
        if is_bare {
            json!({BARE_KEY: format!("{stamp:.0}"), BARE_HOLDER: text})
        } else {
            json!({KEY: text})
        },
    )
}

pub(crate) fn format(stamp: Timestamp, pod: &Key) -> String {
    format!("{stamp:.0},{},{}", pod.namespace, pod.name)
}

pub(crate) fn annotate_node(node: &Node, annotations: Value) -> Patch {
    patch(
        Kind::NODE,
        Key::cluster_wide(node.name.clone()),
        &node.version,
        json!({"annotations": annotations}),
    )
}

/// A patch of the metadata that applies only if the object is still at `version`.
fn patch(kind: Kind, key: Key, version: &Text, metadata: Value) -> Patch {
    Patch::at_version(kind, key, version, json!({"metadata": metadata}))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_a_stamp_with_a_namespace_and_a_name_has_a_holder() {
        assert_eq!(Lock::parse("2024-12-07T16:24:26+08:00,ns,a").holder, Some(Key::new("ns", "a")));
        for text in ["", "2024-12-07T08:24:26Z", "yesterday,ns,a", "2024-12-07T08:24:26Z,a"] {
            assert_eq!(Lock::parse(text).holder, None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_lock_is_from_the_future(text in "-?[0-9]{4}-(01|12)-(01|30|31)T(00|21|23):59:59Z?(,[a-z]{0,2}){0,3}") {
            let now = Timestamp::from_second(1_800_000_000).unwrap();
            prop_assert!(Lock::parse(&text).since(now) <= now);
        }
    }
}
