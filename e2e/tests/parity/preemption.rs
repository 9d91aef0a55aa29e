//! Preemption from start to end. With no kubelet, a victim stays terminating until the test removes it.

use berth_e2e::agents::{Agents, NvidiaVersion, nvidia};
use berth_e2e::{Cluster, PodBuilder, Proxy, eventually, node, pod, refusal};
use serde_json::{Value, json};

use super::helpers::{items, requiring, slice, text};

const KEPT: &str = "1 node(s) had their room kept for a preempting pod";

fn running_pod(name: &str, priority: i32, cpu: &str) -> PodBuilder {
    pod(name).label("app", name).priority(priority).cpu(cpu).on("n1")
}

fn urgent(cpu: &str) -> PodBuilder {
    pod("urgent").priority(100).cpu(cpu)
}

/// One node of 8 CPUs, filled by two pods.
async fn full_cluster() -> Cluster {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1").cpu("8")).await;
    cluster.create_all([running_pod("low", 10, "4"), running_pod("mid", 20, "4")]).await;
    cluster
}

async fn terminating(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list("Pod").await;
    let pods = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    pods.map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
}

async fn first_victim(cluster: &Cluster) -> String {
    eventually("a pod to be evicted", || async { terminating(cluster).await.pop() }).await
}

async fn nominated(cluster: &Cluster, pod: &str) -> Value {
    cluster.get("Pod", pod).await["status"]["nominatedNodeName"].take()
}

#[tokio::test]
async fn a_victim_is_marked_told_and_given_its_grace_and_the_preemptor_is_nominated() {
    let cluster = full_cluster().await;
    let _berth = cluster.berth().start().await;
    let preemptor = cluster.create(urgent("4")).await;
    cluster.waits("urgent", "preemption: there will be room on n1").await;
    assert_eq!(nominated(&cluster, "urgent").await, "n1");

    let (event, uid) = (cluster.event("low", "Preempted").await, text(&preemptor["metadata"]["uid"]));
    assert_eq!(event["message"], format!("Preempted by pod {uid} on node n1"));
    assert_eq!([&event["type"], &event["action"], &event["related"]["uid"]], ["Normal", "Preempting", uid]);
    let victim = cluster.get("Pod", "low").await;
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 30);
    let mark = items(&victim["status"]["conditions"]).find(|it| it["type"] == "DisruptionTarget").unwrap();
    assert_eq!(
        [&mark["status"], &mark["reason"], &mark["message"]],
        ["True", "PreemptionByScheduler", "berth: preempting to accommodate a higher priority pod"]
    );

    cluster.delete("Pod", "low").await;
    assert_eq!(cluster.bound("urgent").await, "n1");
    assert_eq!(terminating(&cluster).await, [""; 0]);
}

#[tokio::test]
async fn the_room_is_kept_through_a_restart_and_given_up_with_the_preemptor() {
    let cluster = full_cluster().await;
    let berth = cluster.berth().start().await;
    cluster.create(urgent("8")).await;
    cluster.waits("urgent", "there will be room on n1").await;
    cluster.event("low", "Preempted").await;
    berth.kill().await;

    cluster.delete("Pod", "low").await;
    cluster.create(pod("small").cpu("1")).await;
    let _berth = cluster.berth().start().await;
    cluster.waits("small", KEPT).await;
    cluster.delete("Pod", "urgent").await;
    assert_eq!(cluster.bound("small").await, "n1");
}

#[tokio::test]
async fn a_higher_priority_takes_a_nomination_over_and_evicts_nobody_else() {
    let cluster = Cluster::lease().await;
    cluster.create_all([Value::from(node("n1").cpu("4")), running_pod("low", 10, "4").into()]).await;
    let _berth = cluster.berth().start().await;
    cluster.create(urgent("4")).await;
    cluster.waits("urgent", "there will be room on n1").await;
    cluster.create(pod("critical").priority(200).cpu("4")).await;
    cluster.waits("critical", "there will be room on n1").await;
    cluster.waits("urgent", "would not make room").await;
    assert_eq!(nominated(&cluster, "urgent").await, Value::Null);
    cluster.delete("Pod", "low").await;
    assert_eq!(cluster.bound("critical").await, "n1");
}

#[tokio::test]
async fn a_budget_that_the_real_controller_keeps_turns_the_choice_to_a_more_important_pod() {
    let cluster = full_cluster().await;
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    cluster.patch_status("Pod", "low", ready).await;
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "low"}}});
    let kind = "PodDisruptionBudget";
    cluster
        .create(json!({"apiVersion": "policy/v1", "kind": kind, "metadata": {"name": "low"}, "spec": spec}))
        .await;
    let _controllers = cluster.controllers("disruption");
    let counted = || async { cluster.get(kind, "low").await["status"]["currentHealthy"] == 1 };
    eventually("the budget to count its pod", counted).await;

    let _berth = cluster.berth().start().await;
    cluster.create(urgent("4")).await;
    assert_eq!(first_victim(&cluster).await, "mid");
}

