use std::fs;
use std::path::Path;

use std::time::{Duration, Instant};

use berth_e2e::programs::Monitoring;
use berth_e2e::{Cluster, Launch, Output, Proxy, Stub, documents, eventually, node, pod, repository};
use http::header::AUTHORIZATION;
use jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

const CPU: &str = "cpu_usage_avg_5m";
const PASSWORD: &str = "open sesame";
const PASSWORD_HASH: &str = "$2b$04$w/lZp1hGjQ3kRx/cGpLtl.6m7ZrN7aD60QACAMi5NDKk/p71/5IOq";
const OLD: &str = "0.11000,2020-01-01T00:00:00Z";

/// Installs the annotator's component, and runs as its account.
pub(crate) async fn annotator(cluster: &Cluster) -> Launch<'_> {
    let folder = repository().join("manifests/components/annotator");
    cluster
        .create_all(documents(cluster.kubectl(&["kustomize", folder.to_str().unwrap()]).await.success()))
        .await;
    cluster.berth().account("berth-annotator")
}

pub(crate) async fn once(annotator: &Launch<'_>, url: &str, flags: &[&str]) -> Output {
    annotator.clone().output(&[&["annotate", "--once", "--prometheus-address", url], flags].concat()).await
}

async fn annotation(cluster: &Cluster, node: &str, key: &str) -> Option<String> {
    cluster.get("Node", node).await["metadata"]["annotations"][key].as_str().map(String::from)
}

async fn value(cluster: &Cluster, node: &str, key: &str) -> Option<f64> {
    annotation(cluster, node, key).await?.split_once(',')?.0.parse().ok()
}

/// A CA's file, and a web configuration that demands TLS and a password.
fn with_tls_and_password(monitoring: &Monitoring) -> (String, Value) {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "monitoring");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let tls = json!({
        "cert_file": monitoring.file("leaf.pem", &leaf.pem()),
        "key_file": monitoring.file("key.pem", &key.serialize_pem()),
    });
    let web = json!({"tls_server_config": tls, "basic_auth_users": {"ali": PASSWORD_HASH}});
    (monitoring.file("ca.pem", &authority.pem()), web)
}

