//! Card load, through a real Prometheus. The exporters are simulated: node-exporter serves their series from a file.

use std::fs;

use berth_e2e::agents::{
    AscendVersion, Chip, GpuShareVersion, NvidiaVersion, Unit, ascend, gpushare, nvidia,
};
use berth_e2e::programs::{Browser, Monitoring, Server};
use berth_e2e::{Cluster, PodBuilder, eventually, node, pod};
use serde_json::{Value, json};

use super::annotate::{annotator, once};

const ALLOCATED: &str = "hami.io/vgpu-devices-allocated";
const CARD_LOAD: &str = "berth.scheduler/card-load";

struct Exporters {
    url: String,
    folder: tempfile::TempDir,
    _servers: [Server; 2],
}

impl Exporters {
    async fn start(monitoring: &Monitoring, series: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let flag = format!("--collector.textfile.directory={}", folder.path().display());
        let exporter = monitoring.exporter(&["textfile"], &[flag]).await;
        let prometheus = monitoring.prometheus(&[exporter.address], json!([]), json!({})).await;
        let url = format!("http://{}", prometheus.address);
        let exporters = Self { url, folder, _servers: [exporter, prometheus] };
        exporters.export(series);
        exporters
    }

    fn export(&self, series: &str) {
        let [draft, file] = ["draft", "cards.prom"].map(|name| self.folder.path().join(name));
        fs::write(&draft, series).and_then(|()| fs::rename(&draft, file)).unwrap();
    }
}

fn slice(name: &str, mib: u32) -> PodBuilder {
    pod(name).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &mib.to_string())
}

/// Creates a pod on the node `gpu` that has run since 2020, with so much of each of these cards.
async fn hold(cluster: &Cluster, name: &str, cards: &[usize], mib: u32) {
    let record: String = cards.iter().map(|card| format!("GPU-gpu-{card},NVIDIA,{mib},0:")).collect();
    let holder = slice(name, mib).resource("nvidia.com/gpu", &cards.len().to_string());
    cluster.create(holder.on("gpu").annotation(ALLOCATED, &format!("{record};"))).await;
    start(cluster, name, "2020-01-01T00:00:00Z").await;
}

async fn start(cluster: &Cluster, name: &str, at: &str) {
    cluster.patch_status("Pod", name, json!({"status": {"phase": "Running", "startTime": at}})).await;
}

/// Card 0 is scraped twice, and its pod label names the wrong holder. Card 4 has an error's value, and 5 has no series.
const SERIES: &str = r#"
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-gpu-0",gpu="0",Hostname="gpu",namespace="default",pod="napping"} 90
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-gpu-0",gpu="0",Hostname="gpu",job="second"} 90
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-gpu-1",gpu="1",Hostname="gpu"} 2
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-gpu-4",gpu="4",Hostname="gpu"} 2147483632
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-unlisted",gpu="1",Hostname="share"} 40
DCGM_FI_DEV_GPU_UTIL{UUID="GPU-mig",gpu="0",Hostname="mig"} 0
DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-mig",GPU_I_ID="1"} 0.6
DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-mig",GPU_I_ID="2"} 0.1
DCGM_FI_DEV_FB_USED{UUID="GPU-mig",GPU_I_ID="1"} 1000
DCGM_FI_DEV_FB_USED{UUID="GPU-mig",GPU_I_ID="2"} 500
DCGM_FI_DEV_FB_USED{UUID="GPU-gpu-0",job="first"} 7000
DCGM_FI_DEV_FB_USED{UUID="GPU-gpu-0",job="second"} 7000
HostCoreUtilization{deviceuuid="GPU-gpu-2"} 0
HostGPUMemoryUsage{deviceuuid="GPU-gpu-2"} 2097152
hami_host_gpu_utilization_ratio{device_uuid="GPU-gpu-3"} 0
hami_container_device_utilization_ratio{exported_namespace="default",exported_pod="napping",namespace="hami",pod="monitor"} 0
Device_utilization_desc_of_container{podnamespace="default",podname="working",namespace="hami",pod="monitor"} 88
npu_chip_info_utilization{vdie_id="NPU-npu-0",id="0"} 55
npu_chip_info_hbm_used_memory{vdie_id="NPU-npu-0",id="0"} 3000
"#;

