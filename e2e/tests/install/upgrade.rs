//! The last release and this one, each with its own manifests. They build that release from the repository's history,
//! so they run only when asked for: `cargo test --workspace --test e2e upgrade -- --ignored`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_e2e::agents::{
    Agents, AscendVersion, Chip, GpuShareVersion, NvidiaVersion, Unit, ascend, gpushare, nvidia,
};
use berth_e2e::{Berth, Cluster, PodBuilder, berth_binary, documents, pod, programs, repository};
use serde_json::{Value, json};

const RELEASE: &str = "ec8405b448dea2b6e3d5f708ec2175b0e7273de6";

const NODES: [&str; 3] = ["hami", "ascend", "gpushare"];
/// The pods of each vendor in one wave. Three waves fit.
const WAVE: usize = 4;

/// A checkout, and the binary that was built from it.
struct Release {
    checkout: PathBuf,
    program: PathBuf,
}

async fn releases() -> [Release; 2] {
    let checkout = programs::earlier_berth(RELEASE);
    let program = checkout.join("berth");
    [Release { checkout, program }, Release { checkout: repository().into(), program: berth_binary().await }]
}

impl Release {
    /// Applies its manifests, and runs its Deployment's command in place of a kubelet.
    async fn roll_out(&self, cluster: &Cluster) -> Berth {
        cluster.kubectl(&["apply", "-k", self.checkout.join("manifests").to_str().unwrap()]).await.success();
        let spec = cluster.get("Deployment", "berth/berth").await["spec"]["template"]["spec"].take();
        let name = format!("berth/{}", spec["volumes"][0]["configMap"]["name"].as_str().unwrap());
        let file = cluster.get("ConfigMap", &name).await["data"]["config.yaml"].take();
        let mut config = documents(file.as_str().unwrap()).remove(0);
        // A pod's default is its own namespace.
        config["leaderElection"]["resourceNamespace"] = "berth".into();
        let args: Vec<String> = serde_json::from_value(spec["containers"][0]["args"].clone()).unwrap();
        let flags =
            args.into_iter().skip(1).filter(|it| !it.starts_with("--config") && !it.starts_with("--listen"));
        cluster.berth().program(&self.program).settings(config).args(flags).start().await
    }

    async fn json(&self, args: &[&str]) -> Value {
        programs::output(&self.program, &[args, &["-o", "json"]].concat()).await.json()
    }
}

async fn agents(cluster: &Cluster) -> Agents {
    let machines = [
        nvidia(NODES[0], NvidiaVersion::V2_9).cards(6, 16000),
        ascend(NODES[1], AscendVersion::A1_2, Chip::ASCEND_310P).chips(12),
        gpushare(NODES[2], GpuShareVersion::New, Unit::GiB).cards(6, 16276),
    ];
    Agents::start(cluster, machines.map(|it| it.answer_delay(Duration::from_millis(50)))).await
}

fn wave(number: usize) -> impl Iterator<Item = PodBuilder> {
    (0..WAVE).flat_map(move |index| {
        let pod = |vendor| pod(&format!("{vendor}-{number}-{index}"));
        [
            pod("hami").resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", "7000"),
            pod("ascend").resource("huawei.com/Ascend310P", "1"),
            pod("gpushare").resource("aliyun.com/gpu-mem", "7"),
        ]
    })
}

#[tokio::test]
#[ignore = "builds the last release"]
async fn each_takes_over_from_the_other_in_the_middle_of_a_burst() {
    let [old, new] = releases().await;
    for is_killed in [false, true] {
        let cluster = Cluster::private().await;
        let agents = agents(&cluster).await;
        let mut leader = old.roll_out(&cluster).await;
        for (number, next) in [&new, &old, &new].into_iter().enumerate() {
            // On each node one hand-over is under way, and more pods are booked behind it.
            NODES.iter().for_each(|node| agents.hold(node));
            cluster.create_all(wave(number)).await;
            for node in NODES {
                agents.queued(node, 1).await;
            }
            let standby = next.roll_out(&cluster).await;
            assert!(standby.get("/readyz").await.1.starts_with("standby: "));
            assert_eq!(leader.metric("leader_election_master_status").await, Some(1.0));

            if is_killed {
                leader.kill().await;
            } else {
                assert!(leader.terminate().await.success());
            }
            standby.shows("leader_election_master_status", 1.0).await;
            leader = standby;
            NODES.iter().for_each(|node| agents.release(node));
            cluster.settled((number + 1) * WAVE * NODES.len()).await;
            agents.assert_sound().await;
        }
        cluster.create_all(wave(3)).await;
        assert_eq!(cluster.settled(3 * WAVE * NODES.len()).await.len(), WAVE * NODES.len());
        agents.assert_sound().await;
        assert_eq!(cluster.get("Lease", "berth/berth").await["spec"]["leaseTransitions"], 3);
    }
}

/// Whether `new` has every key of `old`, with the same value.
fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) => old.iter().all(|(key, value)| keeps(value, &new[key])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps(old, new))
        }
        _ => old == new,
    }
}

#[tokio::test]
#[ignore = "builds the last release"]
async fn the_last_releases_snapshot_shows_the_same_cards_and_holders() {
    let ([old, new], cluster) = (releases().await, Cluster::private().await);
    let (agents, _berth) = (agents(&cluster).await, old.roll_out(&cluster).await);
    cluster.create_all(wave(0).chain([pod("huge").cpu("999")])).await;
    cluster.settled(WAVE * NODES.len()).await;
    agents.assert_sound().await;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cluster.berth().program(&old.program).output(&["snapshot"]).await.success())
        .unwrap();
    let top = ["top", "--from", file.path().to_str().unwrap()];
    let (before, after) = (old.json(&top).await, new.json(&top).await);
    assert_eq!(before["nodes"].as_array().unwrap().len(), NODES.len());
    // That release's `namespaces` wrongly added up the memory of different vendors.
    for key in ["nodes", "models"] {
        assert!(keeps(&before[key], &after[key]), "{}\n{}", before[key], after[key]);
    }
    assert!(keeps(&json!({"pods": [{"name": "huge"}]}), &new.json(&["explain", top[1], top[2]]).await));
}

#[tokio::test]
#[ignore = "builds the last release"]
async fn the_last_releases_configurations_open_with_no_new_warning() {
    let [old, new] = releases().await;
    let path = |file: &str| Path::join(&old.checkout, file).display().to_string();
    for file in [
        "manifests/config.yaml",
        "config/advisor.yaml",
        "config/crane/scheduler.yaml",
        "config/extender.yaml",
        "config/load-balance.yaml",
        "config/profiles.yaml",
    ] {
        let args = ["simulate", "--config", &path(file), &path("config/example/cluster.yaml")];
        let (before, after) =
            (programs::output(&old.program, &args).await, programs::output(&new.program, &args).await);
        after.success();
        assert!(after.stderr.lines().count() <= before.stderr.lines().count(), "{before:?}\n{after:?}");
    }
}
