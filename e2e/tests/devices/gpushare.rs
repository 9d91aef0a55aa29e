use berth_e2e::agents::GpuShareVersion::{New, Old};
use berth_e2e::agents::{Order, Unit, gpushare};
use berth_e2e::{PodBuilder, pod};

use super::start;

const MEMORY: &str = "aliyun.com/gpu-mem";

fn share(name: &str, amount: &str) -> PodBuilder {
    pod(name).resource(MEMORY, amount)
}

#[tokio::test]
async fn a_pod_gets_the_five_annotations_and_a_card_that_is_not_excluded_in_either_unit() {
    for (version, unit, amount, size) in [(New, Unit::GiB, "3", "15"), (Old, Unit::MiB, "3000", "16276")] {
        let machine = gpushare("n1", version, unit).cards(2, 16276).card(0, |card| card.healthy = false);
        let (cluster, agents, _berth) = start([machine]).await;
        cluster.create(share("a", amount)).await;
        assert_eq!(agents.admitted("a").await["main"].devices[0].id, "1");
        let annotations = cluster.get("Pod", "a").await["metadata"]["annotations"].take();
        let value = |key| annotations[format!("ALIYUN_COM_GPU_MEM_{key}")].as_str().unwrap();
        assert_eq!(["IDX", "POD", "DEV", "ASSIGNED"].map(value), ["1", amount, size, "true"]);
        assert!(value("ASSUME_TIME").parse::<u64>().unwrap() > 1_700_000_000_000_000_000);
        agents.assert_sound().await;
    }
}

#[tokio::test]
async fn pods_of_one_size_take_turns_even_across_a_restart_while_other_sizes_pass() {
    let (cluster, agents, berth) =
        start([gpushare("n1", New, Unit::GiB).cards(3, 16276).order(Order::Reverse)]).await;
    agents.hold("n1");
    cluster.create(share("first", "10")).await;
    agents.queued("n1", 1).await;
    berth.kill().await;
    let _berth = cluster.berth().start().await;
    cluster.create_all([share("twin", "10"), share("other", "4")]).await;
    cluster.bound("other").await;
    cluster.waits("twin", "hand-over").await;

    agents.release("n1");
    let card = async |name| agents.admitted(name).await["main"].devices[0].id.clone();
    assert_ne!(card("first").await, card("twin").await);
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_pod_with_two_gpu_containers_waits_citing_the_plugin() {
    let (cluster, _agents, _berth) = start([gpushare("n1", New, Unit::GiB).cards(2, 16276)]).await;
    cluster.create(pod("a").container("one", &[(MEMORY, "1")]).container("two", &[(MEMORY, "2")])).await;
    cluster.waits("a", "a gpushare plugin that cannot match a pod with aliyun.com/gpu-mem in several").await;
}
