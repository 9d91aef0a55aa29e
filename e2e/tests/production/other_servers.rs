//! Reaching extenders and Prometheus, as kube-scheduler and crane do.

use std::future::{Ready, ready};
use std::process::Command;

use berth_e2e::{Call, Cluster, Output, Stub, berth_binary, node, pod};
use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, IsCa};
use serde_json::{Value, json};

use super::forward_proxy::ForwardProxy;

/// Answers every query with a value for the node `n1`.
fn prometheus(warnings: Value) -> impl Fn(Call) -> Ready<(u16, String)> {
    let result = json!([{"metric": {"instance": "n1"}, "value": [0, "0.5"]}]);
    move |_| {
        ready((
            200,
            json!({"status": "success", "data": {"result": result}, "warnings": warnings}).to_string(),
        ))
    }
}

async fn annotate(cluster: &Cluster, url: &str, env: &[(&str, &str)]) -> Output {
    let mut command = Command::new(berth_binary().await);
    command
        .args(["annotate", "--once", "--prometheus-address", url, "--kubeconfig"])
        .arg(cluster.kubeconfig());
    command.env_clear().envs(env.iter().copied());
    Output::of(command).await
}

#[tokio::test]
async fn an_extender_may_redirect_score_above_10_and_leave_settings_empty() {
    let cluster = Cluster::lease().await;
    let server = Stub::start_tls(|call: Call| {
        ready(match call.path.as_str() {
            "/rank" => (307, "/rank/".into()),
            _ => (200, json!([{"Host": "n1", "Score": 20}, {"Host": "n2", "Score": 90}]).to_string()),
        })
    })
    .await;
    cluster.create_all([node("n1").cpu("64"), node("n2").cpu("2")]).await;
    let tls = json!({"insecure": true, "caFile": "", "certFile": "", "serverName": ""});
    let extender = json!({"urlPrefix": server.url, "prioritizeVerb": "rank", "weight": 1, "tlsConfig": tls});
    let _berth = cluster.berth().settings(json!({"extenders": [extender]})).start().await;
    cluster.create(pod("a").cpu("1")).await;
    assert_eq!(cluster.bound("a").await, "n2");
    let [first, second] = &server.calls()[..] else { panic!() };
    assert_eq!(first.body, second.body);
}

#[tokio::test]
async fn a_certificate_that_is_marked_as_an_authority_is_refused_with_the_cure() {
    let cluster = Cluster::lease().await;
    let server =
        Stub::start_tls_as(IsCa::Ca(BasicConstraints::Unconstrained), |_| ready((200, "{}".into()))).await;
    let tls = json!({"caData": ByteString(server.authority.clone().into())});
    let extender = json!({"urlPrefix": server.url, "filterVerb": "filter", "tlsConfig": tls});
    cluster.create(node("n1")).await;
    let _berth = cluster.berth().settings(json!({"extenders": [extender]})).start().await;
    cluster.create(pod("a")).await;
    cluster.waits("a", "Issue it again with basicConstraints=CA:FALSE").await;
}

#[tokio::test]
async fn an_answer_that_cannot_be_used_says_why_and_writes_nothing() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let no_authorities = [("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/dev/null")];
    for (server, complaint) in [
        (Stub::start_tls(prometheus(Value::Null)).await, "No authority that Berth trusts"),
        (Stub::start(prometheus(json!(["store a is down"]))).await, "may be incomplete: store a is down"),
        (Stub::start(|_| ready((307, "/again".into()))).await, "it redirected 10 times"),
        (Stub::start(|_| ready((302, "/login".into()))).await, "it redirects with HTTP 302"),
    ] {
        let output = annotate(&cluster, &server.url, &no_authorities).await;
        assert!(output.code == Some(1) && output.stderr.contains(complaint), "{output:?}");
    }
    assert_eq!(cluster.annotation("Node", "n1", "cpu_usage_avg_5m").await, None);
}

#[tokio::test]
async fn plain_http_goes_through_http_proxy_without_a_tunnel() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let server = Stub::start(prometheus(Value::Null)).await;
    let proxy = ForwardProxy::to(&server.url).await;
    let url = format!("http://me:pw@{}", proxy.address);
    annotate(&cluster, &server.url, &[("HTTPS_PROXY", &url), ("HTTP_PROXY", &url)]).await.success();
    assert_eq!(proxy.take_requests(), [""; 0]);

    annotate(&cluster, "http://prometheus.invalid", &[("HTTP_PROXY", &url)]).await.success();
    let request = &proxy.take_requests()[0];
    assert!(request.starts_with("POST http://prometheus.invalid/api/v1/query "), "{request}");
    assert!(request.contains("proxy-authorization: Basic bWU6cHc="), "{request}");
}
