//! How fast GPU slices get through the node lock, on many nodes and on one.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use super::replay::{self, Placements};
use super::stopwatch::events_written;
use super::usage::server_cpu_seconds;
use super::workload;
use crate::agents::{Agents, NvidiaVersion, nvidia};
use crate::binary;
use crate::wait::within;
use crate::{Cluster, table};

const SLICES_ON_ONE_NODE: usize = 40;
const LIMIT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Slices {
    /// How many nodes. Each has eight cards, and room for 64 slices.
    #[arg(long, default_value = "200")]
    nodes: NonZeroUsize,
    #[arg(long, default_value = "1000")]
    pods: NonZeroUsize,
    /// How many milliseconds a plugin takes for a pod. The default is the real plugin's time in a burst.
    #[arg(long, default_value = "400")]
    handover_ms: u64,
    /// Of this many runs, each contender's median one is shown. The run on one node is not repeated.
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
}

struct Measurement {
    pods: usize,
    /// From launch to the plugins' last answer.
    seconds: f64,
    /// The time that the plugins spent answering, over all nodes.
    plugin_seconds: f64,
    server_cpu_seconds: f64,
    events: usize,
    placements: Placements,
}

impl Slices {
    pub(super) async fn run(self) {
        binary::path().await;
        let (nodes, pods) = (self.nodes.get(), self.pods.get());
        let delay = Duration::from_millis(self.handover_ms);
        let berth = async |cluster: &Cluster| cluster.berth().spawn().await;
        let mut runs = [Vec::new(), Vec::new()];
        for _ in 0..self.runs.get() {
            let many = measure("berth", nodes, pods, delay, berth).await;
            let replay = async |cluster: &Cluster| replay::run(cluster, &many.placements).await;
            runs[1].push(measure("bare replay", nodes, pods, delay, replay).await);
            runs[0].push(many);
        }
        let [many, bare] = runs.map(|mut runs| {
            runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            runs.swap_remove(runs.len() / 2)
        });
        let one = measure("berth, one node", 1, SLICES_ON_ONE_NODE, delay, berth).await;

        println!("\nSlices onto eight-card nodes whose plugins answer in {delay:?}\n");
        let laps = [("bare replay", &bare), ("berth", &many), ("berth, one node", &one)];
        let columns = [
            "CONTENDER",
            "SLICES",
            "NODES USED",
            "MOST ON A NODE",
            "SECONDS",
            "SLICES/S",
            "EVENTS",
            "SERVER CPU SECONDS",
        ];
        table::print(columns, laps.map(row));
        println!(
            "\nBerth hands over at {:.0}% of the rate of the bare replay.",
            100.0 * bare.seconds / many.seconds
        );
        println!(
            "On one node it takes {:.2} times the plugin's own {:.2} seconds.",
            one.seconds / one.plugin_seconds,
            one.plugin_seconds,
        );
    }
}

/// Runs a contender on a fresh control plane. What `launch` returns is kept until its events are written.
async fn measure<T>(
    name: &str,
    nodes: usize,
    pods: usize,
    delay: Duration,
    launch: impl AsyncFnOnce(&Cluster) -> T,
) -> Measurement {
    eprintln!("{name}: creating {nodes} nodes and {pods} pods");
    let cluster = Cluster::private().await;
    let machine = |index| {
        let machine = nvidia(&workload::node_name(index), NvidiaVersion::V2_9).cards(8, 16000);
        machine.node(|_| workload::worker(index)).answer_delay(delay)
    };
    let agents = Agents::start(&cluster, (0..nodes).map(machine)).await;
    let slice = |index| {
        workload::replica(index).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", "2000")
    };
    cluster.create_all((0..pods).map(slice)).await;

    eprintln!("{name}: binding");
    let (started, before) = (Instant::now(), server_cpu_seconds(&cluster));
    let _contender = launch(&cluster).await;
    let work = within(LIMIT, "every slice to be admitted", || async {
        let work = agents.work();
        if work.pods == pods { Ok(work) } else { Err(format!("{} of {pods}", work.pods)) }
    })
    .await;
    let seconds = (work.last_answer.expect("there are pods") - started).as_secs_f64();
    let server_cpu_seconds = server_cpu_seconds(&cluster) - before;
    eprintln!("{name}: {seconds:.1} s");
    agents.assert_sound().await;
    Measurement {
        pods,
        seconds,
        server_cpu_seconds,
        plugin_seconds: work.busy.as_secs_f64(),
        events: events_written(&cluster, pods).await,
        placements: replay::record(&cluster).await,
    }
}

fn row((name, measure): (&str, &Measurement)) -> [String; 8] {
    [
        name.to_owned(),
        measure.pods.to_string(),
        measure.placements.len().to_string(),
        measure.placements.values().map(Vec::len).max().unwrap_or(0).to_string(),
        format!("{:.2}", measure.seconds),
        format!("{:.0}", measure.pods as f64 / measure.seconds),
        measure.events.to_string(),
        format!("{:.1}", measure.server_cpu_seconds),
    ]
}
