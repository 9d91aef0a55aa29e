use berth_e2e::agents::NvidiaVersion::{self, V2_9};
use berth_e2e::agents::{Agents, nvidia};
use berth_e2e::{Cluster, eventually, pod, refusal};
use serde_json::json;

use super::{gpu, slice, start};

#[tokio::test]
async fn a_burst_does_not_overbook_the_last_card_and_a_restart_remembers_it() {
    let (cluster, agents, berth) = start([nvidia("n1", V2_9)]).await;
    cluster.create_all(["a", "b", "c"].map(|name| slice(name, "8000"))).await;
    let waiting = cluster.settled(2).await;
    assert_eq!(
        refusal(&waiting[0]).unwrap(),
        "0/1 nodes are available: The pod needs 8000 MiB on one card; the most free is 0 MiB (nearest: n1). \
         All nodes: 1 node(s) had insufficient card memory."
    );
    agents.assert_sound().await;

    berth.kill().await;
    let _berth = cluster.berth().start().await;
    cluster.create(slice("d", "1")).await;
    cluster.waits("d", "the most free is 0 MiB").await;
}

#[tokio::test]
async fn in_any_order_of_containers_each_gets_its_own_devices_on_every_version() {
    let machine =
        |version| nvidia(&format!("{version:?}").to_lowercase().replace('_', "-"), version).cards(4, 16000);
    let (cluster, agents, _berth) = start(NvidiaVersion::ALL.map(machine)).await;
    let two = [("nvidia.com/gpu", "2"), ("nvidia.com/gpumem", "300"), ("nvidia.com/gpucores", "10")];
    let mut expected = Vec::new();
    for node in cluster.list("Node").await {
        let node = node["metadata"]["name"].as_str().unwrap();
        let here = |shape| {
            pod(&format!("{node}-{shape}"))
                .with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}))
        };
        let shapes = [
            here(0).container("app", &gpu("100")).container("proxy", &[]),
            here(1)
                .init("setup", &[])
                .container("proxy", &[])
                .container("app", &gpu("100"))
                .container("log", &[]),
            here(2).container("pair", &two).container("proxy", &[]).container("app", &gpu("100")),
            here(3)
                .init("warm", &gpu("200"))
                .sidecar("proxy", &[])
                .sidecar("pair", &two)
                .container("app", &gpu("100")),
        ];
        cluster.create_all(shapes).await;
        expected.extend(
            [1, 1, 2, 3].into_iter().enumerate().map(|(shape, served)| (format!("{node}-{shape}"), served)),
        );
    }
    for (pod, served) in expected {
        let grants = agents.admitted(&pod).await;
        assert_eq!(grants.len(), served, "{pod}");
        for (container, grant) in grants {
            let memory: Vec<_> = grant.devices.iter().map(|device| device.memory).collect();
            let asked = match container.as_str() {
                "app" => vec![100],
                "warm" => vec![200],
                _ => vec![300, 300],
            };
            assert_eq!(memory, asked, "{pod}, {container}");
        }
    }
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_bound_pod_gets_the_label_that_hamis_monitor_selects_by() {
    let (cluster, _agents, _berth) = start([nvidia("n1", V2_9)]).await;
    cluster.create(slice("a", "1000")).await;
    let labelled =
        || async { cluster.get("Pod", "a").await["metadata"]["labels"]["hami.io/vgpu-node"] == "n1" };
    eventually("the label", labelled).await;
}

#[tokio::test]
async fn hamis_config_map_is_followed_live() {
    let machine = nvidia("n1", V2_9).resource_name("example.com/card").memory_factor(1024);
    let (cluster, agents, _berth) = start([machine]).await;
    cluster.create(pod("a").container("app", &[("example.com/card", "1"), ("example.com/gib", "3")])).await;
    cluster.waits("a", "Insufficient example.com/gib").await;

    let config = "nvidia: {resourceCountName: example.com/card, resourceMemoryName: example.com/gib, memoryFactor: 1024}";
    let metadata = json!({"namespace": "kube-system", "name": "hami-scheduler-device"});
    let data = json!({"device-config.yaml": config});
    cluster
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .await;
    cluster.bound("a").await;
    let list = cluster.annotation("Pod", "a", "hami.io/vgpu-devices-allocated").await;
    assert_eq!(list.unwrap(), "GPU-n1-0,NVIDIA,3072,0:;");
    assert_eq!(agents.admitted("a").await["app"].devices[0].memory, 3072);
}

