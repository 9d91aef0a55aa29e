//! Preemption on full nodes: many pods beside kube-scheduler, and one large gang with the engine alone.

use std::{num::NonZeroUsize, time::Instant};

use berth_engine::{Decision, Preemption};
use berth_model::{Key, Kind, Object};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::schedulers::{Comparison, Scheduler, quantile, row};
use super::stopwatch::Stopwatch;
use super::workload;
use crate::agents::{NvidiaVersion, nvidia};
use crate::{pod, table};

#[derive(clap::Args)]
pub struct Preempt {
    #[command(flatten)]
    comparison: Comparison,
    #[arg(long, default_value = "1000")]
    pods: NonZeroUsize,
}

impl Preempt {
    /// Two pods fill each node, and each urgent pod needs the room of one. A victim has no grace period.
    pub(super) async fn run(self) {
        let (mut cluster, nodes, pods) =
            (self.comparison.cluster().await, self.comparison.nodes, self.pods.get());
        let spec = json!({"spec": {"terminationGracePeriodSeconds": 0}});
        let victim = |index| workload::bound_replica(pods + index, nodes).cpu("16").with(spec.clone());
        cluster.create_all((0..2 * nodes.get()).map(victim)).await;
        cluster.create_all((0..pods).map(|index| workload::replica(index).cpu("16").priority(100))).await;
        let (backup, schedulers) = (cluster.back_up().await, self.comparison.schedulers());
        let measure = async |scheduler: Scheduler| {
            cluster.restore(&backup).await;
            let stopwatch = Stopwatch::start(&cluster).await;
            let scheduler = scheduler.launch(&cluster).await;
            let (time, usage) = (stopwatch.until_bound(pods).await, scheduler.usage());
            let victims = 2 * nodes.get() + pods - cluster.list("Pod").await.len();
            [pods as f64 / time.as_secs_f64(), victims as f64, usage.cpu_seconds]
        };
        let laps = self.comparison.medians(&schedulers, measure).await;
        println!("\n{pods} pods preempt on {nodes} full nodes\n");
        let rows = schedulers.iter().zip(&laps).map(|(scheduler, lap)| row(scheduler.name(), lap));
        table::print(["SCHEDULER", "PODS/S", "VICTIMS", "CPU SECONDS"], rows);
    }
}

#[derive(clap::Args)]
pub struct GangVictims {
    #[arg(long, default_value = "5000")]
    nodes: usize,
    #[arg(long, default_value = "64")]
    members: usize,
}

const CARDS: usize = 8;
const NODES_PER_BLOCK: usize = 100;

impl GangVictims {
    /// A pod of low priority holds each card.
    pub(super) fn run(self) {
        let (mut planner, now) =
            (berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner, Timestamp::now());
        let decode = |kind, object: Value| Object::from_json(kind, &object.to_string());
        for index in 0..self.nodes {
            let name = workload::node_name(index);
            let worker = workload::worker(index).label("block", &(index / NODES_PER_BLOCK).to_string());
            let machine = nvidia(&name, NvidiaVersion::V2_9).cards(CARDS, 16000).node(|_| worker);
            planner.apply(decode(Kind::NODE, machine.registered()), now);
            for card in 0..CARDS {
                let holder =
                    workload::replica(index * CARDS + card).resource("nvidia.com/gpu", "1").on(&name);
                let holder = holder.annotation(
                    "hami.io/vgpu-devices-allocated",
                    &format!("GPU-{name}-{card},NVIDIA,16000,100:;"),
                );
                planner.apply(
                    decode(Kind::POD, holder.with(json!({"status": {"phase": "Running"}})).into()),
                    now,
                );
            }
        }
        let cases = [
            ("1 card each", 1, ""),
            ("8 cards each", CARDS, ""),
            ("8 cards each, in one block", CARDS, "block"),
        ];
        let rows = cases.map(|(name, cards, topology)| {
            for rank in 0..self.members {
                let member = (pod(&format!("rank-{rank}"))
                    .priority(100)
                    .resource("nvidia.com/gpu", &cards.to_string()))
                .in_gang("job", self.members)
                .annotation("kueue.x-k8s.io/podset-required-topology", topology);
                planner.apply(decode(Kind::POD, member.into()), now);
            }
            let group = planner
                .group_of(planner.cluster().pod(&Key::new("default", "rank-0")).expect("it was applied"));
            let mut victims = 0;
            let run = |_| {
                let started = Instant::now();
                let Decision::Refuse(refusal) = planner.decide(&group, now) else {
                    panic!("the nodes are full")
                };
                let Some(Preemption::Possible(plan, _)) = &refusal.preemption else { panic!("{refusal}") };
                victims = plan.evictions.len();
                started.elapsed().as_secs_f64()
            };
            row(name, &[quantile((0..3).map(run), 0.5), victims as f64])
        });
        println!("\nA gang of {} on {} full nodes, the median of three runs\n", self.members, self.nodes);
        table::print(["MEMBERS", "SECONDS", "VICTIMS"], rows);
    }
}
