//! A cluster in which every metric has a value.

use std::net::TcpListener;

use berth_e2e::agents::{Agents, GpuShareVersion, NvidiaVersion, Unit, gpushare, nvidia};
use berth_e2e::{Berth, Cluster, NodeBuilder, PodBuilder, node, pod};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

fn minutes_ago(minutes: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(minutes))
}

fn loaded(node: NodeBuilder, minutes: i64) -> NodeBuilder {
    let reading = format!("0.25000,{}", minutes_ago(minutes));
    node.annotation("cpu_usage_avg_5m", &reading).annotation("mem_usage_avg_5m", &reading)
}

fn slice(name: &str, memory: &str, cores: &str) -> PodBuilder {
    let pod = pod(name).resource("nvidia.com/gpu", "1");
    pod.resource("nvidia.com/gpumem", memory).resource("nvidia.com/gpucores", cores)
}

/// | Node | Has |
/// |---|---|
/// | `gpu` | Two cards of 16000 MiB. Pod `slice` holds 4000 MiB and all the cores of one |
/// | `shared` | One gpushare card of 15 GiB. Pod `units` holds 3 |
/// | `ailing` | An overbooked card, a failed one under a gang's only member, a lock of three minutes and stale load |
/// | `cordoned` | A card that nobody holds |
/// | `small` | Pod `lab/low`, which `urgent` has evicted, and `lab/spared`, which `patient` would evict |
pub(crate) async fn start(cluster: &Cluster) -> (Berth, Agents) {
    let gpu = nvidia("gpu", NvidiaVersion::V2_10).cards(2, 16000).node(|node| loaded(node, 0));
    let agents = Agents::start(cluster, [gpu, gpushare("shared", GpuShareVersion::New, Unit::GiB)]).await;
    let cordon = json!({"spec": {"unschedulable": true}});
    cluster
        .create(nvidia("cordoned", NvidiaVersion::V2_10).node(|node| node.with(cordon)).registered())
        .await;
    let ailing = nvidia("ailing", NvidiaVersion::V2_10)
        .cards(2, 16000)
        .card(1, |card| card.healthy = false)
        .node(|node| loaded(node, 60).annotation("hami.io/mutex.lock", &minutes_ago(3)));
    cluster.create(ailing.registered()).await;
    let greedy = pod("kube-system/greedy").resource("nvidia.com/gpu", "1").on("ailing");
    cluster
        .create(greedy.annotation("hami.io/vgpu-devices-allocated", "GPU-ailing-0,NVIDIA,20000,0:;"))
        .await;
    cluster.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lab"}})).await;
    cluster.create(node("small").resource("example.com/a", "1").resource("example.com/b", "1")).await;
    let member = slice("lab/member", "8000", "0")
        .in_gang("job", 2)
        .annotation("hami.io/vgpu-devices-allocated", "GPU-ailing-1,NVIDIA,8000,0:;");
    let [low, spared] = [("lab/low", "example.com/a"), ("lab/spared", "example.com/b")]
        .map(|(name, resource)| pod(name).resource(resource, "1").on("small"));
    cluster.create_all([member.on("ailing"), low, spared]).await;
    let quota = json!({"hard": {"limits.nvidia.com/gpumem": "90000"}});
    cluster
        .create(
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": quota}),
        )
        .await;

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let advisor = json!({"url": format!("http://{}", silent.local_addr().unwrap()), "timeout": "50ms"});
    let lab =
        json!({"name": "lab", "namespaces": ["lab"], "guarantee": {"cards": 0.25}, "max": {"cards": 4}});
    let teams = json!({"name": "Teams", "args": {"teams": [lab]}});
    let config = json!({
        "profiles": [
            {"schedulerName": "berth", "pluginConfig": [{"name": "HAMi", "args": {"metrics": true}}, teams]},
            {"schedulerName": "advised", "pluginConfig": [{"name": "Advisor", "args": advisor}]},
            {"schedulerName": "careful", "pluginConfig": [{"name": "DefaultPreemption", "args": {"reportOnly": true}}]},
        ],
    });
    let berth = cluster.berth().settings(config).start().await;

    let gated = pod("gated").with(json!({"spec": {"schedulingGates": [{"name": "example.com/gate"}]}}));
    let units = pod("units").resource("aliyun.com/gpu-mem", "3");
    let advised = pod("advised").scheduler("advised");
    cluster.create_all([gated, units, advised, slice("slice", "4000", "100"), pod("huge").cpu("99")]).await;
    agents.admitted("slice").await;
    agents.admitted("units").await;
    cluster.bound("advised").await;
    cluster.waits("huge", "Insufficient cpu").await;

    let urgent = pod("urgent").resource("example.com/a", "1").priority(10);
    let patient = pod("patient").resource("example.com/b", "1").priority(10).scheduler("careful");
    let pair = pod("pair").resource("nvidia.com/gpu", "2").resource("nvidia.com/gpumem", "12000");
    cluster.create_all([urgent, patient, pair]).await;
    berth.logs("Evicted lab/low from small to make room for default/urgent.").await;
    berth.logs("Would evict lab/spared from small to make room for default/patient.").await;
    cluster.delete("Pod", "lab/low").await;
    cluster.bound("urgent").await;
    cluster.waits("pair", "nodes are available").await;
    (berth, agents)
}
