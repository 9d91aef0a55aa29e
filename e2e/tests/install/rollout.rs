//! Releases of the chart on a real API server. The tests run the scheduler's process in place of a kubelet.

use berth_e2e::{Cluster, node, pod};
use serde_json::{Value, json};

use super::render::{Values, chart, helm, remove_shipped_roles};
use super::{example, read};

async fn release(cluster: &Cluster, values: impl ToString) {
    let values = Values::new(values);
    let args = [chart(), "--install".into(), "--reset-values".into(), values.flag()];
    helm(cluster.kubeconfig(), "upgrade", &args).await.success();
}

/// The Deployment's strategy after a release with two replicas and this configuration.
async fn strategy(cluster: &Cluster, names: &[&str], election: Value) -> Value {
    let profiles: Vec<_> = names.iter().map(|name| json!({"schedulerName": name})).collect();
    let config = json!({"profiles": profiles, "leaderElection": election});
    release(cluster, json!({"config": config, "highAvailability": {"enabled": true}})).await;
    cluster.get("Deployment", "berth/berth").await["spec"]["strategy"]["type"].take()
}

async fn take(cluster: &Cluster, lease: &str) {
    cluster.patch("Lease", lease, json!({"spec": {"holderIdentity": "leader"}})).await;
}

#[tokio::test]
async fn old_pods_stop_first_unless_their_leader_holds_a_lease_that_the_new_ones_need() {
    let cluster = Cluster::lease().await;
    remove_shipped_roles(&cluster).await;
    assert_eq!(strategy(&cluster, &["berth"], json!({})).await, "RollingUpdate");
    take(&cluster, "berth/berth").await;
    // Berth creates a Lease that is missing, and Helm refuses to take over what it did not create.
    let metadata = json!({"namespace": "berth", "name": "hami-scheduler"});
    cluster
        .create(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
        .await;
    assert_eq!(strategy(&cluster, &["hami-scheduler", "berth"], json!({})).await, "RollingUpdate");

    assert_eq!(strategy(&cluster, &["gpu"], json!({})).await, "Recreate");
    take(&cluster, "berth/gpu").await;
    assert_eq!(strategy(&cluster, &["gpu"], json!({"resourceName": "custom"})).await, "RollingUpdate");
    assert_eq!(strategy(&cluster, &["gpu"], json!({"resourceNamespace": "default"})).await, "Recreate");
    helm(cluster.kubeconfig(), "uninstall", &[]).await.success();
}

#[tokio::test]
async fn the_releases_account_leads_with_leases_and_a_device_configuration_in_another_namespace() {
    let cluster = Cluster::lease().await;
    remove_shipped_roles(&cluster).await;
    let hami = json!({"name": "HAMi", "args": {"deviceConfigMap": "default/devices"}});
    let config =
        json!({"leaderElection": {"resourceNamespace": "default"}, "profiles": [{"pluginConfig": [hami]}]});
    release(&cluster, json!({"config": config})).await;

    let file = cluster.get("ConfigMap", "berth/berth").await["data"]["config.yaml"].take();
    let berth = cluster.berth().config(file.as_str().unwrap()).args(["--leader-elect"]).start().await;
    cluster.create(node("n1")).await;
    cluster.create(pod("a")).await;
    cluster.bound("a").await;
    berth.logs("holds the Lease default/berth").await;
    berth.terminate().await;
    helm(cluster.kubeconfig(), "uninstall", &[]).await.success();
    assert_eq!(cluster.try_get("Lease", "default/berth").await, None);
}

#[tokio::test]
async fn the_migrations_values_give_berth_cranes_policy() {
    let cluster = Cluster::lease().await;
    remove_shipped_roles(&cluster).await;
    let policy = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "berth", "name": "load-policy"},
        "data": {"policy.yaml": read("config/crane/policy.yaml")},
    });
    cluster.create(policy).await;
    release(&cluster, example("docs/migration.md", "policyConfigPath")).await;
    // A snapshot has the files that the deployed configuration names, read through the pod's mounts.
    let snapshot = cluster.berth().output(&["snapshot"]).await;
    assert!(snapshot.success().contains("DynamicSchedulerPolicy"), "{snapshot:?}");
    helm(cluster.kubeconfig(), "uninstall", &[]).await.success();
}
