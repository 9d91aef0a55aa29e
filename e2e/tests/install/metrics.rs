use std::collections::{BTreeMap, BTreeSet};

use berth_e2e::agents::{NvidiaVersion, nvidia};
use berth_e2e::{Cluster, pod};

use super::{busy, read};

const MIB: f64 = (1 << 20) as f64;

/// The type and the label names of each metric.
type Families<'a> = BTreeMap<String, (&'a str, BTreeSet<&'a str>)>;

fn scraped(text: &str) -> Families<'_> {
    let mut families = Families::new();
    for block in text.split("# TYPE ").skip(1) {
        let mut lines = block.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        let samples = lines.filter(|line| !line.starts_with('#'));
        let before_values = samples.flat_map(|sample| sample.split('"').step_by(2));
        let labels = before_values.filter_map(|text| text.strip_suffix('=')?.rsplit(['{', ',']).next());
        let name = if kind == "counter" { format!("{name}_total") } else { name.to_owned() };
        families.insert(name, (kind, labels.filter(|label| *label != "le").collect()));
    }
    families
}

/// The cells of the rows that name something.
fn rows(page: &str) -> impl Iterator<Item = Vec<&str>> {
    page.lines()
        .filter(|line| line.starts_with('|') && line.contains('`'))
        .map(|line| line[1..].split('|').collect())
}

fn quoted(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

#[tokio::test]
async fn they_tell_how_the_cluster_stands_and_the_reference_lists_exactly_them() {
    let cluster = Cluster::lease().await;
    let (berth, _agents) = busy::start(&cluster).await;
    let gated = f64::from(berth_e2e::programs::has_since(27, "scheduling gates"));
    for (selector, due) in [
        (r#"berth_pending_pods{reason="Unschedulable",plugin="NodeResourcesFit"}"#, 2.0),
        (r#"berth_pending_pods{reason="SchedulingGated"}"#, gated),
        ("berth_pending_pods", 3.0 + gated),
        (r#"berth_namespace_pending_pods{namespace="default",reason="Unschedulable"}"#, 3.0),
        (r#"berth_pending_cards{family="NVIDIA"}"#, 1.5),
        (r#"berth_namespace_booked_cards{namespace="lab",family="NVIDIA"}"#, 0.5),
        (r#"berth_booked_cards{family="NVIDIA"}"#, 1.0 + 1.25 + 0.5),
        (r#"berth_team_used{team="lab",resource="cards"}"#, 0.5),
        (r#"berth_team_borrowed{team="lab",resource="cards"}"#, 0.25),
        (r#"berth_team_pending_pods{team="<none>"}"#, 3.0),
        (r#"berth_blocked_cards{cause="cordoned"}"#, 1.0),
        (r#"berth_blocked_cards{cause="unhealthy"}"#, 1.0),
        (r#"berth_blocked_cards{cause="stuck-handover"}"#, 1.0),
        (r#"berth_unhealthy_card_pods{node="ailing",card="GPU-ailing-1"}"#, 1.0),
        (r#"berth_incomplete_gangs{namespace="lab"}"#, 1.0),
        (r#"berth_quota_booked{namespace="default",quota="gpu",resource="nvidia.com/gpumem"}"#, 4000.0),
        (r#"berth_quota_allowed{namespace="default",quota="gpu"}"#, 90000.0),
        (r#"berth_evictions_total{cause="priority",namespace="lab"}"#, 1.0),
        // The pod has been tried again since, when `lab/low` left.
        (r#"berth_dry_run_evictions_total{cause="priority",namespace="lab"}"#, 1.0),
        (r#"berth_card_memory_booked_bytes{node="gpu"}"#, 4000.0 * MIB),
        (r#"berth_card_memory_capacity_bytes{node="gpu"}"#, 32000.0 * MIB),
        (r#"berth_card_memory_capacity_bytes{node="shared"}"#, 15.0 * 1024.0 * MIB),
        (r#"berth_card_cores_booked{node="gpu"}"#, 100.0),
        (r#"berth_card_slots_capacity{node="gpu"}"#, 20.0),
        (r#"berth_namespace_card_memory_booked_bytes{namespace="default"}"#, (4000.0 + 3072.0) * MIB),
        (r#"berth_namespace_card_slots_booked{namespace="kube-system"}"#, 1.0),
        (r#"berth_largest_free_slice_bytes{family="NVIDIA"}"#, 16000.0 * MIB),
        (r#"berth_stranded_card_memory_bytes{cause="cores"}"#, 12000.0 * MIB),
        ("berth_idle_cards", 1.0),
        ("berth_load_stale_nodes", 1.0),
        (r#"berth_node_load{metric="cpu_usage_avg_5m"}"#, 0.25),
        (r#"berth_node_problems{kind="overbooked_card"}"#, 1.0),
        (r#"GPUDeviceMemoryAllocated{nodeid="gpu"}"#, 4000.0 * MIB),
        (r#"hami_vgpu_core_allocated_ratio{pod="slice",container_index="0"}"#, 100.0),
        (r#"QuotaUsed{quotanamespace="default",limit="90000"}"#, 4000.0),
    ] {
        berth.shows(selector, due).await;
    }
    assert!(berth.metric(r#"berth_node_lock_age_seconds{node="ailing"}"#).await > Some(170.0));
    let event = cluster.event("lab/member", "DeviceUnhealthy").await;
    assert!(event["type"] == "Warning" && event["message"].to_string().contains("GPU-ailing-1"), "{event}");
    assert_eq!(berth.log().matches("DeviceUnhealthy").count(), 1);

    let (text, page) = (berth.get("/metrics").await.1, read("docs/metrics.md"));
    let (of_hami, ours): (Families, Families) =
        scraped(&text).into_iter().partition(|(_, (_, labels))| labels.contains("zone"));
    let (our_part, hamis_part) = page.split_once("\n## HAMi's gauges").unwrap();
    let documented: Families = rows(our_part)
        .map(|cells| (quoted(cells[0]).collect(), (cells[1].trim(), quoted(cells[2]).collect())))
        .collect();
    for name in ours.keys().chain(documented.keys()) {
        assert_eq!(ours.get(name), documented.get(name), "{name} in a scrape, and in docs/metrics.md");
    }
    let documented = rows(hamis_part).flat_map(|cells| quoted(cells[0]).chain(quoted(cells[1])));
    assert_eq!(BTreeSet::from_iter(documented), of_hami.keys().map(String::as_str).collect());
}

#[tokio::test]
async fn a_node_takes_its_series_with_it_and_its_text_stays_text() {
    let cluster = Cluster::lease().await;
    let machine = nvidia("leaving", NvidiaVersion::V2_10).card(0, |card| card.model = "T4\"} 1\n\\".into());
    cluster.create(machine.registered()).await;
    let holder = pod("holder").resource("nvidia.com/gpu", "1").on("leaving");
    cluster.create(holder.annotation("hami.io/vgpu-devices-allocated", "GPU-leaving-0,NVIDIA,1,0:;")).await;
    let berth = cluster.berth().start().await;
    berth.shows("berth_card_memory_booked_bytes", MIB).await;
    let text = berth.get("/metrics").await.1;
    assert!(text.contains(r#"model="NVIDIA-T4\"} 1\n\\""#) && !text.contains("vGPU"), "{text}");

    cluster.delete("Node", "leaving").await;
    berth.shows("berth_card_info", 0.0).await;
    let text = berth.get("/metrics").await.1;
    assert!(!text.contains("leaving") && !text.contains("NVIDIA"), "{text}");
}