#[tokio::test]
async fn nobody_is_evicted_for_a_pod_that_may_not_preempt_or_until_the_pod_would_then_fit() {
    let cluster = full_cluster().await;
    let _berth = cluster.berth().start().await;
    let polite = pod("polite").priority(50).cpu("4").with(json!({"spec": {"preemptionPolicy": "Never"}}));
    cluster.create_all([polite, requiring(urgent("4"), "podAffinity", "db")]).await;
    cluster.waits("polite", "preemption: not eligible due to preemptionPolicy=Never").await;
    cluster.waits("urgent", "preemption: evicting pods of lower priority would not make room").await;
    assert_eq!(terminating(&cluster).await, [""; 0]);

    // The pod's only stated reason is the lack of CPU, which this does not cure.
    cluster.create(running_pod("db", 100, "0")).await;
    assert_eq!(first_victim(&cluster).await, "low");
}

#[tokio::test]
async fn set_to_report_only_it_evicts_nobody_and_keeps_no_room_and_explain_names_the_victims() {
    let cluster = full_cluster().await;
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": "DefaultPreemption", "args": {"reportOnly": true}}]}],
    });
    let _berth = cluster.berth().config(&config.to_string()).start().await;
    cluster.create(urgent("8")).await;
    cluster.waits("urgent", "evicting 2 pod(s) would make room on n1, but is set to report only").await;
    assert_eq!(nominated(&cluster, "urgent").await, Value::Null);
    let report = cluster.berth().output(&["explain", "urgent"]).await;
    assert!(report.success().contains("Preemption would evict default/low, default/mid"));

    cluster.delete("Pod", "mid").await;
    cluster.create(pod("small").cpu("1")).await;
    assert_eq!(cluster.bound("small").await, "n1");
    assert_eq!(terminating(&cluster).await, [""; 0]);
}

#[tokio::test]
async fn a_refused_eviction_is_reported_and_tried_again() {
    let cluster = full_cluster().await;
    let proxy = Proxy::start(&cluster).await;
    let denial = proxy.on("DELETE", "/pods/low").answer(403);
    let _berth = cluster.berth().through(&proxy).start().await;
    cluster.create(urgent("4")).await;
    cluster.waits("urgent", "Preempting failed").await;
    denial.lift();
    assert_eq!(first_victim(&cluster).await, "low");
}

#[tokio::test]
async fn one_card_is_cleared_for_a_slice_and_kept_for_it() {
    let cluster = Cluster::lease().await;
    let agents = Agents::start(&cluster, [nvidia("n1", NvidiaVersion::V2_9).cards(2, 16000)]).await;
    let _berth = cluster.berth().start().await;
    for name in ["low-a", "low-b"] {
        cluster.create(slice(pod(name), "12000")).await;
        agents.admitted(name).await;
    }
    cluster.create(slice(pod("urgent").priority(100), "9000")).await;
    cluster.waits("urgent", "there will be room on n1").await;
    let victim = first_victim(&cluster).await;
    let card = agents.admitted(&victim).await["main"].devices[0].id.clone();

    // The victim's replacement would fit in the room that it leaves.
    cluster.create(slice(pod("replacement"), "12000")).await;
    cluster.waits("replacement", "0/1 nodes are available").await;
    cluster.delete("Pod", &victim).await;
    assert_eq!(agents.admitted("urgent").await["main"].devices[0].id, card);
    cluster.waits("replacement", "0/1 nodes are available").await;
    assert_eq!(terminating(&cluster).await, [""; 0]);
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_card_that_is_half_cleared_takes_no_lesser_pod_while_the_other_card_still_does() {
    let cluster = Cluster::lease().await;
    let agents = Agents::start(&cluster, [nvidia("n1", NvidiaVersion::V2_9).cards(2, 16000)]).await;
    let _berth = cluster.berth().start().await;
    for (name, priority, memory) in [("peer", 100, "14000"), ("low-a", 0, "8000"), ("low-b", 0, "8000")] {
        cluster.create(slice(pod(name).priority(priority), memory)).await;
        agents.admitted(name).await;
    }
    cluster.create(slice(pod("urgent").priority(100), "16000")).await;
    cluster.event("low-a", "Preempted").await;
    cluster.event("low-b", "Preempted").await;
    cluster.delete("Pod", "low-a").await;

    cluster.create(slice(pod("medium"), "4000")).await;
    cluster.waits("medium", KEPT).await;
    cluster.create(slice(pod("small"), "2000")).await;
    let card = async |pod| agents.admitted(pod).await["main"].devices[0].id.clone();
    assert_eq!(card("small").await, card("peer").await);
    cluster.delete("Pod", "low-b").await;
    assert_ne!(card("urgent").await, card("peer").await);
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_rolling_update_takes_its_old_replicas_room_and_evicts_nobody() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("n1"), node("n2")]).await;
    cluster.create(pod("trainer").cpu("8").on("n2")).await;
    let (_berth, _controllers) =
        (cluster.berth().start().await, cluster.controllers("deployment,replicaset"));
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": Value::from(urgent("4"))["spec"]});
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template, "strategy": strategy});
    cluster
        .create(
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}),
        )
        .await;
    cluster.settled(3).await;

    cluster
        .patch("Deployment", "web", json!({"spec": {"template": {"metadata": {"labels": {"run": "2"}}}}}))
        .await;
    let is_told =
        |pods: &[Value], words| pods.iter().filter_map(refusal).any(|message| message.contains(words));
    eventually("one new pod to wait for a terminating pod, and the other for the rollout", || async {
        let pods = cluster.list("Pod").await;
        is_told(&pods, "the pods that are terminating there") && is_told(&pods, "old replicas are leaving")
    })
    .await;
    let leaving = terminating(&cluster).await;
    assert!(leaving.iter().all(|name| name.starts_with("web-")), "{leaving:?}");
}
