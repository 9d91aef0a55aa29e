//! Cases in which what pods and nodes write about cards makes work for the devices plugin.

use serde_json::{Map, Value, json};

use super::case::{Case, Input, Run, Scheduler};
use crate::{PodBuilder, node, pod};

pub(super) const CASES: &[Case] = &[
    Case { name: "cards: models that a pod with ten init containers bars", size: 30_000, run: barred_models },
    Case { name: "cards: card ids that 20 pods bar", size: 100, run: barred_ids },
    Case {
        name: "cards: containers of another scheduler's pod that bars 30,000 models",
        size: 300,
        run: foreign,
    },
    Case { name: "cards: devices in a running pod's record", size: 1000, run: long_record },
    Case {
        name: "cards: nodes searched for a pod of 40 containers that fits none",
        size: 200,
        run: hard_search,
    },
    Case {
        name: "cards: nodes of 16 cards, for 20 topology-aware pods of 8",
        size: 200,
        run: topology_aware,
    },
    Case { name: "cards: sizes of card that nodes register", size: 160, run: card_sizes },
];

const SLICE: &[(&str, &str)] = &[("nvidia.com/gpu", "1"), ("nvidia.com/gpumem", "1000")];
const BARRED_MODELS: &str = "nvidia.com/nouse-gputype";
const BARRED_IDS: &str = "nvidia.com/nouse-gpuuuid";
/// No plugin reads it. A like input carries its long list here.
const UNREAD: &str = "example.com/note";

/// `memory` is given a card's number in the cluster. Links differ from node to node.
fn nodes(count: usize, cards: usize, memory: impl Fn(usize) -> usize) -> Vec<Value> {
    let one = |index: usize| {
        let id = |card: usize| format!("GPU-{index}-{card}");
        let entry = |card| {
            json!({"id": id(card), "index": card, "count": 10, "devmem": memory(index * cards + card),
                   "devcore": 100, "type": "NVIDIA A100", "health": true})
        };
        let links = |from: usize| {
            let scores: Map<_, _> =
                (0..cards).map(|to| (id(to), json!(10 + (index + from * to) % 97))).collect();
            json!({"uuid": id(from), "score": scores})
        };
        node(&format!("n{index}"))
            .annotation("hami.io/node-nvidia-register", &Value::from_iter((0..cards).map(entry)).to_string())
            .annotation("hami.io/node-nvidia-score", &Value::from_iter((0..cards).map(links)).to_string())
            .resource("nvidia.com/gpu", &(10 * cards).to_string())
            .into()
    };
    (0..count).map(one).collect()
}

fn usual_nodes() -> Vec<Value> {
    nodes(200, 8, |_| 16000)
}

/// Gives each node its own amount of CPU, so that none shares another's results.
fn told_apart(mut nodes: Vec<Value>) -> Vec<Value> {
    for (index, node) in nodes.iter_mut().enumerate() {
        node["status"]["allocatable"]["cpu"] = format!("{}m", 8000 + index).into();
    }
    nodes
}

fn slices(count: usize) -> impl Iterator<Item = PodBuilder> {
    (0..count).map(|index| pod(&format!("slice-{index}")).container("main", SLICE))
}

fn names(prefix: &str, count: usize) -> String {
    (0..count).map(|index| format!("{prefix}{index},")).collect()
}

fn key_if_costly(input: Input, key: &str) -> &str {
    if input == Input::Costly { key } else { UNREAD }
}

/// Times `odd` and 20 ordinary slices after it.
fn beside_slices(nodes: Vec<Value>, odd: PodBuilder) -> Run {
    Scheduler::with(nodes).create([odd].into_iter().chain(slices(20)).map(Value::from))
}

fn barred_models(size: usize, input: Input) -> Run {
    let pod = (0..10).fold(pod("odd"), |pod, index| pod.init(&format!("init-{index}"), SLICE));
    let pod = pod.annotation(key_if_costly(input, BARRED_MODELS), &names("m", size));
    beside_slices(usual_nodes(), pod.annotation(key_if_costly(input, BARRED_IDS), "GPU-0-0"))
}

fn barred_ids(size: usize, input: Input) -> Run {
    let ids: String = (0..size).map(|card| format!("GPU-{}-{},", card / 8, card % 8)).collect();
    let pods = slices(20).map(|pod| pod.annotation(key_if_costly(input, BARRED_IDS), &ids).into());
    Scheduler::with(usual_nodes()).create(pods)
}

fn foreign(size: usize, input: Input) -> Run {
    let pod = (0..size).fold(pod("odd"), |pod, index| pod.container(&format!("c{index}"), SLICE));
    let pod = pod.scheduler("other").annotation(key_if_costly(input, BARRED_MODELS), &names("m", 30_000));
    beside_slices(usual_nodes(), pod)
}

/// The slices go to the node of the pod with the record, and each makes the ledger count that node again.
fn long_record(size: usize, input: Input) -> Run {
    let record: String = (0..size).map(|card| format!("GPU-0-{card},NVIDIA,1,0:")).collect();
    let pod = pod("odd").container("main", SLICE).on("n0").with(json!({"status": {"phase": "Running"}}));
    let pod = pod.annotation(key_if_costly(input, "hami.io/vgpu-devices-allocated"), &record);
    beside_slices(nodes(1, 8, |_| 16000), pod)
}

/// The containers have even sizes and the cards odd ones, so they do not fit though their sum would. In the like
/// input, the last container is larger than any card.
fn hard_search(size: usize, input: Input) -> Run {
    let mut sizes: Vec<usize> = (0..39).map(|index| 2800 + 20 * index).collect();
    sizes.push(if input == Input::Costly { 8 * 16000 + 2 - sizes.iter().sum::<usize>() } else { 999_999 });
    let pod = sizes.iter().enumerate().fold(pod("odd"), |pod, (index, size)| {
        pod.container(
            &format!("c{index}"),
            &[("nvidia.com/gpu", "1"), ("nvidia.com/gpumem", &size.to_string())],
        )
    });
    beside_slices(told_apart(nodes(size, 8, |_| 16001)), pod)
}

/// In the like input, the pods ask for `binpack`.
fn topology_aware(size: usize, input: Input) -> Run {
    let policy = if input == Input::Costly { "topology-aware" } else { "binpack" };
    let pods = (0..20).map(|index| {
        let pod = pod(&format!("wide-{index}")).resource("nvidia.com/gpu", "8");
        pod.annotation("hami.io/gpu-scheduler-policy", policy).into()
    });
    Scheduler::with(nodes(size, 16, |_| 16000)).create(pods)
}

/// In the like input, the cards have four sizes.
fn card_sizes(size: usize, input: Input) -> Run {
    let sizes = if input == Input::Costly { size } else { 4 };
    let nodes = told_apart(nodes(200, 8, |card| 16000 + card % sizes));
    Scheduler::with(nodes).create(slices(20).map(Value::from))
}
