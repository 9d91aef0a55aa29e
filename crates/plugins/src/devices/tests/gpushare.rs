use serde_json::json;

use super::running;
use crate::testing::{Manifest, World, node, pod};

const MEMORY: &str = "aliyun.com/gpu-mem";
const CARD: &str = "ALIYUN_COM_GPU_MEM_IDX";

pub(super) fn shared_node(name: &str, cards: u32) -> Manifest {
    let total = (15 * cards).to_string();
    node(name)
        .resource(MEMORY, &total)
        .status("capacity", json!({MEMORY: total, "aliyun.com/gpu-count": cards}))
}

pub(super) fn share(name: &str, amount: u32) -> Manifest {
    pod(name).resource(MEMORY, &amount.to_string())
}

fn holder(card: usize, amount: u32) -> Manifest {
    running(share(&format!("old-{card}"), amount), "n1").annotation(CARD, &card.to_string())
}

#[test]
fn a_pod_takes_the_fullest_card_that_holds_it_and_never_spans_two() {
    let holders = [3, 7, 11, 7].into_iter().enumerate().map(|(card, amount)| holder(card, amount));
    let mut world = World::new(holders.chain([shared_node("n1", 4)]));
    world.refuses(share("a", 13), "needs 13 aliyun.com/gpu-mem on one card; the most free is 12");
    assert_eq!(world.binding(share("a", 8), CARD), "1");
}

#[test]
fn a_terminating_pod_keeps_its_memory() {
    assert!(!World::new([shared_node("n1", 1), holder(0, 15).terminating(30)]).fits(share("a", 1)));
}

#[test]
fn two_gpu_containers_need_one_card_on_the_node_or_a_patched_plugin() {
    let container = |amount| json!({"name": "c", "resources": {"limits": {MEMORY: amount}}});
    let two = pod("a").spec("containers", json!([container(1), container(2)]));
    let nodes = [shared_node("one", 1), shared_node("two", 2)];
    assert_eq!(World::new(nodes.clone()).feasible(two.clone()), ["one"]);
    let mut patched = World::with_args("GPUShare", json!({"multipleContainers": true}), nodes);
    assert_eq!(patched.feasible(two.clone()), ["one", "two"]);
    assert_eq!(patched.binding(two, "ALIYUN_COM_GPU_MEM_POD"), "3");
}

#[test]
fn a_suffix_is_refused_with_the_unit() {
    let refusal =
        World::new([shared_node("n1", 2)]).try_place(pod("a").resource("aliyun.com/gpu-mem", "3Gi"));
    assert!(refusal.is_err_and(|message| message.contains("but the unit is the plugin's")));
}
