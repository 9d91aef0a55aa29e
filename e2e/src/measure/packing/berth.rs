//! Berth as a contender: the production planner with its default configuration, driven as `simulate` drives it.

use std::time::{Duration, Instant};

use berth_engine::{Decision, Placed, Planner};
use berth_model::{Key, Kind, Object};
use berth_plugins::ProfileConfig;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::handovers::Handovers;
use super::world::{CORES, Contender, Host, Placement, Request};
use crate::{node, pod};

const SLOTS: usize = 100;
/// The card memory of the trace's models, in MiB. That of G2 and G3 is not published.
const REAL_SIZES: [(&str, i64); 6] =
    [("T4", 15360), ("P100", 16280), ("V100M16", 16160), ("V100M32", 32510), ("A10", 23028), ("G3", 81920)];
const OTHER_REAL_SIZE: i64 = 40960;

/// Decides a pod, and if it fits, counts it as running on its node.
pub(in crate::measure) fn submit(planner: &mut Planner, pod: Object, now: Timestamp) -> Decision {
    let decision = decide(planner, pod, now);
    if let Decision::Place(plan) = &decision {
        planner.assume(plan, now);
    }
    decision
}

fn decide(planner: &mut Planner, pod: Object, now: Timestamp) -> Decision {
    let key = match &pod {
        Object::Pod(pod) => pod.key.clone(),
        _ => panic!("only pods are submitted"),
    };
    planner.apply(pod, now);
    let pod = planner.cluster().pod(&key).expect("it was just applied").clone();
    planner.decide(&planner.group_of(&pod), now)
}

pub(super) struct Berth {
    pub(super) planner: Planner,
    pub(super) now: Timestamp,
    in_percent: bool,
    /// A number for each distinct request, to name its ReplicaSet.
    owners: FxHashMap<Request, usize>,
    /// `None` if pods start at once.
    pub(super) handovers: Option<Handovers>,
    pub(super) decisions: usize,
    /// The time spent in the planner, without writing and reading JSON.
    pub(super) spent: Duration,
}

impl Berth {
    pub(super) fn new(hosts: &[Host], in_percent: bool) -> Self {
        Self::configured(hosts, in_percent, &[])
    }

    pub(super) fn configured(hosts: &[Host], in_percent: bool, profiles: &[ProfileConfig]) -> Self {
        let mut planner = berth_plugins::assemble(profiles, &|_| Ok(None)).expect("valid profiles").planner;
        let now = Timestamp::now();
        for (number, host) in hosts.iter().enumerate() {
            planner.apply(Object::from_json(Kind::NODE, &as_node(number, host, in_percent).to_string()), now);
        }
        Self {
            planner,
            now,
            in_percent,
            owners: FxHashMap::default(),
            handovers: None,
            decisions: 0,
            spent: Duration::ZERO,
        }
    }

    pub(super) fn as_pod(&mut self, number: usize, request: &Request) -> Value {
        let Request { cpu, memory, cards, share, models } = request;
        let mut pod = pod(&number.to_string()).cpu(&format!("{cpu}m")).memory(&format!("{memory}Mi"));
        let amounts = match self.in_percent {
            true => [("gpumem-percentage", share.memory / 10), ("gpucores", share.memory / 10)],
            false => [("gpumem", share.memory), ("gpucores", share.cores)],
        };
        for (name, amount) in amounts.into_iter().chain([("gpu", *cards as i64)]) {
            if *cards > 0 && amount > 0 {
                pod = pod.resource(&format!("nvidia.com/{name}"), &amount.to_string());
            }
        }
        if !models.is_empty() {
            pod = pod.annotation("nvidia.com/use-gputype", &models.join(","));
        }
        if self.in_percent {
            let next = self.owners.len();
            let name = format!("app-{}", self.owners.entry(request.clone()).or_insert(next));
            let owner = json!({"kind": "ReplicaSet", "name": name, "controller": true});
            pod = pod.with(json!({"metadata": {"ownerReferences": [owner]}}));
        }
        pod.into()
    }
}

/// Nodes and their cards are named by their positions.
fn as_node(number: usize, host: &Host, in_percent: bool) -> Value {
    let real = REAL_SIZES.iter().find(|(model, _)| *model == host.model).map_or(OTHER_REAL_SIZE, |it| it.1);
    let cards = host.cards.iter().enumerate().map(|(index, card)| {
        json!({
            "id": index.to_string(), "index": index, "count": SLOTS, "devcore": CORES, "health": true,
            "devmem": if in_percent { real } else { card.memory }, "type": format!("NVIDIA-{}", host.model),
        })
    });
    node(&number.to_string())
        .cpu(&format!("{}m", host.cpu))
        .memory(&format!("{}Mi", host.memory))
        .resource("pods", "1001")
        .resource("nvidia.com/gpu", &(SLOTS * host.cards.len()).to_string())
        .annotation("hami.io/node-nvidia-register", &Value::from_iter(cards).to_string())
        .into()
}

pub(super) fn as_placement(placed: &Placed) -> Placement {
    let Placed { node_name, assignment, .. } = placed;
    let position = |name: &str| name.parse().expect("it is named by its position");
    let list = assignment.annotations.get("hami.io/vgpu-devices-allocated").unwrap_or_default();
    let cards = list.split(':').filter_map(|entry| entry.split_once(',')).map(|(id, _)| position(id));
    Placement { host: position(node_name), cards: cards.collect() }
}

impl Contender for Berth {
    fn place(&mut self, number: usize, request: &Request, _: &[Host]) -> Option<Placement> {
        let pod = Object::from_json(Kind::POD, &self.as_pod(number, request).to_string());
        let started = Instant::now();
        let decision = match &mut self.handovers {
            None => submit(&mut self.planner, pod, self.now),
            Some(handovers) => {
                handovers.advance(number, &mut self.planner, self.now);
                let decision = decide(&mut self.planner, pod, self.now);
                if let Decision::Place(plan) = &decision {
                    handovers.join(number, plan, &mut self.planner, self.now);
                }
                decision
            }
        };
        self.spent += started.elapsed();
        self.decisions += 1;

        let Decision::Place(plan) = decision else { return None };
        plan.placements.first().map(as_placement)
    }

    fn depart(&mut self, number: usize, _: usize, _: &[Host]) {
        self.planner.delete(Kind::POD, &Key::new("default", number.to_string()), self.now);
    }
}
