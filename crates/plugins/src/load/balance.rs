//! LoadBalance: keeps CPU, memory, network and disk load level across nodes.
//!
//! Imbalance is DRS's measure: the sum, over six resources, of the standard deviation of the nodes' levels.
//! A node scores by how little the pod would raise it there.

use berth_engine::{
    Cluster, CycleContext, Describe, ExtensionPoints, NodeId, NodeReport, NodeSet, PerNode, Plugin,
    Reconcile, ReconcileResult, Score, Scores,
};
use berth_model::{Node, Pod, Quantity, tree::Fault};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    estimator::{self, Column, Correction, Estimator, Metric},
    footprint::Resource,
    policy::{CPU_MEAN, DISK_READ, DISK_WRITE, MEMORY_MEAN, NETWORK_IN, NETWORK_OUT},
    settings::Settings,
};
use crate::config::{Args, Built, per_profile};

const NAME: &str = "LoadBalance";

/// Differences below this are rounding errors, which normalizing must not turn into a preference.
const NEGLIGIBLE: f64 = 1e-12;

/// The rates, in bytes a second, that weigh as much as a node's whole CPU.
#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    network_capacity: Quantity,
    disk_capacity: Quantity,
}

impl Default for Arguments {
    /// A gigabit link and a modest SSD.
    fn default() -> Self {
        let megabytes = |count: u64| Quantity::from_millis(count * 1_000_000_000);
        Self { network_capacity: megabytes(125), disk_capacity: megabytes(250) }
    }
}

/// An estimator for each profile that scores with LoadBalance.
struct LoadBalance(Vec<Option<Estimator>>);

pub(crate) fn build(args: &[Args]) -> Built {
    let estimators = per_profile(args, |args| Ok(args.scores_as(NAME).then_some(new_estimator(args)?)))?;
    Ok(Box::new(LoadBalance(estimators)))
}

fn new_estimator(args: &Args) -> Result<Estimator, Fault> {
    let Arguments { network_capacity, disk_capacity } = args.read(NAME)?;
    let full_scale = |key: &str, capacity: Quantity| match capacity.units() {
        0 => Err(args.locate(NAME, Fault::new("must be above zero").under(key))),
        amount => Ok(Some(amount)),
    };
    let network = full_scale("networkCapacity", network_capacity)?;
    let disk = full_scale("diskCapacity", disk_capacity)?;
    let Settings { policy, zone, footprints } = Settings::read(args)?;
    let metrics = [
        (CPU_MEAN, Resource::Cpu, None),
        (MEMORY_MEAN, Resource::Memory, None),
        (NETWORK_IN, Resource::NetworkIn, network),
        (NETWORK_OUT, Resource::NetworkOut, network),
        (DISK_READ, Resource::DiskRead, disk),
        (DISK_WRITE, Resource::DiskWrite, disk),
    ];
    let metric = |(key, resource, full_scale): (&str, _, Option<_>)| Metric {
        key: key.into(),
        period: policy.period(key),
        correction: Correction::Mean { resource, full_scale },
        // Reports only network and disk, since LoadAware reports CPU and memory.
        reported: full_scale.is_some(),
    };
    Ok(Estimator::new(metrics.map(metric), zone, footprints))
}

/// The distribution of one resource's levels, over the nodes that have a fresh reading.
struct Distribution {
    count: f64,
    mean: f64,
    variance: f64,
}

impl Distribution {
    fn of(column: &Column) -> Self {
        let (levels, count) =
            (|| column.fresh.iter().map(|node| column.levels[node]), column.fresh.len() as f64);
        let mean = levels().sum::<f64>() / count;
        Self { count, mean, variance: levels().map(|level| (level - mean).powi(2)).sum::<f64>() / count }
    }

    /// The change in standard deviation when one node goes up from `level` by `rise`.
    fn change(&self, level: f64, rise: f64) -> f64 {
        let growth = rise * (2.0 * (level - self.mean) + rise * (1.0 - 1.0 / self.count)) / self.count;
        (self.variance + growth).max(0.0).sqrt() - self.variance.sqrt()
    }
}

impl LoadBalance {
    fn estimators(&mut self) -> impl Iterator<Item = &mut Estimator> {
        self.0.iter_mut().flatten()
    }
}

impl Plugin for LoadBalance {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints {
            score: Some(self),
            reconcile: Some(self),
            describe: Some(self),
            ..Default::default()
        }
    }

    fn reads_annotation(&self, key: &str) -> bool {
        self.0.iter().flatten().any(|estimator| estimator.reads(key))
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, now: Timestamp) {
        self.estimators().for_each(|estimator| estimator.node_changed(id, old, new, now));
    }

    fn add_pod(&mut self, _: &Pod, node: NodeId) {
        self.estimators().for_each(|estimator| estimator.pods_changed(node));
    }

    fn remove_pod(&mut self, _: &Pod, node: NodeId) {
        self.estimators().for_each(|estimator| estimator.pods_changed(node));
    }
}

impl Score for LoadBalance {
    /// Scores by the change in imbalance, normalized to 0..=100 because one pod barely changes it in a large
    /// cluster.
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let Some(estimator) = &self.0[cycle.profile] else { return };
        let Some(columns) = estimator.columns(cycle.cluster, cycle.now) else { return };
        let (footprint, mut changes) = (estimator.footprints.expected(cycle.pod), PerNode::default());
        for column in columns.iter().filter(|column| !column.fresh.is_empty()) {
            let (distribution, share) = (Distribution::of(column), column.share(footprint));
            column.add_or_average(nodes, &mut changes, |node| {
                distribution.change(column.levels[node], share(node))
            });
        }
        let extreme = |pick| nodes.iter().map(|node| changes[node]).reduce(pick).unwrap_or_default();
        let [best, worst] = [f64::min, f64::max].map(extreme);
        if worst - best > NEGLIGIBLE {
            nodes.iter().for_each(|node| scores.add(node, (worst - changes[node]) / (worst - best) * 100.0));
        }
    }
}

