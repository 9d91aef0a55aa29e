//! Puts any text in the place of an annotation, an amount or a selector, and schedules the pods of that cluster.

use berth_engine::{Action, CardReport, Engine, Event, Outcome, Planner};
use berth_model::{Object, yaml};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{SEPARATOR, Target};

pub(super) const NVIDIA: &str = include_str!("clusters/nvidia.yaml");
pub(super) const ASCEND: &str = include_str!("clusters/ascend.yaml");
pub(super) const GPUSHARE: &str = include_str!("clusters/gpushare.yaml");
pub(super) const VENDORS: &str = include_str!("clusters/vendors.yaml");
pub(super) const CLAIMS: &str = include_str!("clusters/claims.yaml");
pub(super) const RULES: &str = include_str!("clusters/rules.yaml");

const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// Each document is a cluster: a list of objects. Pods get what they all have in common.
pub(super) fn parse(text: &str) -> Vec<Vec<Value>> {
    let complete = |mut object: Value| {
        if object["kind"] == "Pod" {
            object["metadata"]["namespace"] = "default".into();
            object["spec"]["schedulerName"] = "berth".into();
        }
        object
    };
    let documents = yaml::documents(text).expect("the clusters are YAML").into_iter();
    documents.map(|list| list.as_array().expect("a list").iter().cloned().map(complete).collect()).collect()
}

/// An input's first byte picks a cluster. In each part after that, the first byte picks a place, and the rest is the
/// text for it. It is accepted if every pod is placed.
pub(super) struct Clusters(Vec<Cluster>);

struct Cluster {
    objects: Value,
    /// The JSON pointer of each text that may be replaced.
    places: Vec<String>,
}

impl Clusters {
    pub(super) fn read(text: &str) -> Self {
        let cluster = |objects| {
            let (objects, mut places) = (Value::Array(with_running_copies(objects)), Vec::new());
            find_places(&objects, String::new(), &mut places);
            assert!(places.len() < SEPARATOR.into());
            Cluster { objects, places }
        };
        Self(parse(text).into_iter().map(cluster).collect())
    }
}

impl Target for Clusters {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let mut seeds = Vec::new();
        for (Cluster { objects, places }, cluster) in self.0.iter().zip(0..) {
            for (pointer, place) in places.iter().zip(0..) {
                let text = objects.pointer(pointer).and_then(Value::as_str).expect("a place has text");
                seeds.push([&[cluster, place], text.as_bytes()].concat());
            }
        }
        seeds
    }

    fn run(&self, input: &[u8]) -> bool {
        let Some((&cluster, parts)) = input.split_first() else { return false };
        let Cluster { objects, places } = &self.0[usize::from(cluster) % self.0.len()];
        let mut objects = objects.clone();
        for (&place, text) in parts.split(|&byte| byte == SEPARATOR).filter_map(<[u8]>::split_first) {
            let pointer = &places[usize::from(place) % places.len()];
            *objects.pointer_mut(pointer).expect("the place exists") = String::from_utf8_lossy(text).into();
        }
        let engine = schedule(default_planner(), objects.as_array().expect("a list"));
        let cluster = engine.planner().cluster();
        cluster.pods().all(|pod| cluster.placement(&pod.key).is_some())
    }
}

fn default_planner() -> Planner {
    berth_plugins::assemble(&[], &|_| Ok(None)).expect("the defaults are valid").planner
}

fn find_places(value: &Value, pointer: String, places: &mut Vec<String>) {
    match value {
        Value::String(_) => places.push(pointer),
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(at, item)| find_places(item, format!("{pointer}/{at}"), places));
        }
        Value::Object(entries) => {
            for (key, value) in entries {
                if !["kind", "name", "namespace", "schedulerName"].contains(&key.as_str()) {
                    find_places(value, format!("{pointer}/{}", key.replace('/', "~1")), places);
                }
            }
        }
        _ => {}
    }
}

/// Adds a running copy of each pod that gets cards, so that every record that Berth writes is a place too.
fn with_running_copies(mut objects: Vec<Value>) -> Vec<Value> {
    let engine = schedule(default_planner(), &objects);
    let cluster = engine.planner().cluster();
    let copy = |object: &Value| {
        let pod = cluster
            .pods()
            .find(|pod| object["kind"] == "Pod" && object["metadata"]["name"] == *pod.key.name)?;
        let booked = cluster.placement(&pod.key).filter(|it| it.pod.annotations != pod.annotations)?;
        let (mut copy, annotations) = (object.clone(), Value::from_iter(booked.pod.annotations.iter()));
        let name = format!("{}-running", pod.key.name);
        copy["metadata"] = json!({"namespace": "default", "name": name, "annotations": annotations});
        copy["spec"]["nodeName"] = cluster.node_name(booked.node).as_str().into();
        copy["spec"]["priority"] = (-1).into();
        copy["status"] = json!({"phase": "Running"});
        Some(copy)
    };
    objects.extend(Vec::from_iter(objects.iter().filter_map(copy)));
    objects
}

/// Panics if the engine never becomes idle, or overbooks a card.
pub(super) fn schedule(planner: Planner, objects: &[Value]) -> Engine {
    let (watches, mut engine) = (planner.watches(), Engine::new(planner));
    for watch in watches {
        engine.handle(Event::Listed(watch.clone(), Default::default()), NOW);
        for object in objects.iter().filter(|object| object["kind"] == watch.kind.name) {
            engine.handle(Event::Applied(Object::from_json(watch.kind, &object.to_string())), NOW);
        }
    }

    let before = cards(engine.planner());
    let came_to_rest = (0..200).any(|_| {
        let worked = engine.step(NOW);
        for action in Vec::from_iter(engine.take_actions()) {
            if let Action::Write(write) = action {
                engine.handle(Event::Written(write, Outcome::Done), NOW);
            }
        }
        !worked
    });
    assert!(came_to_rest, "the engine is never done");
    for (before, after) in before.iter().zip(cards(engine.planner())) {
        assert!(after.booked.memory <= after.total.memory.max(before.booked.memory), "overbooked: {after:?}");
    }
    engine
}

fn cards(planner: &Planner) -> Vec<CardReport> {
    planner.cluster().nodes().iter().flat_map(|node| planner.report(node, NOW).cards).collect()
}
