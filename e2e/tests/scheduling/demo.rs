use berth_e2e::programs;

#[tokio::test]
async fn it_shows_a_refusal_a_shared_card_and_a_burst_that_avoids_the_hot_node() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let args = ["demo", "--page", page.path().to_str().unwrap()];
    let output = programs::output(env!("CARGO_BIN_EXE_berth-e2e").as_ref(), &args).await;
    let shown = output.success().split_whitespace().collect::<Vec<_>>().join(" ");
    for scene in [
        "report waits: 0/3 nodes are available",
        "4000 MiB of a GPU gpu card GPU-gpu-0",
        "5000 MiB of a GPU gpu card GPU-gpu-0",
        "beside a sidecar npu card NPU-npu-0 to container main",
        "through gpushare gpushare card 0",
        "cool 10% 5 warm 30% 3 hot 90% 0",
    ] {
        assert!(shown.contains(scene), "{scene:?} is not in: {shown}");
    }
    assert!(std::fs::read_to_string(page).unwrap().contains("GPU-gpu-0"));
}
