//! Every vendor goes through one story: fill a node, refuse the next pod with the numbers, restart, free a card.

use berth_e2e::agents::NvidiaVersion::{V2_9, V2_10};
use berth_e2e::agents::{Agents, Machine, Vendor, mig, mig_device_config};
use berth_e2e::{Cluster, PodBuilder, eventually, pod};
use serde_json::json;

use super::start;

/// A pod with a sidecar on each side. `limits` is `a=1 b=2`, and each name gets `domain` before it.
fn asking(name: &str, domain: &str, limits: &str) -> PodBuilder {
    let limits = limits.split(' ').filter_map(|limit| limit.split_once('='));
    let limits: Vec<_> = limits.map(|(name, amount)| (format!("{domain}/{name}"), amount)).collect();
    let limits: Vec<_> = limits.iter().map(|(name, amount)| (name.as_str(), *amount)).collect();
    pod(name).init("setup", &[]).container("app", &limits).container("log", &[])
}

/// `fit` pods with these limits fill two cards. The next one's message has `refusal`.
async fn story(machine: Machine, (domain, limits): (&str, &str), fit: usize, refusal: &str) {
    let cluster = Cluster::lease().await;
    cluster.create(mig_device_config()).await;
    let agents = Agents::start(&cluster, [machine.chips(2)]).await;
    let berth = cluster.berth().start().await;
    let names: Vec<_> = (0..fit).map(|number| format!("p{number}")).collect();
    cluster.create_all(names.iter().map(|name| asking(name, domain, limits))).await;
    for name in &names {
        agents.admitted(name).await;
    }
    cluster.create(asking("next", domain, limits)).await;
    cluster.waits("next", refusal).await;
    agents.assert_sound().await;

    berth.kill().await;
    cluster.delete("Pod", "next").await;
    let berth = cluster.berth().start().await;
    cluster.create(asking("later", domain, limits)).await;
    cluster.waits("later", refusal).await;

    let freed = agents.admitted("p1").await.remove("app").unwrap().devices;
    cluster.delete("Pod", "p1").await;
    assert_eq!(agents.admitted("later").await["app"].devices, freed);
    agents.assert_sound().await;
    let (_, metrics) = berth.get("/metrics").await;
    assert!(
        metrics.lines().all(|line| !line.starts_with("berth_node_problems{") || line.ends_with(" 0")),
        "{metrics}"
    );
    assert_eq!(metrics.lines().filter(|line| line.starts_with("berth_card_info{")).count(), 2);
}

macro_rules! stories {
    ($($name:ident: $machine:expr, $asks:expr, $fit:expr, $refusal:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            story($machine, $asks, $fit, $refusal).await;
        }
    )*};
}

stories! {
    cambricon: Vendor::CAMBRICON.machine("n1"), ("cambricon.com", "vmlu=1 mlu.smlu.vmemory=38 mlu.smlu.vcore=10"),
        4, "needs 9728 MiB on one card; the most free is 5120 MiB";
    hygon_dcu: Vendor::HYGON_DCU.machine("n1"), ("hygon.com", "dcunum=1 dcumem=2000 dcucores=40"),
        4, "needs 40 cores on one card; the most free is 20";
    hygon_hcu: Vendor::HYGON_HCU.machine("n1"), ("hygon.com", "hcunum=1 hcumem=15000 hcucores=10"),
        4, "needs 15000 MiB on one card; the most free is 2768 MiB";
    iluvatar: Vendor::ILUVATAR.machine("n1"), ("iluvatar.ai", "BI-V150-vgpu=1 BI-V150.vMem=50"),
        4, "needs 12800 MiB on one card; the most free is 7168 MiB";
    moore_threads: Vendor::MOORE_THREADS.machine("n1"), ("mthreads.com", "vgpu=1 sgpu-memory=64 sgpu-core=2"),
        2, "needs 32768 MiB on one card; the most free is 16384 MiB";
    metax: Vendor::METAX.machine("n1"), ("metax-tech.com", "sgpu=1 vmemory=12 vcore=30"),
        4, "needs 12288 MiB on one card; the most free is 8192 MiB";
    enflame: Vendor::ENFLAME.machine("n1"), ("enflame.com", "drs-gcu=3"),
        4, "needs 3 enflame.com/drs-gcu; the most free is 0";
    kunlunxin_xpu: Vendor::KUNLUNXIN_XPU.machine("n1"), ("kunlunxin.com", "xpu=1"),
        2, "needs 1 kunlunxin.com/xpu; the most free is 0";
    kunlunxin_vxpu: Vendor::KUNLUNXIN_VXPU.machine("n1"), ("kunlunxin.com", "vxpu=1 vxpu-memory=30000"),
        4, "needs 49152 MiB on one card; the most free is 0 MiB";
    aws_neuron: Vendor::AWS_NEURON.machine("n1"), ("aws.amazon.com", "neuroncore=1"),
        4, "needs 1 aws.amazon.com/neuroncore; the most free is 0";
    amd: Vendor::AMD.machine("n1"), ("amd.com", "gpu=1 gpumem=1000 gpucores=40"),
        4, "needs 121 cores on one card; the most free is 62";
    biren: Vendor::BIREN.machine("n1"), ("birentech.com", "gpu=1"),
        2, "needs 1 birentech.com/gpu; the most free is 0";
    vastai: Vendor::VASTAI.machine("n1"), ("vastaitech.com", "va=1"),
        2, "needs 1 vastaitech.com/va; the most free is 0";
    mig_geometries: mig("n1", V2_9), ("nvidia.com", "gpu=1 gpumem=15000"),
        4, "needs 15000 MiB on one card; the most free is 0 MiB";
    mig_placements: mig("n1", V2_10), ("nvidia.com", "gpu=1 gpumem=9000"),
        6, "needs 9000 MiB in one instance; the largest that fits has 4864 MiB";
}

