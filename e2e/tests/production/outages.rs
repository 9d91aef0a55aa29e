use std::future::ready;
use std::time::Duration;

use berth_e2e::agents::{Agents, GpuShareVersion, NvidiaVersion, Unit, gpushare, nvidia};
use berth_e2e::{Call, Cluster, Proxy, Rule, RuleBuilder, Stub, eventually, node, pod, within};
use http::Method;
use k8s_openapi::ByteString;
use serde_json::json;

use super::{one_card, slice};

#[tokio::test]
async fn it_outlives_a_restart_of_the_server_and_follows_a_restore_of_etcd() {
    let mut cluster = Cluster::private().await;
    cluster.create(node("n1").cpu("2")).await;
    let berth = cluster.berth().start().await;
    let backup = cluster.back_up().await;
    cluster.create(pod("lost").cpu("2")).await;
    cluster.bound("lost").await;

    cluster.restore(&backup).await;
    assert_eq!(cluster.try_get("Pod", "lost").await, None);
    cluster.create(pod("heir").cpu("2")).await;
    cluster.bound("heir").await;
    berth.ready().await;
}

/// Two cases in one test, because both must wait for a watch to time out.
#[tokio::test]
async fn a_watch_that_falls_silent_or_resumes_in_the_future_is_replaced() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1")).await;
    let berth = cluster.berth().through(&proxy).start().await;
    proxy
        .on("GET", "/nodes?limit=1")
        .times(1)
        .rewrite(r#""resourceVersion":""#, r#""resourceVersion":"1","was":""#);
    let silence = proxy.on("WATCH", "/pods?").hold();
    cluster.create(pod("a")).await;

    within(Duration::from_secs(90), "a new watch of pods", || async { silence.hits() > 0 }).await;
    berth.logs("cannot list and watch nodes: the server has gone back from version").await;
    silence.lift();
    cluster.bound("a").await;
}

#[tokio::test]
async fn a_relist_reveals_a_deletion_and_frees_its_card() {
    let cluster = Cluster::lease().await;
    let (proxy, agents) = (Proxy::start(&cluster).await, one_card(&cluster).await);
    let _berth = cluster.berth().through(&proxy).start().await;
    cluster.create(slice("old", "16000")).await;
    agents.admitted("old").await;
    cluster.create(slice("new", "16000")).await;
    cluster.waits("new", "the most free is 0 MiB").await;

    let _silence = proxy.on("WATCH", "/pods?").hold();
    cluster.delete("Pod", "old").await;
    proxy.force_relist();
    agents.admitted("new").await;
}

#[tokio::test]
async fn a_long_list_is_read_whole_though_a_page_fails_and_no_page_is_asked_for_twice() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1").cpu("2").resource("pods", "2000")).await;
    cluster.create_all((0..1001).map(|index| pod(&format!("p{index}")).cpu("1m").on("n1"))).await;
    proxy.on("GET", "continue=").times(1).drop_reply();
    let _berth = cluster.berth().through(&proxy).start().await;

    cluster.create(pod("last").cpu("1")).await;
    cluster.waits("last", "the most free is 999m").await;
    assert_eq!(proxy.requests("GET", "continue=").len(), 3, "the one that failed, and two more");
}

#[tokio::test]
async fn a_binding_that_fails_in_any_way_is_retried_and_booked_once() {
    let cluster = Cluster::lease().await;
    let (proxy, agents) = (Proxy::start(&cluster).await, one_card(&cluster).await);
    let _berth = cluster.berth().through(&proxy).start().await;
    let faults: [fn(RuleBuilder) -> Rule; 4] = [
        RuleBuilder::drop_request,
        RuleBuilder::drop_reply,
        |rule| rule.answer(500),
        |rule| rule.answer(409),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let (rule, name) = (fault(proxy.on("POST", "/binding").times(1)), format!("p{index}"));
        cluster.create(slice(&name, "4000")).await;
        agents.admitted(&name).await;
        assert_eq!(rule.hits(), 1);
    }
    cluster.create(slice("extra", "1")).await;
    cluster.waits("extra", "the most free is 0 MiB").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_binding_with_no_reply_keeps_its_room_and_lands_once() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1").cpu("2")).await;
    let late = proxy.on("POST", "/binding").hold();
    let berth = cluster.berth().through(&proxy).start().await;
    cluster.create(pod("a").cpu("2")).await;
    late.hit(1).await;
    cluster.create(pod("b").cpu("2")).await;
    cluster.waits("a", "Binding to n1 failed: no answer within 12 s").await;

    late.hit(2).await;
    late.lift();
    cluster.bound("a").await;
    cluster.waits("b", "Insufficient cpu").await;
    berth.shows(r#"scheduler_schedule_attempts_total{result="scheduled"}"#, 1.0).await;
    assert!(proxy.requests("POST", "/b/binding").is_empty());
}

#[tokio::test]
async fn a_binding_that_keeps_failing_is_not_repeated_onto_a_node_that_has_filled() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1").cpu("2")).await;
    let failing = proxy.on("POST", "/binding").answer(500);
    let _berth = cluster.berth().through(&proxy).start().await;
    cluster.create(pod("a").cpu("2")).await;
    // From the second on, the pod's message stays the same, and so does its version.
    failing.hit(2).await;

    cluster.create(pod("intruder").cpu("2").on("n1")).await;
    cluster.waits("a", "Insufficient cpu").await;
    failing.lift();
    cluster.create(node("n2").cpu("2")).await;
    assert_eq!(cluster.bound("a").await, "n2");
}

