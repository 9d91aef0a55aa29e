//! What the vendors do with a request, seen through the planner. Hand-overs are tested in `e2e/`.

mod ascend;
mod busy;
mod configuration;
mod gpushare;
mod held;
mod limits;
mod mig;
mod nvidia;
mod packing;
mod properties;
mod quotas;
mod rows;
mod search;
mod vendors;

use serde_json::{Value, json};

use crate::testing::{Manifest, World, node, pod};

const REGISTRATION: &str = "hami.io/node-nvidia-register";
const ALLOCATED: &str = "hami.io/vgpu-devices-allocated";

/// A healthy card with 16000 MiB, 100 cores and ten slots; `changes` replace those.
fn card(id: &str, changes: Value) -> Value {
    let mut card = json!({"id": id, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true});
    changes.as_object().into_iter().flatten().for_each(|(key, value)| card[key] = value.clone());
    card
}

fn gpu_node(name: &str, cards: impl IntoIterator<Item = Value>) -> Manifest {
    let cards: Vec<_> = cards.into_iter().collect();
    let slots = cards.iter().filter_map(|card| card["count"].as_u64()).sum::<u64>().to_string();
    node(name).annotation(REGISTRATION, &json!(cards).to_string()).resource("nvidia.com/gpu", &slots)
}

/// One node, `n1`, with plain cards of these ids.
fn world(ids: &[&str]) -> World {
    World::new([gpu_node("n1", ids.iter().map(|id| card(id, Value::Null)))])
}

fn slice(name: &str, mib: u32) -> Manifest {
    pod(name).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &mib.to_string())
}

/// A container that asks for this much of one card, or for no card at 0 MiB.
fn container(name: &str, mib: u32) -> Value {
    let limits = if mib == 0 { json!({}) } else { json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib}) };
    json!({"name": name, "resources": {"limits": limits}})
}

fn sidecar(name: &str, mib: u32) -> Value {
    let mut sidecar = container(name, mib);
    sidecar["restartPolicy"] = "Always".into();
    sidecar
}

impl World {
    /// Places the pod, and returns this annotation of its Binding.
    fn binding(&mut self, pod: Manifest, key: &str) -> String {
        self.try_place(pod).unwrap().1.get(key).unwrap_or_else(|| panic!("no {key}")).into()
    }

    #[track_caller]
    fn refuses(&mut self, pod: Manifest, text: &str) {
        let message = self.explain(pod).refusal.expect("the pod fits").to_string();
        assert!(message.contains(text), "{message}");
    }

    fn problem_kinds(&self, node: &str) -> Vec<&'static str> {
        let node = self.planner.cluster().node_id(node).unwrap();
        self.planner.reconcile(node, self.now).problems.iter().map(|problem| problem.kind).collect()
    }
}

fn running(pod: Manifest, node: &str) -> Manifest {
    pod.on(node).status("phase", "Running")
}