#[tokio::test]
async fn cambricons_lock_is_a_bare_time_and_one_that_was_left_behind_is_cleared() {
    const LOCK: &str = "cambricon.com/dsmlu.lock";
    let machine = Vendor::CAMBRICON.machine("n1").node(|node| node.annotation(LOCK, "2020-01-01T00:00:00Z"));
    let (cluster, agents, _berth) = start([machine]).await;
    let small = |name| asking(name, "cambricon.com", "vmlu=1 mlu.smlu.vmemory=1 mlu.smlu.vcore=1");
    agents.hold("n1");
    cluster.create(small("a")).await;
    agents.queued("n1", 1).await;
    let lock = cluster.annotation("Node", "n1", LOCK).await.unwrap();
    assert!(lock.parse::<jiff::Timestamp>().is_ok() && !lock.starts_with("2020"), "{lock}");
    assert_eq!(cluster.annotation("Node", "n1", super::LOCK).await, None);
    cluster.create(small("b")).await;
    cluster.waits("b", "waits for the node lock").await;
    agents.release("n1");
    agents.admitted("b").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn without_a_lock_the_next_pod_waits_for_the_first() {
    let (cluster, agents, _berth) = start([Vendor::MOORE_THREADS.machine("n1")]).await;
    let small = |name| asking(name, "mthreads.com", "vgpu=1 sgpu-memory=2");
    agents.hold("n1");
    cluster.create(small("a")).await;
    agents.queued("n1", 1).await;
    cluster.create(small("b")).await;
    cluster.waits("b", "another pod's device hand-over").await;
    assert_eq!(cluster.annotation("Node", "n1", super::LOCK).await, None);
    agents.release("n1");
    agents.admitted("b").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_gang_shares_a_vendors_card_and_an_urgent_pod_evicts_from_it() {
    let (cluster, agents, _berth) = start([Vendor::METAX.machine("n1")]).await;
    let half = |name| asking(name, "metax-tech.com", "sgpu=1 vmemory=16 vcore=50");
    let member = |name| half(name).in_gang("g", 2);
    cluster.create_all([member("a"), member("b")]).await;
    agents.admitted("a").await;
    agents.admitted("b").await;
    cluster.create(half("urgent").priority(100)).await;
    let victim = eventually("an eviction", || async {
        let pods = cluster.list("Pod").await;
        pods.into_iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });
    cluster.delete("Pod", victim.await["metadata"]["name"].as_str().unwrap()).await;
    agents.admitted("urgent").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn the_reports_keep_vendors_apart_and_name_a_pod_whose_cards_are_unknown() {
    let machines = [
        mig("mig", V2_10),
        mig("uncut", V2_9),
        Vendor::AMD.machine("amd"),
        Vendor::AWS_NEURON.machine("neuron").chips(2),
        Vendor::ENFLAME.machine("enflame"),
        Vendor::HYGON_DCU.machine("hygon"),
    ];
    let (cluster, agents, berth) = start(machines).await;
    let pods = [
        ("a", "nvidia.com", "gpu=2 gpumem=9000"),
        ("b", "amd.com", "gpu=1 gpumem=49152 gpucores=25"),
        ("c", "aws.amazon.com", "neuroncore=1"),
        ("d", "enflame.com", "drs-gcu=3"),
        ("e", "hygon.com", "dcunum=1 dcumem=2000 dcucores=10"),
    ];
    for (name, domain, limits) in pods {
        cluster.create(asking(name, domain, limits)).await;
        agents.admitted(name).await;
    }
    cluster
        .patch("Pod", "e", json!({"metadata": {"annotations": {"hami.io/dcu-devices-allocated": null}}}))
        .await;
    berth.shows(r#"berth_blocked_cards{cause="unknown-use",family="Hygon"}"#, 1.0).await;
    cluster.create(asking("f", "hygon.com", "dcunum=1 dcumem=2000 dcucores=10")).await;
    cluster.create(asking("g", "enflame.com", "gcu-memory=40")).await;
    cluster.create(asking("h", "nvidia.com", "gpu=1 gpumem=30000")).await;
    cluster.waits("f", "had Hygon cards whose use is unknown").await;
    cluster.waits("g", "needs 40960 MiB on one card").await;
    berth.shows(r#"berth_pending_cards{family="Enflame"}"#, 1.0).await;

    for (command, expected) in [
        ("top", &["2g.10gb", "3g.20gb", "unknown-use"][..]),
        ("doctor", &["the record of pod default/e is missing", "knownMigGeometries has no entry"]),
        ("explain", &["ask for at most 20096 MiB of nvidia.com/gpumem"]),
    ] {
        let output = cluster.berth().output(&[command]).await;
        let text = output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(expected.iter().all(|it| text.contains(it)), "{command}: {text}");
        assert!(!text.contains("ask for 1 enflame.com/drs-gcu"), "that would override the pod's memory");
    }
}
