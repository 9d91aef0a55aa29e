//! Reading the openb trace.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    protocol::{Order, Workload},
    world::{Host, Request, Slice},
};

const NODES: &str = "openb_node_list_gpu_node.csv";
const PODS: &str = "openb_pod_list_";
/// The trace counts thousandths of a card.
const CARD: u16 = 1000;

#[derive(Deserialize)]
struct NodeRow {
    cpu_milli: u32,
    memory_mib: u32,
    gpu: u8,
    model: String,
}

#[derive(Deserialize)]
struct PodRow {
    name: String,
    cpu_milli: u32,
    memory_mib: u32,
    num_gpu: u8,
    gpu_milli: u16,
    #[serde(default)]
    gpu_spec: String,
}

/// Every variant in the folder, by name.
pub(super) fn read(folder: &Path) -> Result<Vec<(String, Workload)>> {
    let host = |row: NodeRow| {
        Host::empty(row.cpu_milli.into(), row.memory_mib.into(), &row.model, row.gpu.into(), CARD.into())
    };
    let hosts: Vec<_> = rows(&folder.join(NODES))?.into_iter().map(host).collect();
    ensure!(hosts.iter().any(|host| !host.cards.is_empty()), "{NODES}: no node has a GPU");
    let mut variants = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(name) = file.strip_prefix(PODS).and_then(|rest| rest.strip_suffix(".csv")) {
            let pods = requests(rows(&path)?).with_context(|| path.display().to_string())?;
            let workload = Workload { hosts: hosts.clone(), pods, order: Order::Shuffled, in_percent: false };
            variants.push((name.to_owned(), workload));
        }
    }
    ensure!(!variants.is_empty(), "{} holds no {PODS}*.csv", folder.display());
    variants.sort_by_key(|(name, _)| (name != "default", name.clone()));
    Ok(variants)
}

fn rows<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(path);
    let rows = reader.and_then(|reader| reader.into_deserialize().collect());
    rows.with_context(|| format!("cannot read {}", path.display()))
}

fn requests(mut rows: Vec<PodRow>) -> Result<Vec<Request>> {
    ensure!(rows.iter().any(|row| row.num_gpu > 0), "no pod asks for a GPU");
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    let request = |PodRow { name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec }| {
        let allowed = if num_gpu == 0 { 0..=0 } else { 1..=CARD };
        ensure!(allowed.contains(&gpu_milli), "{name} asks for {gpu_milli} gpu_milli of {num_gpu} GPUs");
        Ok(Request {
            cpu: cpu_milli.into(),
            memory: memory_mib.into(),
            cards: num_gpu.into(),
            share: Slice { memory: gpu_milli.into(), cores: 0 },
            models: gpu_spec.split('|').filter(|model| !model.is_empty()).map(String::from).collect(),
        })
    };
    rows.into_iter().map(request).collect()
}
