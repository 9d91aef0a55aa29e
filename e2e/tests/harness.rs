//! Tests the harness itself, on which the other tests rely.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, thread};

use berth_e2e::programs::{Releases, install_once};
use berth_e2e::{Cluster, Proxy, eventually, node, pod};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, WatchEvent};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

mod programs {
    use super::*;

    const PROGRAMS: [&str; 5] =
        ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

    /// The files of both releases, by path. Each program prints its name.
    fn release_files() -> HashMap<String, Vec<u8>> {
        let script = |program| format!("#!/bin/sh\necho {program}\n").into_bytes();
        let sha256 = |bytes: &[u8]| -> String {
            let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
            digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        };
        let mut files = HashMap::new();
        for program in &PROGRAMS[1..] {
            files.insert(format!("/{program}.sha256"), sha256(&script(program)).into_bytes());
            files.insert(format!("/{program}"), script(program));
        }
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("etcd"), script(&"etcd")).unwrap();
        let pack = "mkdir etcd-v3 && chmod +x etcd && mv etcd etcd-v3 && tar -czf - etcd-v3";
        let archive = Command::new("sh").args(["-c", pack]).current_dir(&folder).output().unwrap().stdout;
        let checksums = format!("{}  other.zip\n{}  etcd-v3.tar.gz\n", sha256(b""), sha256(&archive));
        files.insert("/SHA256SUMS".into(), checksums.into_bytes());
        files.insert("/etcd-v3.tar.gz".into(), archive);
        files
    }

    fn publish(files: HashMap<String, Vec<u8>>) -> Releases {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = &files[head[0].split(' ').nth(1).unwrap()];
                write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
                socket.write_all(body).unwrap();
            }
        });
        Releases { etcd: format!("{url}/etcd-v3.tar.gz"), kubernetes: url }
    }

    #[test]
    fn a_download_yields_every_program_ready_to_run() {
        let bin = tempfile::tempdir().unwrap();
        publish(release_files()).download(bin.path()).unwrap();
        for program in PROGRAMS {
            let output = Command::new(bin.path().join(program)).output().unwrap();
            assert_eq!(output.stdout, format!("{program}\n").as_bytes());
        }
    }

    #[test]
    fn a_file_with_the_wrong_checksum_is_not_installed() {
        for (file, program) in [("/kube-scheduler", "kube-scheduler"), ("/etcd-v3.tar.gz", "etcd")] {
            let mut files = release_files();
            files.get_mut(file).unwrap().push(0);
            let bin = tempfile::tempdir().unwrap();
            let error = publish(files).download(bin.path()).unwrap_err().to_string();
            assert!(error.contains(&format!("{file} has the checksum")), "{error}");
            assert!(!bin.path().join(program).exists());
        }
    }

    #[test]
    fn an_interrupted_install_is_redone_from_scratch_by_one_of_many_callers() {
        let cache = tempfile::tempdir().unwrap();
        let prefix = cache.path().join("kubernetes-1.0.0");
        let interrupted = install_once(&prefix, || {
            fs::create_dir_all(prefix.join("remains"))?;
            anyhow::bail!("interrupted")
        });
        assert!(interrupted.is_err());

        let installs = AtomicUsize::new(0);
        let install = || {
            installs.fetch_add(1, Ordering::Relaxed);
            Ok(fs::create_dir(&prefix)?)
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| install_once(&prefix, install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 1);
        assert!(!prefix.join("remains").exists());
    }
}

mod cluster {
    use super::*;

