//! Lists and watches. Each kind's events keep their order, but one kind can be far behind the other.

use berth_engine::{Event, Watch};
use berth_model::{Kind, Object};
use berth_plugins::RESOURCE_CLAIM;
use serde_json::Value;

use crate::{
    cluster::{INTERRUPTED, lock_of},
    state::{Change, Fault, WatchStream},
    world::World,
};

fn everywhere(kind: Kind) -> Watch {
    Watch { kind, namespace: None }
}

fn describe(change: &Change) -> String {
    match change {
        Change::Put(Object::Pod(pod)) => format!(
            "{} v{} on {:?} {:?}{} {:?} {:?} {:?}",
            pod.uid,
            pod.version,
            pod.node,
            pod.phase,
            if pod.deletion.is_some() { " terminating" } else { "" },
            pod.nominated,
            pod.scheduled.as_ref().map(|condition| &condition.reason),
            pod.annotations
                .iter()
                .filter(|(key, _)| !key.to_lowercase().ends_with("time"))
                .collect::<Vec<_>>(),
        ),
        Change::Put(Object::Node(node)) => {
            let cordoned = if node.unschedulable { " cordoned" } else { "" };
            let [lock, interrupted] = [lock_of(node), node.annotations.get(INTERRUPTED)];
            format!("{} v{}{cordoned} lock {lock:?} interrupted {interrupted:?}", node.name, node.version)
        }
        Change::Put(Object::Other(other)) => {
            let claim: Value = other.decode().unwrap_or_default();
            format!(
                "{} v{} {} {}",
                other.key.name, other.version, claim["metadata"]["finalizers"], claim["status"]
            )
        }
        Change::Removed(_, key) => format!("{} is gone", key.name),
    }
}

impl World {
    /// Starts the watches that were waiting for the list of this kind. Only pods, nodes and claims change.
    pub(super) fn open_watches_after(&mut self, listed: Option<Kind>) {
        let Some(process) = &mut self.process else { return };
        let due = process.unstarted.extract_if(.., |watch| watch.starts_after() == listed);
        for watch in due.collect::<Vec<_>>() {
            if matches!(watch.kind, Kind::POD | Kind::NODE)
                || (watch.kind == RESOURCE_CLAIM && self.plan.has_claims)
            {
                self.process
                    .iter_mut()
                    .for_each(|it| _ = it.watch_streams.insert(watch.kind, WatchStream::default()));
                self.list_soon(watch.kind);
            } else {
                let (objects, id) = (self.fixed_objects(watch.kind), self.processes_started);
                let listed = Event::Listed(watch, objects.iter().map(Object::key).collect());
                for event in objects.into_iter().map(Event::Applied).chain([listed]) {
                    if self.live_process(id).is_some() {
                        self.send_to_engine(event);
                    }
                }
            }
        }
    }

    pub(crate) fn publish_changes(&mut self) {
        for change in std::mem::take(&mut self.server.changes) {
            self.log(|| format!("server: {}", describe(&change)));
            let kind = match &change {
                Change::Put(object) => object.kind(),
                Change::Removed(kind, _) => *kind,
            };
            if self.injects(Fault::DuplicatedEvent, 20) {
                self.stream_change(kind, change.clone());
            }
            self.stream_change(kind, change);
            self.wake_claim_controller();
        }
    }

    /// Breaks a watch. The engine may be told at once, or only after a long silence.
    pub(crate) fn break_watch(&mut self) {
        let kind = if self.one_in(3) { Kind::NODE } else { Kind::POD };
        let kind = if self.plan.has_claims && self.one_in(2) { RESOURCE_CLAIM } else { kind };
        let Some(watch_stream) = self.watch_stream(kind).filter(|watch_stream| watch_stream.is_open) else {
            return;
        };
        *watch_stream = WatchStream { connection: watch_stream.connection + 1, ..WatchStream::default() };
        let (id, silence) = (self.processes_started, if self.one_in(3) { 60_000 } else { 100 });
        self.after(0..=silence, move |world| {
            if world.live_process(id).is_some() {
                world.log(|| format!("  heard: the watch of {} broke", kind.plural));
                world.send_to_engine(Event::Interrupted(everywhere(kind)));
                world.list_soon(kind);
            }
        });
    }

    fn watch_stream(&mut self, kind: Kind) -> Option<&mut WatchStream> {
        self.process.as_mut()?.watch_streams.get_mut(&kind)
    }

    /// A consistent read, whose items arrive one by one, and after them the changes since.
    fn list_soon(&mut self, kind: Kind) {
        let (id, longest) = (self.processes_started, if self.one_in(4) { 3000 } else { 50 });
        self.after(1..=longest, move |world| {
            let Some(watch_stream) =
                world.live_process(id).and_then(|process| process.watch_streams.get_mut(&kind))
            else {
                return;
            };
            watch_stream.is_open = true;
            world.log(|| format!("{} are listed", kind.plural));
            let objects = world.server.list(kind);
            let listed = Event::Listed(everywhere(kind), objects.iter().map(Object::key).collect());
            objects.into_iter().for_each(|object| world.stream(kind, Event::Applied(object)));
            world.stream(kind, listed);
            // The watch is another request, and can be slow to start.
            let delay = if world.injects(Fault::LateEvents, 4) { world.rng.u64(..5000) } else { 0 };
            if let Some(watch_stream) = world.watch_stream(kind) {
                watch_stream.last_arrival += delay;
            }
        });
    }

    fn stream_change(&mut self, kind: Kind, change: Change) {
        let event = match change {
            Change::Put(object) => Event::Applied(object),
            Change::Removed(kind, key) => Event::Deleted(kind, key),
        };
        self.stream(kind, event);
    }

    fn stream(&mut self, kind: Kind, event: Event) {
        let longest = if self.injects(Fault::LateEvents, 20) { 12_000 } else { 20 };
        let (id, earliest) = (self.processes_started, self.now + self.rng.u64(1..=longest));
        let Some(watch_stream) = self.watch_stream(kind).filter(|watch_stream| watch_stream.is_open) else {
            return;
        };
        watch_stream.last_arrival = watch_stream.last_arrival.max(earliest);
        let (connection, arrival) = (watch_stream.connection, watch_stream.last_arrival);
        self.at(arrival, move |world| {
            if world
                .live_process(id)
                .is_some_and(|process| process.watch_streams[&kind].connection == connection)
            {
                world.log(|| match &event {
                    Event::Applied(object) => format!("  heard: {} v{}", object.key().name, object.version()),
                    Event::Deleted(_, key) => format!("  heard: {} is gone", key.name),
                    _ => format!("  heard: those were all {}", kind.plural),
                });
                let is_listed = matches!(event, Event::Listed(..));
                world.send_to_engine(event);
                if is_listed {
                    world.open_watches_after(Some(kind));
                }
            }
        });
    }
}