impl Reconcile for LoadBalance {
    fn reconcile(&self, cluster: &Cluster, node: NodeId, now: Timestamp, result: &mut ReconcileResult) {
        self.0.iter().flatten().for_each(|estimator| estimator.reconcile(cluster, node, now, result));
    }
}

impl Describe for LoadBalance {
    fn remark(&self, cycle: &CycleContext, node: NodeId, remarks: &mut Vec<String>) {
        let Some(estimator) = &self.0[cycle.profile] else { return };
        match estimator.columns(cycle.cluster, cycle.now) {
            Some(columns) => remarks.extend(estimator::problems(&columns, node).map(|problem| problem.text)),
            None => remarks.push("LoadBalance has no effect: no node has load annotations".into()),
        }
    }

    fn report(&self, cluster: &Cluster, node: NodeId, now: Timestamp, report: &mut NodeReport) {
        self.0.iter().flatten().for_each(|estimator| estimator.report(cluster, node, now, |_| None, report));
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;
    use crate::{
        load::{footprint::ANNOTATION, testing::machine},
        testing::{Manifest, World, pod, try_assemble},
    };

    fn balanced(objects: impl IntoIterator<Item = Manifest>) -> World {
        World::with_args(NAME, json!({"networkCapacity": 100, "diskCapacity": 100}), objects)
    }

    fn using(name: &str, footprint: &str) -> Manifest {
        pod(name).annotation(ANNOTATION, &format!("cpu=0,memory=0,{footprint}"))
    }

    #[test]
    fn scores_are_the_imbalance_recomputed_for_each_choice_and_normalized() {
        let deviation = |levels: Vec<f64>| {
            let mean = levels.iter().sum::<f64>() / levels.len() as f64;
            (levels.iter().map(|level| (level - mean).powi(2)).sum::<f64>() / levels.len() as f64).sqrt()
        };
        for seed in 0..20 {
            let mut rng = Rng::with_seed(seed);
            let mut draw = || [(); 2].map(|()| f64::from(rng.u8(1..100)));
            let (rise, rates) = (draw(), [(); 5].map(|()| draw()));
            let node = |at: usize| {
                machine(&format!("n{at}")).reading(NETWORK_IN, rates[at][0], 0).reading(
                    DISK_READ,
                    rates[at][1],
                    0,
                )
            };
            let imbalance = [0, 1, 2, 3, 4].map(|chosen| {
                let level = |at: usize, of: usize| rates[at][of] + if at == chosen { rise[of] } else { 0.0 };
                (0..2).map(|of| deviation((0..5).map(|at| level(at, of)).collect())).sum::<f64>()
            });
            let [best, worst] = [f64::min, f64::max].map(|pick| imbalance.into_iter().reduce(pick).unwrap());
            let incoming = using("a", &format!("networkIn={},diskRead={}", rise[0], rise[1]));
            for (score, imbalance) in balanced((0..5).map(node)).scores(incoming, NAME).iter().zip(imbalance)
            {
                assert!((score - 300.0 * (worst - imbalance) / (worst - best)).abs() < 1e-6, "seed {seed}");
            }
        }
    }

    #[test]
    fn pods_with_equal_requests_go_where_their_own_resource_is_idle() {
        let node =
            |name, network, disk| machine(name).reading(NETWORK_OUT, network, 0).reading(DISK_WRITE, disk, 0);
        let mut world = balanced([node("sending", 60.0, 0.0), node("writing", 0.0, 60.0)]);
        assert_eq!(world.place(using("a", "networkOut=10")), "writing");
        assert_eq!(world.place(using("b", "diskWrite=10")), "sending");
    }

    #[test]
    fn a_pod_counts_as_far_as_the_mean_misses_it_and_is_taken_off_when_it_goes() {
        // Placed a minute before the reading, so four fifths of its 50 are missed: n1 is at 10 + 40.
        let recent = using("recent", "diskWrite=50").bound("n1", 60);
        let node = |name, rate| machine(name).reading(DISK_WRITE, rate, 0);
        let best = |world: &mut World| world.explain(using("a", "diskWrite=1")).nodes[0].name.clone();
        assert_eq!(best(&mut balanced([node("n1", 10.0), node("n2", 51.0), recent.clone()])), "n1");
        let mut world = balanced([node("n1", 10.0), node("n2", 49.0), recent]);
        assert_eq!(best(&mut world), "n2");
        world.apply(node("n2", 1.0));
        world.delete_pod("recent");
        assert_eq!(best(&mut world), "n1");
    }

    #[test]
    fn a_node_without_a_reading_is_neither_first_nor_last() {
        let node = |name, rate| machine(name).reading(NETWORK_IN, rate, 0);
        let mut world = balanced([node("n1", 10.0), machine("n2"), node("n3", 1e300)]);
        let scores = world.scores(using("a", "networkIn=5"), NAME);
        assert!(scores[0] > scores[1] && scores[1] > scores[2], "{scores:?}");
        assert!(world.remarks("n2").contains(NETWORK_IN));
    }

    #[test]
    fn a_capacity_of_zero_is_refused() {
        let profile = json!([{"pluginConfig": [{"name": NAME, "args": {"diskCapacity": 0}}]}]);
        let fault = try_assemble(profile).err().unwrap().to_string();
        assert_eq!(fault, "profiles[0].pluginConfig[0].args.diskCapacity: must be above zero");
    }
}