#[tokio::test]
async fn a_quota_makes_a_pod_wait_without_calling_for_new_nodes() {
    let (cluster, agents, _berth) = start([nvidia("n1", V2_9).cards(2, 16000)]).await;
    let hard = |mib| json!({"hard": {"limits.nvidia.com/gpumem": mib}});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cards"}, "spec": hard("10000")});
    cluster.create(quota).await;
    cluster.create(slice("a", "6000")).await;
    agents.admitted("a").await;
    cluster.create(slice("b", "6000")).await;
    cluster.waits("b", "ResourceQuota cards allows 10000, and 6000 are booked").await;
    assert_eq!(cluster.get("Pod", "b").await["status"]["conditions"][0]["reason"], "Waiting");

    cluster.patch("ResourceQuota", "cards", json!({"spec": hard("12000")})).await;
    agents.admitted("b").await;
}

#[tokio::test]
async fn a_slice_waits_for_a_registration_while_a_whole_card_goes_by_its_count() {
    let cluster = Cluster::lease().await;
    let mut node = nvidia("n1", V2_9).registered();
    let registration = node["metadata"]["annotations"].take();
    cluster.create(node).await;
    let _berth = cluster.berth().start().await;
    cluster.create_all([slice("slice", "9000"), pod("whole").resource("nvidia.com/gpu", "1")]).await;
    cluster.bound("whole").await;
    assert!(cluster.get("Pod", "whole").await["metadata"]["annotations"].is_null());
    cluster.waits("slice", "had no NVIDIA cards registered for sharing").await;

    cluster.delete("Pod", "whole").await;
    cluster.patch("Node", "n1", json!({"metadata": {"annotations": registration}})).await;
    cluster.bound("slice").await;
    let list = cluster.annotation("Pod", "slice", "hami.io/vgpu-devices-allocated").await;
    assert_eq!(list.unwrap(), "GPU-n1-0,NVIDIA,9000,0:;");
}

#[tokio::test]
async fn a_garbled_registration_is_reported_and_closes_that_node_alone() {
    let cluster = Cluster::lease().await;
    let agents = Agents::start(&cluster, [nvidia("json", V2_9), nvidia("comma", NvidiaVersion::V2_4)]).await;
    let mut garbled = nvidia("garbled", V2_9).registered();
    garbled["metadata"]["annotations"]["hami.io/node-nvidia-register"] = "garbage".into();
    cluster.create(garbled).await;
    let berth = cluster.berth().start().await;

    cluster.create_all(["a", "b", "c"].map(|name| slice(name, "9000"))).await;
    let waiting = cluster.settled(2).await;
    assert!(refusal(&waiting[0]).unwrap().contains("1 node(s) had an unreadable NVIDIA registration"));
    berth.shows(r#"berth_node_problems{kind="unreadable_registration"}"#, 1.0).await;
    berth.logs("Node garbled: hami.io/node-nvidia-register cannot be read").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_waiting_pod_gets_an_init_containers_share_as_soon_as_that_has_finished() {
    let cluster = Cluster::lease().await;
    cluster.create(nvidia("n1", NvidiaVersion::V2_10).registered()).await;
    cluster.create(slice("old", "2000").init("setup", &gpu("12000"))).await;
    let list = "GPU-n1-0,NVIDIA,12000,0:;GPU-n1-0,NVIDIA,2000,0:;";
    cluster.bind("old", "n1", json!({"hami.io/vgpu-devices-allocated": list})).await;
    let _berth = cluster.berth().start().await;
    cluster.create(slice("new", "10000")).await;
    cluster.waits("new", "the most free is 4000 MiB").await;

    let state = json!({"terminated": {"exitCode": 0, "message": "private"}});
    let status = json!({"name": "setup", "image": "app", "imageID": "", "ready": true, "restartCount": 0, "state": state});
    cluster.patch_status("Pod", "old", json!({"status": {"initContainerStatuses": [status]}})).await;
    cluster.bound("new").await;

    let snapshot = cluster.berth().output(&["snapshot"]).await.stdout;
    assert!(snapshot.contains(r#""state":{"terminated":{"exitCode":0}}"#), "{snapshot}");
}
