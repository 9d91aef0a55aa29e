//! What a scrape of a large cluster costs, and how much it delays a pod.

use std::net::SocketAddr;
use std::time::Instant;

use http::Method;
use serde_json::json;

use super::schedulers::{quantile, row};
use super::stopwatch::Stopwatch;
use super::usage::Usage;
use super::workload::node_name;
use crate::agents::{NvidiaVersion, nvidia};
use crate::{Cluster, PodBuilder, loopback, pod, table};

const CARDS: usize = 8;
const SCRAPES: usize = 5;

#[derive(clap::Args)]
pub struct Scrape {
    /// How many nodes. Each has eight cards, and a pod with a slice of four of them.
    #[arg(long, default_value = "5000")]
    nodes: usize,
    /// How many pods to time, one after another, without scrapes and again during them.
    #[arg(long, default_value = "200", value_parser = clap::value_parser!(u32).range(1..))]
    pods: u32,
    /// Also export HAMi's gauges.
    #[arg(long)]
    hami: bool,
}

impl Scrape {
    pub(super) async fn run(self) {
        let cluster = Cluster::private().await;
        let names = || (0..self.nodes).map(node_name);
        let machine = |name: String| nvidia(&name, NvidiaVersion::V2_10).cards(CARDS, 16000).registered();
        cluster.create_all(names().map(machine)).await;
        cluster.create_all(names().map(holder)).await;
        let profile = json!({"pluginConfig": [{"name": "HAMi", "args": {"metrics": self.hami}}]});
        let berth = cluster.berth().settings(json!({"profiles": [profile]})).start().await;
        let address = berth.address();

        let quiet = self.delays(&cluster, "quiet").await;
        let (before, mut times, mut text) = (Usage::of(&berth.process), Vec::new(), String::new());
        for _ in 0..SCRAPES {
            let began = Instant::now();
            text = scrape(address).await;
            times.push(milliseconds_since(began));
        }
        let after = Usage::of(&berth.process);
        assert_eq!(
            text.lines().filter(|line| line.starts_with("berth_card_info")).count(),
            self.nodes * CARDS
        );
        let scraping = tokio::spawn(async move {
            loop {
                scrape(address).await;
            }
        });
        let scraped = self.delays(&cluster, "scraped").await;
        assert!(!scraping.is_finished(), "a scrape failed");
        scraping.abort();

        println!(
            "\n{} nodes of {CARDS} cards: a scrape has {} series in {:.0} MB, and takes {:.0} ms and {:.2} s of CPU.",
            self.nodes,
            text.lines().filter(|line| !line.starts_with('#')).count(),
            text.len() as f64 / 1e6,
            quantile(times, 0.5),
            (after.cpu_seconds - before.cpu_seconds) / SCRAPES as f64,
        );
        println!(
            "Peak memory is {:.0} MiB before the scrapes and {:.0} MiB after.\n",
            before.peak_mib, after.peak_mib
        );
        let rows = [row("no scrapes", &quiet), row("scrapes without pause", &scraped)];
        table::print(["MS FROM CREATION TO BOUND", "MEDIAN", "P99", "LONGEST"], rows);
    }

    /// The median, the 99th percentile and the longest.
    async fn delays(&self, cluster: &Cluster, prefix: &str) -> [f64; 3] {
        let (mut stopwatch, mut delays) = (Stopwatch::start(cluster).await, Vec::new());
        for index in 0..self.pods {
            let began = Instant::now();
            cluster.create(pod(&format!("{prefix}-{index}")).cpu("100m")).await;
            stopwatch.next_bound().await;
            delays.push(milliseconds_since(began));
        }
        [0.5, 0.99, 1.0].map(|share| quantile(delays.iter().copied(), share))
    }
}

fn milliseconds_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

fn holder(node: String) -> PodBuilder {
    let slices: String = (0..CARDS / 2).map(|card| format!("GPU-{node}-{card},NVIDIA,4000,25:")).collect();
    let holder = pod(&format!("kube-system/{node}")).on(&node).label("hami.io/vgpu-node", &node);
    let holder = holder.resource("nvidia.com/gpu", &(CARDS / 2).to_string());
    holder.annotation("hami.io/vgpu-devices-allocated", &format!("{slices};"))
}

async fn scrape(address: SocketAddr) -> String {
    let (_, text) = loopback::fetch(Method::GET, address, "/metrics", String::new()).await.expect("a reply");
    assert!(text.ends_with("# EOF\n"), "the scrape is cut short");
    text
}
