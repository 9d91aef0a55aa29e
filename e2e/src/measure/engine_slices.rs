//! GPU slices for the engine alone: the cycle with packing, and the booking. No hand-over is waited for.

use std::time::Instant;

use berth_engine::Decision;
use berth_model::{Kind, Object};
use jiff::Timestamp;
use serde_json::Value;

use super::workload;
use crate::agents::{NvidiaVersion, nvidia};
use crate::pod;

const SIZES: [usize; 7] = [2000, 3000, 4000, 5000, 8000, 11000, 16000];

/// Each case with its decisions a second, on nodes with eight cards.
pub(super) fn rates(nodes: usize, pods: usize) -> [(&'static str, f64); 3] {
    let decode = |kind, json: Value| Object::from_json(kind, &json.to_string());
    let machine = |index| {
        let machine = nvidia(&workload::node_name(index), NvidiaVersion::V2_9).cards(8, 16000);
        decode(Kind::NODE, machine.node(|_| workload::worker(index)).registered())
    };
    let resident = |index| {
        let resident = pod(&format!("resident-{index}")).cpu(&format!("{}m", 100 + index % 8000));
        decode(Kind::POD, resident.on(&workload::node_name(index)).into())
    };
    let slices = |size: fn(usize) -> usize| -> Vec<_> {
        let slice = |index| workload::replica(index).resource("nvidia.com/gpu", "1");
        let slice = |index| slice(index).resource("nvidia.com/gpumem", &size(index).to_string());
        (0..pods).map(|index| decode(Kind::POD, slice(index).into())).collect()
    };
    let alike: Vec<_> = (0..nodes).map(machine).collect();
    let unlike: Vec<_> = alike.iter().cloned().chain((0..nodes).map(resident)).collect();
    let replicas = slices(|index| SIZES[index / workload::REPLICAS % SIZES.len()]);
    let unique = slices(|index| 1000 + index * 7919 % 15000);
    [
        ("GPU slices, 100 of each", rate(&alike, &replicas)),
        ("GPU slices, every node differs", rate(&unlike, &replicas)),
        ("GPU slices, every pod differs", rate(&alike, &unique)),
    ]
}

/// The median of three runs.
fn rate(cluster: &[Object], pods: &[Object]) -> f64 {
    let mut rates = [(); 3].map(|()| {
        let mut planner = berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner;
        let now = Timestamp::now();
        cluster.iter().for_each(|object| planner.apply(object.clone(), now));
        let (objects, started) = (pods.to_vec(), Instant::now());
        for object in objects {
            let decision = super::packing::submit(&mut planner, object, now);
            assert!(matches!(decision, Decision::Place { .. }), "the nodes must have room for every pod");
        }
        pods.len() as f64 / started.elapsed().as_secs_f64()
    });
    rates.sort_by(f64::total_cmp);
    rates[1]
}
