//! ResourceQuotas, with the real quota controller and admission.

use berth_e2e::{Cluster, eventually, node, pod};
use http::Method;
use serde_json::json;

use super::doctor::assert_finds;

#[tokio::test]
async fn two_gangs_that_share_out_a_quota_are_told_so_and_the_cure_works() {
    let cluster = Cluster::lease().await;
    let _controller = cluster.controllers("resourcequota");
    let hard = json!({"requests.nvidia.com/gpu": "6", "limits.nvidia.com/gpumem": "8Gi"});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": {"hard": hard}});
    cluster.create_all([json!(node("n").resource("nvidia.com/gpu", "8")), quota]).await;
    let _berth = cluster.berth().start().await;
    let create = async |gang: &str, rank: u32| {
        let member = pod(&format!("{gang}-{rank}")).resource("nvidia.com/gpu", "1").in_gang(gang, 4);
        let reply = cluster.request(Method::POST, "/api/v1/namespaces/default/pods", json!(member)).await;
        reply.map_err(|error| error.to_string())
    };
    eventually("the quota to be counted", || async {
        cluster.get("ResourceQuota", "gpus").await["status"].get("used").cloned()
    })
    .await;
    for rank in 0..3 {
        for gang in ["a", "b"] {
            eventually("a member to be created", || create(gang, rank)).await;
        }
    }
    assert!(create("a", 3).await.unwrap_err().contains("exceeded quota"));
    for member in ["a-0", "b-2"] {
        let message = cluster.waits(member, "ResourceQuota gpus has no room for 1 more").await;
        assert!(message.contains("requests.nvidia.com/gpu is 6, and 6 are used"), "{message}");
    }
    let expected = [
        ("failed quotas: Gang default/a", "Cure: Raise it to 7"),
        ("failed quotas: Gang default/b", "Cure: Raise it to 7"),
        ("warning quotas: ResourceQuota default/gpus", "Cure: Write limits.nvidia.com/gpumem: 8192"),
    ];
    assert_finds(cluster.berth(), &expected).await;

    cluster.patch("ResourceQuota", "gpus", json!({"spec": {"hard": {"requests.nvidia.com/gpu": "7"}}})).await;
    eventually("the last member to be created", || create("a", 3)).await;
    cluster.bound("a-0").await;
}