    /// Runs a second copy of this test program, and kills it.
    #[tokio::test]
    async fn servers_and_files_go_when_the_test_process_is_killed() {
        if env::var_os("VICTIM").is_some() {
            let cluster = Cluster::private().await;
            eprintln!("kubeconfig {}", cluster.kubeconfig().display());
            std::io::stdin().read_line(&mut String::new()).unwrap();
            return;
        }
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["--exact", "--nocapture", thread::current().name().unwrap()])
            .env("VICTIM", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(victim.stderr.take().unwrap()).lines().map(Result::unwrap);
        let kubeconfig = lines.find_map(|line| line.strip_prefix("kubeconfig ").map(String::from)).unwrap();
        let config: Value = serde_json::from_slice(&fs::read(&kubeconfig).unwrap()).unwrap();
        let server =
            config["clusters"][0]["cluster"]["server"].as_str().unwrap().trim_start_matches("https://");
        assert!(TcpStream::connect(server).is_ok());

        victim.kill().unwrap();
        victim.wait().unwrap();

        eventually("the API server to go", || async { TcpStream::connect(server).is_err() }).await;
        eventually("the files to go", || async { !Path::new(&kubeconfig).parent().unwrap().exists() }).await;
    }

    /// The pool hands out the last control plane returned, so a few rounds meet a used one.
    #[tokio::test]
    async fn a_leased_cluster_keeps_nothing_from_its_last_test() {
        let mut used = Vec::new();
        loop {
            let cluster = Cluster::lease().await;
            for kind in ["Pod", "Node", "StorageClass"] {
                assert_eq!(cluster.list(kind).await, [] as [Value; 0]);
            }
            assert_ne!(cluster.get("ClusterRole", "berth").await["rules"], Value::Null);
            if used.contains(&cluster.kubeconfig().to_owned()) {
                cluster.create(json!({"kind": "Namespace", "metadata": {"name": "team"}})).await;
                break;
            }
            used.push(cluster.kubeconfig().to_owned());

            cluster.create(json!({"kind": "Namespace", "metadata": {"name": "team"}})).await;
            cluster
                .create(json!({"kind": "StorageClass", "metadata": {"name": "a"}, "provisioner": "a"}))
                .await;
            cluster.create(node("n1").taint("team=a:NoSchedule")).await;
            cluster.create(pod("team/a").on("n1").with(json!({"metadata": {"finalizers": ["a.b/c"]}}))).await;
            cluster.create_all((0..50).map(|i| pod(&format!("p{i}")).priority(i))).await;
            cluster.patch("ClusterRole", "berth", json!({"rules": null})).await;
            cluster.delete("ClusterRoleBinding", "berth").await;
        }
    }

    #[tokio::test]
    async fn waits_follow_what_a_scheduler_writes() {
        let cluster = Cluster::lease().await;
        cluster.create(pod("a").cpu("1").resource("example.com/card", "1").init("setup", &[])).await;
        let condition = json!({"type": "PodScheduled", "status": "False", "message": "no room yet"});
        cluster.patch_status("Pod", "a", json!({"status": {"conditions": [condition]}})).await;
        assert_eq!(cluster.waits("a", "no room").await, "no room yet");

        cluster.bind("a", "n1", Value::Null).await;
        assert_eq!(cluster.bound("a").await, "n1");
        assert_eq!(cluster.events("a").await, [] as [Value; 0]);
    }

    #[tokio::test]
    async fn a_granted_account_gets_the_shipped_role_and_no_more() {
        let cluster = Cluster::lease().await;
        let may = async |verb| {
            let question = ["auth", "can-i", verb, "pods", "--as=system:serviceaccount:berth:new"];
            cluster.kubectl(&question).await.stdout.starts_with("yes")
        };
        assert!(!may("list").await);
        cluster.grant("new").await;
        eventually("the role to apply", || may("list")).await;
        assert!(!may("create").await);
    }
}

mod proxy {
    use super::*;

    /// A cluster with the pods `a` and `b`, and the administrator's view of them through a proxy.
    async fn proxied() -> (Cluster, Proxy, Api<Pod>) {
        let cluster = Cluster::lease().await;
        cluster.create_all([pod("a"), pod("b")]).await;
        let proxy = Proxy::start(&cluster).await;
        let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        (config.cluster_url, config.proxy_url) = (proxy.url().parse().unwrap(), None);
        config.default_retry = false;
        (cluster, proxy, Api::default_namespaced(Client::try_from(config).unwrap()))
    }

