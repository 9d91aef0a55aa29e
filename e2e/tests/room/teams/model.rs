//! Random teams and pods on the live engine, with the tests' own account of who holds what. Amounts are in quarters
//! of a card.

use std::collections::BTreeMap;

use berth_e2e::{
    InMemory,
    agents::{NvidiaVersion, nvidia},
    pod,
};
use berth_model::{Kind, Object, Pod, tree};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

/// In MiB.
const QUARTER: i64 = 4000;
const CARDS_PER_NODE: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Team {
    pub(super) parent: Option<usize>,
    pub(super) guarantee: Option<i64>,
    pub(super) max: Option<i64>,
    pub(super) weight: i64,
}

/// What a workload asks for. Its pod is recreated whenever it is evicted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Workload {
    pub(super) team: usize,
    pub(super) priority: i32,
    pub(super) cards: usize,
    /// Of each card.
    pub(super) quarters: i64,
}

impl Workload {
    pub(super) fn size(&self) -> i64 {
        self.cards as i64 * self.quarters
    }
}

pub(super) struct World {
    pub(super) cluster: InMemory,
    pub(super) nodes: usize,
    pub(super) teams: Vec<Team>,
    pub(super) workloads: Vec<Workload>,
    pods: usize,
}

impl World {
    /// Four teams. In every second world, the first is the parent of the next two.
    pub(super) fn random(rng: &mut Rng) -> Self {
        let (nodes, has_parent) = (rng.usize(2..=4), rng.bool());
        let team = |number| {
            let guarantee = (rng.u8(..4) > 0).then(|| rng.i64(0..=3 * nodes as i64));
            let max = (rng.u8(..3) == 0).then(|| guarantee.unwrap_or(0) + rng.i64(0..=8));
            Team { parent: (has_parent && matches!(number, 1 | 2)).then_some(0), guarantee, max, weight: 1 }
        };
        Self::new(nodes, (0..4).map(team).collect())
    }

    pub(super) fn new(nodes: usize, teams: Vec<Team>) -> Self {
        let cards = |quarters: Option<i64>| quarters.map(|it| json!({"cards": format!("{}m", it * 250)}));
        let settings = teams.iter().enumerate().map(|(number, team)| {
            json!({
                "name": format!("t{number}"), "namespaces": [format!("t{number}")], "weight": team.weight,
                "guarantee": cards(team.guarantee), "max": cards(team.max),
                "parent": team.parent.map(|parent| format!("t{parent}")),
            })
        });
        let profile =
            json!({"pluginConfig": [{"name": "Teams", "args": {"teams": Vec::from_iter(settings)}}]});
        let profile = tree::read_strictly(&profile).unwrap();
        let mut planner = berth_plugins::assemble(&[profile], &|_| Ok(None)).unwrap().planner;
        let now = Timestamp::constant(1_893_456_000, 0);
        for number in 0..nodes {
            let node =
                nvidia(&format!("n{number}"), NvidiaVersion::V2_9).cards(CARDS_PER_NODE, 4 * QUARTER as u64);
            planner.apply(Object::from_json(Kind::NODE, &node.registered().to_string()), now);
        }
        Self { cluster: InMemory::new(planner, now), nodes, teams, workloads: Vec::new(), pods: 0 }
    }

    pub(super) fn submit(&mut self, workload: Workload) {
        self.workloads.push(workload);
        self.create_pod(self.workloads.len() - 1);
    }

    /// A pod's name starts with the number of its workload.
    pub(super) fn create_pod(&mut self, number: usize) {
        let Workload { team, priority, cards, quarters } = self.workloads[number];
        self.pods += 1;
        let pod = pod(&format!("t{team}/{number}-{}", self.pods)).priority(priority);
        let pod = pod.resource("nvidia.com/gpu", &cards.to_string());
        self.cluster.create(pod.resource("nvidia.com/gpumem", &(quarters * QUARTER).to_string()));
    }

    pub(super) fn number_of(pod: &Pod) -> usize {
        pod.key.name.split('-').next().unwrap().parse().unwrap()
    }

    pub(super) fn workload(&self, pod: &Pod) -> Workload {
        self.workloads[Self::number_of(pod)]
    }

    /// By name.
    pub(super) fn pods(&self, is_bound: bool) -> Vec<Pod> {
        let pods = self.cluster.planner().cluster().pods().filter(|pod| pod.node.is_some() == is_bound);
        let by_key: BTreeMap<_, _> = pods.map(|pod| (pod.key.clone(), Pod::clone(pod))).collect();
        by_key.into_values().collect()
    }

    pub(super) fn path(&self, team: usize) -> Vec<usize> {
        std::iter::successors(Some(team), |&team| self.teams[team].parent).collect()
    }

    /// What these pods hold for a team and those below it.
    pub(super) fn used(&self, team: usize, pods: &[Pod]) -> i64 {
        let workloads = pods.iter().map(|pod| self.workload(pod));
        workloads.filter(|it| self.path(it.team).contains(&team)).map(|it| it.size()).sum()
    }

    /// Whether a guarantee covers the pods of `team` against another team, while `pods` run and it holds `more` too.
    pub(super) fn is_covered(&self, team: usize, against: usize, pods: &[Pod], more: i64) -> bool {
        let mut apart = self.path(team).into_iter().filter(|team| !self.path(against).contains(team));
        apart.any(|team| self.teams[team].guarantee.is_some_and(|it| self.used(team, pods) + more <= it))
    }

    pub(super) fn is_within_max(&self, team: usize, pods: &[Pod], more: i64) -> bool {
        let is_within =
            |team: usize| self.teams[team].max.is_none_or(|max| self.used(team, pods) + more <= max);
        self.path(team).into_iter().all(is_within)
    }

    /// Whether the workload fits on a node beside these pods.
    pub(super) fn fits(&self, workload: Workload, node: &str, pods: &[Pod]) -> bool {
        let has_room = |index: &usize| {
            let id = format!("GPU-{node}-{index},");
            let holds =
                |pod: &&Pod| pod.annotations.get("hami.io/vgpu-devices-allocated").unwrap().contains(&id);
            pods.iter().filter(holds).map(|pod| self.workload(pod).quarters).sum::<i64>() + workload.quarters
                <= 4
        };
        (0..CARDS_PER_NODE).filter(has_room).count() >= workload.cards
    }
}