#[tokio::test]
async fn top_shows_what_is_used_and_calls_idle_only_what_was_seen_idle_throughout() {
    let (monitoring, cluster) = (Monitoring::install(), Cluster::lease().await);
    let exporters = Exporters::start(&monitoring, SERIES).await;
    let mig = json!([{"id": "GPU-mig", "count": 7, "devmem": 40960, "type": "A100", "mode": "mig", "health": true}]);
    cluster
        .create_all([
            nvidia("gpu", NvidiaVersion::V2_9).cards(6, 16000).registered(),
            node("mig").annotation("hami.io/node-nvidia-register", &mig.to_string()).into(),
            ascend("npu", AscendVersion::A1_4, Chip::ASCEND_910B3).registered(),
            gpushare("share", GpuShareVersion::New, Unit::GiB).cards(2, 16276).registered(),
        ])
        .await;
    for (name, cards) in [
        ("working", &[0][..]),
        ("napping", &[0]),
        ("unreported", &[0]),
        ("forgotten", &[1, 2]),
        ("new", &[2]),
        ("half-seen", &[3, 5]),
        ("garbled", &[4]),
    ] {
        hold(&cluster, name, cards, 4000).await;
    }
    start(&cluster, "new", "2999-01-01T00:00:00Z").await;

    let top = async |flags: &[&str]| {
        cluster.berth().output(&[&["top", "--prometheus-address", &exporters.url], flags].concat()).await
    };
    let idle = |name, cards, peak| json!({"namespace": "default", "name": name, "node": "gpu", "bookedCards": cards, "peakLoad": peak});
    let (forgotten, napping) = (idle("forgotten", 0.5, 0.02), idle("napping", 0.25, 0.0));
    let report_with = async |expected: Value| {
        eventually("the idle holders", || async {
            let report = top(&["--idle-for=2s", "-o=json"]).await.json();
            if report["idleHolders"] == expected { Ok(report) } else { Err(report["idleHolders"].clone()) }
        })
        .await
    };
    let report = report_with(
        json!({"forSeconds": 2, "pods": [forgotten, napping], "unknownPods": 3, "unmeasuredCards": 3}),
    )
    .await;
    let cards = report["nodes"].as_array().unwrap().iter().flat_map(|node| node["cards"].as_array().unwrap());
    assert_eq!(
        Value::from_iter(cards.map(|card| json!([card["load"], card["memoryUsed"]]))).to_string(),
        "[[0.9,7000],[0.02,null],[0.0,2],[0.0,null],[null,null],[null,null],[0.6,1500],[0.55,3000],[null,null],[0.4,null]]"
    );

    let table = top(&["--idle-for=2s"]).await.success().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "Idle for 2s, with a load under 5%: 2 pods that have booked 0.75 cards. The data cannot tell for 3 pods.",
        "default/forgotten gpu 0.5 2%",
        "in use: 90% load, 7000 MiB default/napping 4000 MiB, idle",
    ] {
        assert!(table.contains(part), "{part:?} is not in: {table}");
    }
    let browser = Browser::start().await;
    browser.open(top(&["--idle-for=2s", "-o=html"]).await.success()).await;
    assert_eq!(browser.texts("#idle .find").await, ["default/forgotten", "default/napping"]);
    assert_eq!(browser.texts(".load").await[0], "90% load · 7000 MiB used");
    assert_eq!(browser.texts(".bar b").await, ["idle"; 3]);

    // This Prometheus has not run for an hour.
    assert!(
        top(&[]).await.success().contains("No holder was seen idle for 1h. The data cannot tell for 6 pods.")
    );
    exporters.export(&SERIES.replace("GPU-gpu-1", "GPU-gone"));
    report_with(json!({"forSeconds": 2, "pods": [napping], "unknownPods": 4, "unmeasuredCards": 4})).await;

    let url = exporters.url.clone();
    drop(exporters);
    let down = cluster.berth().output(&["top", "--prometheus-address", &url]).await;
    assert!(down.code == Some(1) && down.stderr.contains("cannot reach Prometheus"), "{down:?}");
}

#[tokio::test]
async fn a_slice_keeps_off_a_card_that_the_annotator_found_busy() {
    let (monitoring, cluster) = (Monitoring::install(), Cluster::lease().await);
    let exporters = Exporters::start(&monitoring, SERIES).await;
    let machine = |name| nvidia(name, NvidiaVersion::V2_9).cards(2, 16000).registered();
    let unseen = machine("unseen");
    cluster.create_all([machine("gpu"), node("plain").into()]).await;
    hold(&cluster, "working", &[0], 12000).await;
    hold(&cluster, "quiet", &[1], 2000).await;
    let predicted = async || {
        let snapshot =
            monitoring.file("snapshot.json", cluster.berth().output(&["snapshot"]).await.success());
        let next = monitoring.file("next.json", &json!(slice("next", 4000)).to_string());
        let report = cluster.berth().output(&["simulate", &snapshot, &next, "-o=json"]).await.json();
        report["pods"][0]["annotations"][ALLOCATED].clone()
    };
    assert_eq!(predicted().await, "GPU-gpu-0,NVIDIA,4000,0:;");

    cluster.create(unseen).await;
    let annotator = annotator(&cluster).await;
    let log = eventually("a round that writes", || async {
        let output = once(&annotator, &exporters.url, &["--card-load"]).await;
        if output.code == Some(0) { Ok(output.stderr) } else { Err(output.stderr) }
    })
    .await;
    assert!(log.contains("card-load: Prometheus has no value for unseen; keeping"), "{log}");
    let written = cluster.annotation("Node", "gpu", CARD_LOAD).await.unwrap();
    assert!(written.starts_with("GPU-gpu-0=0.90,GPU-gpu-1=0.02,2"), "{written}");
    cluster.delete("Node", "unseen").await;
    assert_eq!(predicted().await, "GPU-gpu-1,NVIDIA,4000,0:;");

    let _berth = cluster.berth().start().await;
    cluster.create(slice("next", 4000)).await;
    cluster.bound("next").await;
    assert_eq!(cluster.annotation("Pod", "next", ALLOCATED).await.unwrap(), "GPU-gpu-1,NVIDIA,4000,0:;");
}