    /// A watch from now on, with each event as a short text.
    async fn watch(pods: &Api<Pod>) -> impl Stream<Item = String> + Unpin {
        let version = pods.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
        let params = kube::api::WatchParams::default().disable_bookmarks();
        pods.watch(&params, &version).await.unwrap().boxed().map(|event| match event {
            Ok(WatchEvent::Added(pod)) => format!("added {}", pod.name_any()),
            Ok(WatchEvent::Error(status)) => status.code.to_string(),
            Ok(other) => format!("{other:?}"),
            Err(_) => "broken".to_owned(),
        })
    }

    #[tokio::test]
    async fn a_dropped_request_does_nothing_and_a_dropped_reply_hides_a_success() {
        let (cluster, proxy, pods) = proxied().await;
        proxy.on("DELETE", "/pods/a").drop_request();
        proxy.on("DELETE", "/pods/b").drop_reply();
        for name in ["a", "b"] {
            assert!(pods.delete(name, &DeleteParams::default().grace_period(0)).await.is_err());
        }
        assert!(cluster.try_get("Pod", "a").await.is_some());
        assert!(cluster.try_get("Pod", "b").await.is_none());
        assert_eq!(proxy.requests("DELETE", "/pods/b")[0].body["gracePeriodSeconds"], 0);
    }

    #[tokio::test]
    async fn an_injected_status_lasts_as_often_as_asked() {
        let (_cluster, proxy, pods) = proxied().await;
        proxy.on("GET", "/pods/a").times(1).answer(429);
        assert!(matches!(pods.get("a").await, Err(kube::Error::Api(status)) if status.code == 429));
        assert!(pods.get("a").await.is_ok());
    }

    #[tokio::test]
    async fn a_held_request_lands_on_release_although_its_sender_is_gone() {
        let (cluster, proxy, pods) = proxied().await;
        let held = proxy.on("DELETE", "/pods/a").hold();
        let sender = tokio::spawn(async move { pods.delete("a", &DeleteParams::default()).await });
        held.hit(1).await;
        sender.abort();
        assert!(cluster.try_get("Pod", "a").await.is_some());
        held.lift();
        eventually("the pod to go", || async { cluster.try_get("Pod", "a").await.is_none() }).await;
    }

    #[tokio::test]
    async fn a_rewrite_reaches_lists_and_watches() {
        let (cluster, proxy, pods) = proxied().await;
        proxy.on("GET", "/pods").rewrite(r#""name":"c""#, r#""name":"garbled""#);
        let mut events = watch(&pods).await;
        cluster.create(pod("c")).await;
        assert_eq!(events.next().await.unwrap(), "added garbled");
        assert_eq!(pods.list(&Default::default()).await.unwrap().items[2].name_any(), "garbled");
    }

    #[tokio::test]
    async fn a_forced_relist_ends_one_watch_and_loses_its_held_events() {
        let (cluster, proxy, pods) = proxied().await;
        let mut events = watch(&pods).await;
        let held = proxy.on("WATCH", "/pods").hold();
        cluster.create(pod("missed")).await;
        proxy.force_relist();
        held.lift();
        assert_eq!(events.next().await.unwrap(), "410");
        assert_eq!(events.next().await, None);

        let mut events = watch(&pods).await;
        cluster.create(pod("seen")).await;
        assert_eq!(events.next().await.unwrap(), "added seen");
    }

    #[tokio::test]
    async fn a_cut_or_an_outage_breaks_watches_until_the_proxy_is_back() {
        let (_cluster, mut proxy, pods) = proxied().await;
        let mut events = watch(&pods).await;
        proxy.cut_watches();
        assert!(matches!(events.next().await.as_deref(), None | Some("broken")));

        let mut events = watch(&pods).await;
        proxy.go_down().await;
        assert!(matches!(events.next().await.as_deref(), None | Some("broken")));
        assert!(pods.get("a").await.is_err());
        proxy.come_back().await;
        assert!(pods.get("a").await.is_ok());
    }
}