#[tokio::test]
async fn a_gpushare_binding_that_keeps_failing_sends_its_twin_to_another_node() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    let machines = ["n1", "n2"].map(|name| gpushare(name, GpuShareVersion::New, Unit::GiB).cards(2, 16276));
    let agents = Agents::start(&cluster, machines).await;
    let failing = proxy.on("POST", "/first/binding").answer(500);
    let _berth = cluster.berth().through(&proxy).start().await;
    let share = |name| pod(name).resource("aliyun.com/gpu-mem", "4");
    cluster.create(share("first")).await;
    failing.hit(1).await;

    cluster.create(share("twin")).await;
    agents.admitted("twin").await;
    failing.lift();
    assert_ne!(cluster.bound("first").await, cluster.bound("twin").await);
    agents.assert_sound().await;
}

#[tokio::test]
async fn an_event_that_is_throttled_is_sent_again() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1")).await;
    let throttled = proxy.on("POST", "/events").times(1).answer(429);
    let _berth = cluster.berth().through(&proxy).start().await;
    cluster.create(pod("a")).await;
    cluster.event("a", "Scheduled").await;
    assert_eq!(throttled.hits(), 1);
}

#[tokio::test]
async fn servers_fence_a_binding_by_its_version_from_1_23() {
    let cluster = Cluster::lease().await;
    let stale = cluster.create(pod("a")).await["metadata"]["resourceVersion"].take();
    cluster.patch("Pod", "a", json!({"metadata": {"labels": {"changed": "yes"}}})).await;

    let binding = json!({"metadata": {"name": "a", "resourceVersion": stale}, "target": {"name": "n1"}});
    let reply = cluster.request(Method::POST, "/api/v1/namespaces/default/pods/a/binding", binding).await;
    assert_eq!(reply.is_err(), berth_e2e::programs::minor_release() >= 23, "{reply:?}");
}

#[tokio::test]
async fn a_webhook_that_denies_a_binding_is_quoted_on_the_pod_and_leaves_no_lock() {
    let cluster = Cluster::lease().await;
    let agents = one_card(&cluster).await;
    let webhook = Stub::start_tls(|call: Call| {
        let mut review = call.json();
        let request = review["request"].take();
        let status = json!({"code": 403, "message": "not on a Friday"});
        review["response"] =
            json!({"uid": request["uid"], "allowed": request["name"] != "denied", "status": status});
        ready((200, review.to_string()))
    })
    .await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    cluster
        .create(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "bindings"},
            "webhooks": [{
                "name": "bindings.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
                "clientConfig": {"url": webhook.url, "caBundle": ByteString(webhook.authority.clone().into())},
            }],
        }))
        .await;
    cluster.create(slice("denied", "16000")).await;
    eventually("the webhook to be in force", || async {
        let binding = json!({"metadata": {"name": "denied"}, "target": {"name": "n1"}});
        let path = "/api/v1/namespaces/default/pods/denied/binding?dryRun=All";
        cluster.request(Method::POST, path, binding).await.is_err()
    })
    .await;

    let berth = cluster.berth().start().await;
    cluster.waits("denied", "denied the request: not on a Friday").await;
    berth.ready().await;
    cluster.create(slice("next", "16000")).await;
    agents.admitted("next").await;
}

#[tokio::test]
async fn a_429_shrinks_the_number_of_writes_in_flight() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1")).await;
    cluster.create_all((0..60).map(|index| pod(&format!("p{index}")))).await;
    proxy.on("POST", "/binding").times(16).answer(429);
    let held = proxy.on("POST", "/binding").hold();
    let berth = cluster.berth().through(&proxy).start().await;

    berth.shows(r#"scheduler_schedule_attempts_total{result="error"}"#, 16.0).await;
    held.hit(1).await;
    assert!(held.hits() < 32, "all {} places were filled again", held.hits());
    held.lift();
    cluster.settled(60).await;
}

#[tokio::test]
async fn a_hand_over_that_ends_while_a_new_process_lists_the_cluster_is_not_missed() {
    let cluster = Cluster::lease().await;
    let (proxy, agents) = (Proxy::start(&cluster).await, one_card(&cluster).await);
    cluster.create(slice("first", "16000")).await;
    let stray = proxy.on("POST", "/first/binding").hold();
    let killed = cluster.berth().through(&proxy).start().await;
    stray.hit(1).await;
    killed.kill().await;

    cluster.create(slice("second", "16000")).await;
    let (nodes, earlier_lists) = (proxy.on("GET", "/nodes?").hold(), proxy.requests("GET", "/pods?").len());
    let _lag = proxy.on("WATCH", "/pods?").hold();
    let _berth = cluster.berth().through(&proxy).spawn().await;
    nodes.hit(1).await;
    stray.lift();
    agents.admitted("first").await;
    assert_eq!(proxy.requests("GET", "/pods?").len(), earlier_lists);
    nodes.lift();
    cluster.waits("second", "the most free is 0 MiB").await;
}

#[tokio::test]
async fn kills_during_a_burst_of_slices_overbook_nothing_and_leave_no_lock() {
    let cluster = Cluster::lease().await;
    let machines = ["n1", "n2"].map(|name| nvidia(name, NvidiaVersion::V2_9).cards(4, 16000));
    let agents = Agents::start(&cluster, machines).await;
    cluster.create_all((0..40).map(|index| slice(&format!("p{index}"), "4000"))).await;
    for bound in [1, 8, 16] {
        let berth = cluster.berth().spawn().await;
        eventually(&format!("{bound} pods to be bound"), || async {
            cluster.list("Pod").await.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count()
                >= bound
        })
        .await;
        berth.kill().await;
    }
    let _berth = cluster.berth().start().await;
    assert_eq!(cluster.settled(32).await.len(), 8);
    agents.assert_sound().await;
}
