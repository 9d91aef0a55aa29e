//! Ever-new pods, gangs, claims and slices come and go for long enough to show a memory leak.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use super::churn::churn;
use super::usage::Usage;
use super::workload;
use crate::agents::{Agents, NvidiaVersion, mig};
use crate::claims::{self, BY_DRIVER, audit, class, gpu, slice, template, with};
use crate::{Cluster, PodBuilder, eventually, node, pod};

const SAMPLES: usize = 10;
/// The pods of two teams. The others belong to none.
const LENDER: &str = "lender";
const BORROWER: &str = "borrower";

#[derive(clap::Args)]
pub struct Soak {
    #[arg(long, default_value = "200000")]
    pods: usize,
}

/// What repeats beside the plain pods, each on nodes of its own.
#[derive(Clone, Copy, Debug)]
enum Feature {
    Claims,
    Instances,
    Gangs,
    Reclaims,
    Moves,
}

const FEATURES: [Feature; 5] =
    [Feature::Claims, Feature::Instances, Feature::Gangs, Feature::Reclaims, Feature::Moves];

impl Soak {
    pub(super) async fn run(self) {
        let cluster = Cluster::private().await;
        let (agents, _controller) = (set_up(&cluster).await, cluster.controllers(claims::CONTROLLERS));
        let team =
            |name, guarantee| json!({"name": name, "namespaces": [name], "guarantee": {"cpu": guarantee}});
        let plugins = json!([
            {"name": "Teams", "args": {"teams": [team(LENDER, 8), team(BORROWER, 0)]}},
            {"name": "Defragment", "args": {"afterSeconds": 0, "maxMovesPerHour": 100_000}},
        ]);
        let berth = cluster.berth().settings(json!({"profiles": [{"pluginConfig": plugins}]})).start().await;

        let (rounds, is_done) = (FEATURES.map(|_| Cell::new(0)), Cell::new(false));
        let repeat = async |(feature, rounds): (Feature, &Cell<usize>)| {
            while !is_done.get() {
                feature.round(&cluster, &agents, rounds.get()).await;
                rounds.update(|count| count + 1);
            }
        };
        let sample = async {
            let step = self.pods / SAMPLES;
            for first in (0..SAMPLES).map(|sample| sample * step) {
                let rate = churn(&cluster, first..first + step, Duration::MAX).await;
                let peak = Usage::of(&berth.process).peak_mib;
                let rounds =
                    FEATURES.iter().zip(&rounds).map(|(it, count)| format!("{it:?} {}", count.get()));
                let rounds = Vec::from_iter(rounds).join(", ");
                println!("{} pods, {rate:.0} a second: peak {peak:.1} MiB. {rounds}", first + step);
            }
            is_done.set(true);
        };
        tokio::join!(sample, join_all(FEATURES.into_iter().zip(&rounds).map(repeat)));
        agents.assert_sound().await;
        audit(&cluster, BY_DRIVER).await;
        for cause in ["priority", "guarantee", "move"] {
            let count = berth.metric(&format!(r#"berth_evictions_total{{cause="{cause}"}}"#)).await;
            println!("Evictions for the cause {cause}: {}", count.unwrap_or(0.0));
        }
    }
}

async fn set_up(cluster: &Cluster) -> Agents {
    cluster.create_all((0..100).map(workload::worker)).await;
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    cluster.create_all([LENDER, BORROWER, "other"].map(namespace)).await;
    let template = with(template("gpu", 1), json!({"metadata": {"namespace": "other"}}));
    cluster.create_all([class(), slice("claims-0", (0..8).map(gpu)), template]).await;
    for feature in [Feature::Claims, Feature::Gangs, Feature::Reclaims, Feature::Moves] {
        cluster.create_all((0..2).map(|index| node(&feature.node(index)).with(feature.reserved()))).await;
    }
    let reserve = |node: crate::NodeBuilder| node.with(Feature::Instances.reserved());
    Agents::start(cluster, [mig(&Feature::Instances.node(0), NvidiaVersion::V2_10).node(reserve)]).await
}

impl Feature {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn node(self, index: usize) -> String {
        format!("{}-{index}", self.name())
    }

    /// The label and the taint of its nodes.
    fn reserved(self) -> Value {
        let taints = [json!({"key": "feature", "effect": "NoSchedule"})];
        json!({"metadata": {"labels": {"feature": self.name()}}, "spec": {"taints": taints}})
    }

    fn pod(self, name: &str) -> PodBuilder {
        pod(name).with(json!({"spec": {
            "nodeSelector": {"feature": self.name()},
            "tolerations": [{"key": "feature", "operator": "Exists"}],
            "terminationGracePeriodSeconds": 0,
        }}))
    }

    /// Uses the feature once, with new names, and leaves its nodes empty. A node has 8 CPUs.
    async fn round(self, cluster: &Cluster, agents: &Agents, number: usize) {
        let names = |namespace: &str, role: &str, count| {
            Vec::from_iter(
                (0..count).map(|index| format!("{namespace}/{}-{number}-{role}-{index}", self.name())),
            )
        };
        // The namespaces of the pods that run first and of those that then arrive, and how many there are of each.
        let (running, arriving) = match self {
            Self::Claims | Self::Instances => (("other", 0), ("other", 2)),
            Self::Gangs => (("other", 2), ("other", 2)),
            Self::Reclaims => ((BORROWER, 2), (LENDER, 1)),
            Self::Moves => (("other", 2), ("other", 1)),
        };
        let (mut running, arriving) =
            (names(running.0, "running", running.1), names(arriving.0, "arriving", arriving.1));
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("app-{number}"), "uid": "1", "controller": true});
        let replica =
            |name: &str| self.pod(name).cpu("3").with(json!({"metadata": {"ownerReferences": [owner]}}));
        cluster.create_all(running.iter().zip(0..).map(|(name, at)| replica(name).on(&self.node(at)))).await;
        let arrival = |name: &String| match self {
            Self::Claims => self.pod(name).claim_from("gpu"),
            Self::Instances => {
                self.pod(name).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", "9000")
            }
            Self::Gangs => self.pod(name).cpu("8").priority(10).in_gang(&format!("gang-{number}"), 2),
            Self::Reclaims | Self::Moves => self.pod(name).cpu("8"),
        };
        cluster.create_all(arriving.iter().map(arrival)).await;
        for name in &arriving {
            cluster.bound(name).await;
            match self {
                Self::Instances => _ = agents.admitted(name).await,
                Self::Moves => {
                    let replacement = format!("{}-again", running[0]);
                    cluster.create(replica(&replacement)).await;
                    cluster.bound(&replacement).await;
                    running.push(replacement);
                }
                _ => {}
            }
        }
        for name in running.iter().chain(&arriving) {
            eventually(&format!("pod {name} to be gone"), || async {
                let exists = cluster.try_get("Pod", name).await.is_some();
                if exists {
                    cluster.delete("Pod", name).await;
                }
                !exists
            })
            .await;
        }
        // The plain pods are to have most of the server's time.
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
