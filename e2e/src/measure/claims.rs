//! Berth, kube-scheduler and a bare replay of Berth's writes each allocate the same claims, from the same backup of etcd.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use futures::{StreamExt, stream};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use serde_json::{Value, json};

use super::bare::{IN_FLIGHT, post_binding};
use super::replay::announce;
use super::schedulers::{Comparison, Scheduler, row};
use super::stopwatch::{Stopwatch, events_written};
use super::workload;
use crate::claims::{BY_DRIVER, audit, claim, class, gpu, slice, with};
use crate::{Cluster, table};

#[derive(clap::Args)]
#[command(mut_arg("nodes", |nodes| nodes.default_value("200")))]
pub struct Claims {
    #[command(flatten)]
    comparison: Comparison,
    /// How many pods. Each has a claim of its own, for one device.
    #[arg(long, default_value = "1000")]
    pods: NonZeroUsize,
    /// How many devices each node has.
    #[arg(long, default_value = "8")]
    devices: NonZeroUsize,
}

impl Claims {
    pub(super) async fn run(self) {
        let (nodes, pods, devices) = (self.comparison.nodes.get(), self.pods.get(), self.devices.get());
        assert!(pods <= nodes * devices, "{pods} pods need more than {nodes} nodes of {devices} devices");
        let mut cluster = self.comparison.cluster().await;
        let slices = (0..nodes).map(|index| slice(&workload::node_name(index), (0..devices).map(gpu)));
        cluster.create_all(slices.chain([class()])).await;
        stream::iter(0..pods).for_each_concurrent(IN_FLIGHT, |index| create_user(&cluster, index)).await;
        let backup = cluster.back_up().await;

        // Berth goes first, so that the replay has its writes.
        let schedulers = self.comparison.schedulers().into_iter().rev().map(Some);
        let contenders: Vec<_> = schedulers.chain((!self.comparison.alone).then_some(None)).collect();
        let mut written = Vec::new();
        let measure = async |contender: Option<Scheduler>| {
            cluster.restore(&backup).await;
            let stopwatch = Stopwatch::start(&cluster).await;
            let (time, usage) = match contender {
                Some(scheduler) => {
                    let scheduler = scheduler.launch(&cluster).await;
                    let time = stopwatch.until_bound(pods).await;
                    events_written(&cluster, pods).await;
                    (time, [scheduler.usage().cpu_seconds, scheduler.usage().peak_mib])
                }
                None => {
                    (tokio::join!(stopwatch.until_bound(pods), replay(&cluster, &written)).0, [f64::NAN; 2])
                }
            };
            let claims = cluster.list("ResourceClaim").await;
            let whole = nodes - BTreeSet::from_iter(claims.iter().map(node_of)).len();
            if contender == Some(Scheduler::Berth) {
                assert_eq!(audit(&cluster, BY_DRIVER).await, pods);
                written = claims;
            }
            [pods as f64 / time.as_secs_f64(), whole as f64, usage[0], usage[1]]
        };
        let laps = self.comparison.medians(&contenders, measure).await;

        println!("\n{pods} one-device claims onto {nodes} nodes of {devices} devices");
        println!("At most {} nodes can stay whole.\n", nodes - pods.div_ceil(devices));
        let names = contenders.iter().map(|contender| contender.map_or("bare replay", Scheduler::name));
        let rows = names.zip(&laps).map(|(name, lap)| row(name, lap));
        table::print(["CONTENDER", "PODS/S", "WHOLE NODES", "CPU SECONDS", "PEAK MIB"], rows);
        if let [[rate, _, cpu, memory], [their_rate, _, their_cpu, their_memory], [floor, ..]] = laps[..] {
            println!("\nBerth binds at {:.0}% of the rate of the bare replay.", 100.0 * rate / floor);
            println!(
                "Against kube-scheduler: {:.1} times the rate, 1/{:.1} of the CPU, 1/{:.1} of the memory.",
                rate / their_rate,
                their_cpu / cpu,
                their_memory / memory,
            );
        }
    }
}

/// A pod and its claim, as the claim controller leaves them. The claim has the pod's name.
async fn create_user(cluster: &Cluster, index: usize) {
    let name = workload::pod_name(index);
    let uid = cluster.create(workload::replica(index).claim_from("gpu")).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true});
    cluster.create(with(claim(&name, 1), json!({"metadata": {"ownerReferences": [owner]}}))).await;
    let status = json!({"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}});
    cluster.patch_status("Pod", &name, status).await;
}

fn node_of(claim: &Value) -> &str {
    claim["status"]["allocation"]["devices"]["results"][0]["pool"].as_str().expect("the claim is allocated")
}

/// The baseline: a client that decides nothing and watches nothing. For each claim it writes the finalizer, the
/// allocation and the Binding. The events follow the last Binding, and so are not timed.
async fn replay(cluster: &Cluster, written: &[Value]) {
    let client = cluster.client_as_berth().await;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", "ResourceClaim"));
    let claims = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind);
    let pods = Api::default_namespaced(client.clone());
    let name_of = |claim: &Value| claim["metadata"]["name"].as_str().expect("a claim has a name").to_owned();
    let place = async |claim: &Value| {
        let (name, options) = (name_of(claim), Default::default());
        let finalizers = json!({"metadata": {"finalizers": claim["metadata"]["finalizers"]}});
        claims.patch(&name, &options, &Patch::Merge(finalizers)).await.expect("the claim takes a finalizer");
        let status = Patch::Merge(json!({"status": claim["status"]}));
        claims.patch_status(&name, &options, &status).await.expect("the claim takes its allocation");
        post_binding(&pods, &name, node_of(claim), Value::Null).await;
    };
    stream::iter(written).for_each_concurrent(IN_FLIGHT, place).await;
    let announce = async |claim: &Value| announce(&client, &name_of(claim), node_of(claim)).await;
    stream::iter(written).for_each_concurrent(IN_FLIGHT, announce).await;
}
