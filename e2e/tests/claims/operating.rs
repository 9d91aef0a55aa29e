//! The commands and the metrics know the devices, and an older role costs only the pods that have claims.

use berth_e2e::claims::{DRIVER, claim, template};
use berth_e2e::{Proxy, pod};
use serde_json::{Value, json};

use super::giving_back::allocate_elsewhere;
use super::start;

#[tokio::test]
async fn top_the_metrics_and_doctor_show_the_devices_and_one_that_is_in_two_claims() {
    let Some((cluster, _controller)) = start(&[3]).await else { return };
    cluster.create_all([claim("held", 1), claim("wide", 3)]).await;
    let berth = cluster.berth().start().await;
    cluster.create(pod("a").claim("held")).await;
    cluster.bound("a").await;
    cluster.create(pod("b").claim("wide")).await;
    cluster.waits("b", "the most free on one node is 2 of 3").await;
    let labels = format!(r#"{{family="{DRIVER}",model="NVIDIA H100 80GB HBM3"}}"#);
    for (name, value) in [("booked_cards", 1.0), ("idle_cards", 2.0), ("pending_cards", 3.0)] {
        berth.shows(&format!("berth_{name}{labels}"), value).await;
    }
    let top = cluster.berth().output(&["top"]).await;
    assert!(
        ["claim held", "H100", "default/a"].iter().all(|text| top.success().contains(text)),
        "{}",
        top.success()
    );

    allocate_elsewhere(&cluster, "theirs", "n1", "gpu-0").await;
    let doctor = cluster.berth().output(&["doctor", "-o", "json"]).await.stdout;
    assert!(
        doctor.contains("n1/gpu-0 cannot serve all its claims: default/held, default/theirs"),
        "{doctor}"
    );
}

#[tokio::test]
async fn a_snapshot_has_the_devices_and_the_templates_but_no_drivers_configuration() {
    let Some((cluster, _controller)) = start(&[2]).await else { return };
    let mut secretive = template("one", 1);
    secretive["spec"]["spec"]["devices"]["config"] =
        json!([{"opaque": {"driver": DRIVER, "parameters": {"key": "hunter2"}}}]);
    cluster.create(secretive).await;
    let _berth = cluster.berth().start().await;
    cluster.create(pod("a").claim_from("one")).await;
    cluster.bound("a").await;

    let folder = tempfile::tempdir().unwrap();
    let [snapshot, new] =
        ["snapshot.json", "new.json"].map(|name| folder.path().join(name).display().to_string());
    let saved = cluster.berth().output(&["snapshot"]).await;
    assert!(!saved.success().contains("hunter2"));
    std::fs::write(&snapshot, saved.success()).unwrap();
    std::fs::write(&new, Value::from_iter(["b", "c"].map(|name| pod(name).claim_from("one"))).to_string())
        .unwrap();
    let pods =
        cluster.berth().output(&["simulate", &snapshot, &new, "-o", "json"]).await.json()["pods"].take();
    assert_eq!(pods[0]["claims"], json!({"b-one": ["gpu.example.com/n1/gpu-1"]}));
    assert!(pods[1]["message"].as_str().unwrap().contains("for request gpu of claim c-one"), "{pods}");
    let live = cluster.berth().output(&["explain", "--verbose", "-f", &new]).await;
    assert!(live.success().contains("would get gpu.example.com/n1/gpu-1"), "{}", live.success());
}

#[tokio::test]
async fn without_the_right_to_list_slices_only_pods_with_claims_wait() {
    let Some((cluster, _controller)) = start(&[1]).await else { return };
    let proxy = Proxy::start(&cluster).await;
    let forbidden = proxy.on("GET", "/resourceslices").answer(403);
    cluster.create_all([claim("c", 1), pod("a").claim("c").into(), pod("plain").into()]).await;
    let berth = cluster.berth().through(&proxy).start().await;
    cluster.bound("plain").await;
    cluster.waits("a", "Berth may not list resourceslices").await;
    berth.logs("may not list resourceslices").await;
    forbidden.lift();
    cluster.bound("a").await;
}
