//! How large the page of `top -o html` is for a large cluster, and how soon a browser shows it.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use fastrand::Rng;
use serde_json::{Value, json};

use super::schedulers::quantile;
use crate::programs::{self, Browser};
use crate::{berth_binary, node, pod};

const CARDS: usize = 8;
const MODELS: [(&str, u32); 3] =
    [("NVIDIA A100-SXM4-80GB", 81920), ("NVIDIA L40S", 46068), ("NVIDIA A10", 24576)];
const RUNS: usize = 5;

/// The milliseconds from the start of the navigation until the frame after the next is drawn.
const DRAWN: &str =
    "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";

#[derive(clap::Args)]
pub struct Page {
    /// How many nodes. Each has eight cards.
    #[arg(long, default_value = "5000")]
    nodes: usize,
    /// Each card has from one to this many holders.
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..=10))]
    holders: u32,
    /// How many pods wait, each for its own amount of card memory.
    #[arg(long, default_value = "200")]
    waiting: u32,
    /// Keep the cluster's file and the page in this folder.
    #[arg(long)]
    keep: Option<PathBuf>,
}

impl Page {
    pub(super) async fn run(self) {
        let scratch = tempfile::tempdir().expect("a temporary folder");
        let folder = self.keep.as_deref().unwrap_or(scratch.path());
        let file = folder.join("cluster.json");
        let holders = self.write_cluster(&file).expect("the folder is writable");

        let (berth, began) = (berth_binary().await, Instant::now());
        let output =
            programs::output(&berth, &["top", "-o", "html", "--from", &file.to_string_lossy()]).await;
        let (page, writing) = (output.success(), began.elapsed().as_secs_f64());
        fs::write(folder.join("page.html"), page).expect("the folder is writable");

        let (mut opening, mut searching) = (Vec::new(), Vec::new());
        for _ in 0..RUNS {
            let browser = Browser::start().await;
            browser.open(page).await;
            opening.push(browser.evaluate(DRAWN).await.as_f64().expect("a time"));
            assert!(!browser.texts(".node").await.is_empty(), "no node was drawn");
            let began = Instant::now();
            browser.press("/7").await;
            browser.evaluate(DRAWN).await;
            searching.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        println!(
            "{} nodes, {} cards, {holders} holders and {} waiting pods: {:.1} MB, written in {writing:.1} s.",
            self.nodes,
            self.nodes * CARDS,
            self.waiting,
            page.len() as f64 / 1e6,
        );
        for (what, times) in [("Opening", opening), ("The first search", searching)] {
            let [median, longest] = [0.5, 1.0].map(|share| quantile(times.iter().copied(), share));
            println!("{what} takes {median:.0} ms, and at most {longest:.0} ms in {RUNS} new browsers.");
        }
    }

    /// Ids and names are as long as real ones. Returns the number of holders.
    fn write_cluster(&self, file: &Path) -> std::io::Result<usize> {
        let (mut file, mut rng, mut holders) = (BufWriter::new(File::create(file)?), Rng::with_seed(1), 0);
        let mut write = |object: Value| writeln!(file, "{object}");
        let slice = |rng: &mut Rng, memory: u32| {
            let name = format!(
                "team-{}/inference-api-{:010x}-{:05x}",
                rng.u32(..200),
                rng.u64(..1 << 40),
                rng.u32(..1 << 20)
            );
            pod(&name).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &memory.to_string())
        };
        for at in 0..self.nodes {
            let (name, (model, memory)) =
                (format!("gpu-node-{at:05}.cluster.internal"), MODELS[at % MODELS.len()]);
            let mut cards = Vec::new();
            for index in 0..CARDS {
                let id = format!("GPU-{:036x}", rng.u128(..));
                let count = rng.u32(1..=self.holders);
                for _ in 0..count {
                    let (mib, cores) =
                        (1024 * rng.u32(1..=memory / count / 1024), 10 * rng.u32(..=10 / count));
                    let record = format!("{id},NVIDIA,{mib},{cores}:;");
                    let holder = slice(&mut rng, mib).on(&name).with(json!({"status": {"phase": "Running"}}));
                    write(holder.annotation("hami.io/vgpu-devices-allocated", &record).into())?;
                    holders += 1;
                }
                cards.push(json!({
                    "id": id, "index": index, "count": 10, "devmem": memory, "devcore": 100,
                    "type": model, "health": true,
                }));
            }
            let machine = node(&name).resource("nvidia.com/gpu", &(10 * CARDS).to_string());
            write(machine.annotation("hami.io/node-nvidia-register", &json!(cards).to_string()).into())?;
        }
        (0..self.waiting).try_for_each(|at| write(slice(&mut rng, 81920 - at).into()))?;
        file.flush().map(|()| holders)
    }
}
