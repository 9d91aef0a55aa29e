//! The live engine on a simulated clock, with no server and no faults.
//!
//! Every write lands and is seen at once. A bound pod runs at once, and a deleted one stays for its grace period.

use std::{collections::BTreeSet, sync::Arc};

use berth_engine::{Action, Engine, Event, Eviction, Outcome, Patch, Planner, Request};
use berth_model::{Condition, Key, Kind, Labels, Node, Object, Phase, Pod};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

const LOCK: &str = "hami.io/mutex.lock";

pub struct InMemory {
    engine: Engine,
    pub now: Timestamp,
    version: u64,
    terminating: BTreeSet<(Timestamp, Key)>,
}

/// What the engine has done.
pub enum Change {
    Bound(Arc<Pod>),
    Evicted(Eviction),
}

impl InMemory {
    pub const GRACE: SignedDuration = SignedDuration::from_secs(30);

    /// `planner` may have been shown nodes and other objects, but no waiting pod.
    pub fn new(planner: Planner, now: Timestamp) -> Self {
        let mut engine = Engine::new(planner);
        for watch in engine.planner().watches() {
            let keys = engine.planner().keys(&watch).into_iter().collect();
            engine.handle(Event::Listed(watch, keys), now);
        }
        Self { engine, now, version: 0, terminating: BTreeSet::new() }
    }

    pub fn planner(&self) -> &Planner {
        self.engine.planner()
    }

    pub fn create(&mut self, pod: impl Into<Value>) {
        let Object::Pod(pod) = Object::from_json(Kind::POD, &pod.into().to_string()) else { unreachable!() };
        // The server keeps whole seconds, and a node's lock relies on that.
        let created = Timestamp::constant(self.now.as_second(), 0);
        self.put_pod(Pod { uid: pod.key.to_string().into(), created, ..*pod });
    }

    /// Ends a pod with no grace period.
    pub fn remove(&mut self, pod: &Key) {
        self.engine.handle(Event::Deleted(Kind::POD, pod.clone()), self.now);
    }

    /// Lets the engine work until it has done something, or else until this time.
    pub fn next_change(&mut self, until: Timestamp) -> Option<Change> {
        loop {
            while let Some((_, pod)) = self.terminating.first().filter(|(at, _)| *at <= self.now).cloned() {
                self.terminating.pop_first();
                self.remove(&pod);
            }
            if !self.engine.step(self.now) {
                let due =
                    self.engine.next_timer().into_iter().chain(self.terminating.first().map(|(at, _)| *at));
                let next = due.min().filter(|&next| next <= until);
                self.now = next.unwrap_or(until).max(self.now);
                next?;
            } else if let Some(change) = self.carry_out_actions() {
                return Some(change);
            }
        }
    }

    /// One step binds or evicts at most one pod.
    fn carry_out_actions(&mut self) -> Option<Change> {
        let (mut actions, mut change) = (Vec::from_iter(self.engine.take_actions()), None);
        while let Some(action) = actions.pop() {
            match action {
                Action::Evicted(eviction) => change = Some(Change::Evicted(eviction)),
                Action::Write(write) => {
                    let request = write.request.clone();
                    self.engine.handle(Event::Written(write, Outcome::Done), self.now);
                    change = self.land(request).or(change);
                    actions.extend(self.engine.take_actions());
                }
                _ => {}
            }
        }
        change
    }

    fn land(&mut self, request: Request) -> Option<Change> {
        let (_, key, _) = request.target();
        let stored = self.planner().cluster().pod(key).map(|pod| Pod::clone(pod)).unwrap_or_default();
        match request {
            Request::Bind { node, annotations, .. } => {
                let (annotations, started) = (stored.annotations.merged(&annotations), Some(self.now));
                let key = stored.key.clone();
                self.put_pod(Pod {
                    node: Some(node.clone()),
                    phase: Phase::Running,
                    annotations,
                    started,
                    ..stored
                });
                // The device plugin frees the lock once it has served the pod.
                self.change_node(&node, |node| node.annotations.retain(|key| key != LOCK));
                return self.planner().cluster().pod(&key).cloned().map(Change::Bound);
            }
            Request::Condition { reason, message, since, nominated, .. } => {
                let (reason, message, since) = (reason.into(), message.into(), Some(since));
                self.put_pod(Pod {
                    scheduled: Some(Condition { holds: false, reason, message, since }),
                    nominated,
                    ..stored
                });
            }
            Request::MarkVictim { .. } => self.put_pod(Pod { preempted: true, ..stored }),
            Request::Delete { .. } | Request::Evict { .. } => {
                self.terminating.insert((self.now + Self::GRACE, stored.key.clone()));
                self.put_pod(Pod { deletion: Some(self.now + Self::GRACE), ..stored });
            }
            Request::Patch(Patch { kind, key, body, .. }) => {
                let (labels, annotations) = (&body["metadata"]["labels"], &body["metadata"]["annotations"]);
                if kind == Kind::NODE {
                    self.change_node(&key.name, |node| {
                        node.annotations = patched(&node.annotations, annotations)
                    });
                } else {
                    let annotations = patched(&stored.annotations, annotations);
                    self.put_pod(Pod { labels: patched(&stored.labels, labels), annotations, ..stored });
                }
            }
        }
        None
    }

    fn put_pod(&mut self, pod: Pod) {
        self.version += 1;
        let pod = Box::new(Pod { version: self.version.to_string().into(), ..pod });
        self.engine.handle(Event::Applied(Object::Pod(pod)), self.now);
    }

    fn change_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let cluster = self.planner().cluster();
        let mut node =
            cluster.node_id(name).and_then(|id| cluster.node(id)).expect("the node exists").clone();
        change(&mut node);
        self.version += 1;
        node.version = self.version.to_string().into();
        self.engine.handle(Event::Applied(Object::Node(Box::new(node))), self.now);
    }
}

fn patched(map: &Labels, patch: &Value) -> Labels {
    let set = patch
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
    map.iter().filter(|(key, _)| patch.get(key).is_none()).chain(set).collect()
}