/// Keeps a file for the textfile collector in which the instances `known` and `ruled` have a known load.
fn keep_counting(folder: &Path) -> impl Future<Output = ()> + use<> {
    let (draft, file, start) = (folder.join("draft"), folder.join("load.prom"), Instant::now());
    let series = [
        ("cpu_seconds_total", r#"cpu="0",mode="idle""#, 0.0, 0.1),
        ("cpu_seconds_total", r#"cpu="1",mode="idle""#, 0.0, 0.3),
        ("cpu_seconds_total", r#"cpu="1",mode="user""#, 0.0, 0.7),
        ("memory_MemTotal_bytes", "", 1000.0, 0.0),
        ("memory_MemAvailable_bytes", "", 750.0, 0.0),
        ("network_receive_bytes_total", r#"device="eth0""#, 0.0, 600.0),
        ("network_receive_bytes_total", r#"device="enp1s0""#, 0.0, 400.0),
        ("network_receive_bytes_total", r#"device="veth1""#, 0.0, 9000.0),
        ("network_transmit_bytes_total", r#"device="eth0""#, 0.0, 2000.0),
        ("disk_read_bytes_total", r#"device="nvme0n1""#, 0.0, 3000.0),
        ("disk_written_bytes_total", r#"device="sda""#, 0.0, 4000.0),
        ("disk_written_bytes_total", r#"device="dm-0""#, 0.0, 4000.0),
    ];
    async move {
        let mut ticks = tokio::time::interval(Duration::from_millis(10));
        loop {
            ticks.tick().await;
            let lines = series.map(|(name, labels, base, slope)| {
                let value: f64 = base + slope * start.elapsed().as_secs_f64();
                ["known:9100", "ruled"]
                    .map(|it| format!("node_{name}{{instance=\"{it}\",{labels}}} {value}\n"))
            });
            fs::write(&draft, lines.concat().concat()).and_then(|()| fs::rename(&draft, &file)).unwrap();
        }
    }
}

#[tokio::test]
async fn load_travels_from_node_exporter_through_a_guarded_prometheus_to_the_scheduler() {
    let (monitoring, textfiles) = (Monitoring::install(), tempfile::tempdir().unwrap());
    let cluster = Cluster::lease().await;
    let counting = tokio::spawn(keep_counting(textfiles.path()));
    let this_machine = monitoring.exporter(&["cpu", "meminfo"], &[]).await;
    let folder = format!("--collector.textfile.directory={}", textfiles.path().display());
    let scripted = monitoring.exporter(&["textfile"], &[folder]).await;
    let rule = |instance, expr| json!({"record": CPU, "expr": expr, "labels": {"instance": instance}});
    let rules = json!([rule("ruled", "vector(42)"), rule("nan", "vector(NaN)")]);
    let (ca, web) = with_tls_and_password(&monitoring);
    let prometheus = monitoring.prometheus(&[this_machine.address, scripted.address], rules, web).await;

    let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}});
    cluster.create_all([node("real").with(addresses), node("known"), node("ruled")]).await;
    cluster.create_all(["nan", "absent"].map(|name| node(name).annotation(CPU, OLD))).await;
    let (annotator, url) = (annotator(&cluster).await, format!("https://{}/", prometheus.address));
    let password = monitoring.file("password", &format!("{PASSWORD}\n"));
    let flags =
        ["--prometheus-ca-file", &ca, "--prometheus-username=ali", "--prometheus-password-file", &password];

    let expected = [
        ("known", CPU, 0.8),
        ("known", "mem_usage_max_avg_1h", 0.25),
        ("known", "mem_usage_avg_5m", 0.25),
        ("known", "mem_usage_max_avg_1d", 0.25),
        ("known", "berth.scheduler/network-in", 1000.0),
        ("known", "berth.scheduler/network-out", 2000.0),
        ("known", "berth.scheduler/disk-read", 3000.0),
        ("known", "berth.scheduler/disk-write", 4000.0),
        ("ruled", CPU, 0.42),
        ("ruled", "mem_usage_avg_5m", 0.25),
    ];
    let log = eventually("the annotations to show the load", || async {
        let output = once(&annotator, &url, &flags).await;
        anyhow::ensure!(output.code == Some(0), "{output:?}");
        for (node, key, expected) in expected {
            let seen = value(&cluster, node, key).await;
            anyhow::ensure!(
                seen.is_some_and(|it| (it / expected - 1.0).abs() < 0.1),
                "{key} on {node}: {seen:?}"
            );
        }
        for key in [CPU, "cpu_usage_max_avg_1h", "cpu_usage_max_avg_1d", "mem_usage_avg_5m"] {
            let seen = value(&cluster, "real", key).await;
            anyhow::ensure!(
                seen.is_some_and(|it| (0.0..=1.0).contains(&it)),
                "{key} of this machine: {seen:?}"
            );
        }
        Ok(output.stderr)
    })
    .await;
    assert!(
        log.contains("cpu_usage_avg_5m: Prometheus has no value for absent, nan; keeping the old"),
        "{log}"
    );
    for name in ["nan", "absent"] {
        assert_eq!(annotation(&cluster, name, CPU).await.unwrap(), OLD);
    }

    let _berth = cluster.berth().start().await;
    cluster
        .create(pod("a").with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "known"}}})))
        .await;
    cluster.waits("a", "cpu_usage_avg_5m on known is").await;

    let before = annotation(&cluster, "ruled", CPU).await;
    let refused = once(&annotator, &url, &flags[..2]).await;
    let untrusted =
        once(&annotator, &url, &["--prometheus-ca-file", &with_tls_and_password(&monitoring).0]).await;
    drop(prometheus);
    let down = once(&annotator, &url, &flags).await;
    for (output, cause) in
        [(refused, "HTTP 401"), (untrusted, "certificate"), (down, "cannot reach Prometheus")]
    {
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:?}");
        assert!(output.stderr.contains("keeping the old values") && !output.stderr.contains(PASSWORD));
    }
    assert_eq!(annotation(&cluster, "ruled", CPU).await, before);
    counting.abort();
}

/// A stub of Prometheus that answers every query with 0.5 for `n1` and `n2`, if it has the token `good`.
async fn token_checking_server() -> Stub {
    Stub::start(|call| async move {
        let result = ["n1", "n2"].map(|name| json!({"metric": {"instance": name}, "value": [0, "0.5"]}));
        match call.headers[AUTHORIZATION].to_str().unwrap() {
            "Bearer good" => (200, json!({"status": "success", "data": {"result": result}}).to_string()),
            other => (401, json!({"status": "error", "error": other}).to_string()),
        }
    })
    .await
}

#[tokio::test]
async fn a_round_is_one_query_a_metric_and_one_patch_a_node_stamped_as_crane_expects() {
    let (monitoring, cluster) = (Monitoring::install(), Cluster::lease().await);
    cluster.create_all([node("n1"), node("n2")]).await;
    let (server, proxy) = (token_checking_server().await, Proxy::start(&cluster).await);
    let flags = ["--prometheus-token-file", &monitoring.file("token", "good\n"), "--time-zone=Asia/Shanghai"];
    once(&annotator(&cluster).await.through(&proxy), &server.url, &flags).await.success();

    assert_eq!(server.calls().len(), 10);
    assert_eq!(proxy.requests("PATCH", "/nodes/").len(), 2);
    let written = annotation(&cluster, "n2", CPU).await.unwrap();
    let stamp: Timestamp = written.strip_prefix("0.50000,").unwrap().parse().unwrap();
    let ahead = stamp.duration_since(Timestamp::now());
    assert!((ahead - SignedDuration::from_hours(8)).abs() < SignedDuration::from_mins(1), "{written}");

    let unauthorized = once(&cluster.berth().account("nobody"), &server.url, &flags).await;
    assert!(unauthorized.code == Some(1) && unauthorized.stderr.contains("forbidden"), "{unauthorized:?}");
}

#[tokio::test]
async fn the_annotator_says_a_trouble_once_and_recovers_when_its_token_rotates() {
    let (monitoring, cluster) = (Monitoring::install(), Cluster::lease().await);
    cluster.create(node("n1")).await;
    let (server, token) = (token_checking_server().await, monitoring.file("token", "expired-secret"));
    let policy =
        fs::read_to_string(repository().join("config/crane/policy.yaml")).unwrap().replace(": 3m", ": 1s");
    let args = [
        "annotate".to_owned(),
        format!("--kubeconfig={}", cluster.kubeconfig().display()),
        format!("--prometheus-address={}", server.url),
        format!("--prometheus-token-file={token}"),
        format!("--policy-config-path={}", monitoring.file("policy.yaml", &policy)),
    ];
    let daemon = monitoring.daemon(&args).await;
    eventually("a second round", || async { server.calls().len() > 10 }).await;
    fs::write(&token, "good").unwrap();
    let first = eventually("a value", || annotation(&cluster, "n1", CPU)).await;
    eventually("a newer stamp", || async { annotation(&cluster, "n1", CPU).await.unwrap() > first }).await;

    assert_eq!(daemon.terminate().await, Some(0));
    let log = daemon.log();
    assert_eq!(log.matches("cpu_usage_avg_5m: Prometheus wants other credentials").count(), 1, "{log}");
    assert!(log.contains("cpu_usage_avg_5m: recovered") && !log.contains("expired-secret"), "{log}");
}

#[tokio::test]
async fn bad_input_stops_the_annotator_with_its_place_and_no_secret() {
    let (monitoring, cluster) = (Monitoring::install(), Cluster::lease().await);
    let server = token_checking_server().await;
    let url = server.url.clone();
    let policy = fs::read_to_string(repository().join("config/crane/policy.yaml")).unwrap();
    let policy = monitoring.file("policy.yaml", &policy.replacen("period: 3m", "period: 3", 1));
    let token = monitoring.file("token", "two\nsecrets");
    for (url, flags, cause) in [
        (url.trim_start_matches("http://"), &[][..], "--prometheus-address: expected a URL"),
        (&url.replace("//", "//ali:secret@"), &[], "must not hold credentials"),
        (&url, &["--time-zone", "Mars"], "--time-zone: unknown time zone"),
        (&url, &["--policy-config-path", &policy], "policy.yaml:8: spec.syncPolicy[0].period"),
        (&url, &["--prometheus-token-file", &token], "token: a token is one word"),
        (&url, &["--prometheus-ca-file", &token], "token: found no PEM certificate"),
        (&url, &["--prometheus-username", "ali"], "--prometheus-password-file"),
    ] {
        let Output { code, stderr, .. } = once(&cluster.berth(), url, flags).await;
        assert!(
            code == Some(2) && stderr.contains(cause) && !stderr.contains("secret"),
            "{code:?}: {stderr}"
        );
    }
    assert!(server.calls().is_empty());
}
