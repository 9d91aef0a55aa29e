//! The chart's webhook, with its role and its certificate, behind the real API server.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use berth_e2e::agents::{Agents, NvidiaVersion, nvidia};
use berth_e2e::programs::Tool;
use berth_e2e::{Cluster, PodBuilder, documents, eventually, node, pod, repository};
use http::Method;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{findings, namespace, slice};

const UNROUTED: &str = "default-scheduler";

/// The pod as it would be stored, or why it would not be.
async fn dry_run(cluster: &Cluster, pod: PodBuilder) -> Result<Value, String> {
    let pod = json!(pod.scheduler(UNROUTED));
    let path =
        format!("/api/v1/namespaces/{}/pods?dryRun=All", pod["metadata"]["namespace"].as_str().unwrap());
    cluster.request(Method::POST, &path, pod).await.map_err(|error| error.to_string())
}

/// Waits until the webhook routes pods. The API server starts to use a webhook a moment after storing it.
pub(crate) async fn until_routed(cluster: &Cluster, scheduler: &str) {
    eventually(&format!("a device pod to get the scheduler {scheduler}"), || async {
        let given = dry_run(cluster, slice("probe", 1)).await?["spec"]["schedulerName"].take();
        if given == scheduler { Ok(()) } else { Err(given.to_string()) }
    })
    .await;
}

/// The rendered chart. Each rendering has a new certificate.
struct Chart(Vec<Value>);

impl Chart {
    async fn render(policy: &str) -> Self {
        let chart = repository().join("manifests/chart").display().to_string();
        let values = format!("--set=webhook.enabled=true,webhook.failurePolicy={policy}");
        // As at the migration's switch.
        let names = "--set=extraArgs={--scheduler-name=berth,--scheduler-name=hami-scheduler}";
        let fixed =
            ["--namespace=berth", "--kubeconfig=/dev/null", "--show-only=templates/webhook.yaml", names];
        Self(documents(
            Tool::Helm.run(&[&["template", "berth", &chart, &values], &fixed[..]].concat()).await.success(),
        ))
    }

    fn object(&self, kind: &str) -> Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap().clone()
    }

    fn scheduler_name_flags(&self) -> Vec<String> {
        let args = self.object("Deployment")["spec"]["template"]["spec"]["containers"][0]["args"].take();
        let args: Vec<String> = serde_json::from_value(args).unwrap();
        args.into_iter().filter(|arg| arg.starts_with("--scheduler-name")).collect()
    }

    /// Writes the Secret's files into a folder, as the kubelet would.
    fn mount_secret(&self, folder: &Path) {
        for (name, data) in self.object("Secret")["data"].as_object().unwrap() {
            fs::write(folder.join(name), serde_json::from_value::<ByteString>(data.clone()).unwrap().0)
                .unwrap();
        }
    }

    fn registration(&self, port: u16) -> Value {
        let mut registration = self.object("MutatingWebhookConfiguration");
        registration["webhooks"][0]["clientConfig"]["service"]["port"] = port.into();
        registration
    }
}

#[tokio::test]
async fn it_routes_device_pods_takes_up_a_new_certificate_and_fails_as_told() {
    let cluster = Cluster::lease().await;
    let (first, second) = tokio::join!(Chart::render("Ignore"), Chart::render("Fail"));
    cluster.create_all(["ServiceAccount", "Role"].map(|kind| first.object(kind))).await;
    // With no kube-proxy here, the Service's name stands for this machine.
    let mut service = first.object("Service");
    service["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    let device_config = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "hami-scheduler-device"},
        "data": {"device-config.yaml": "nvidia: {gpuCorePolicy: force}"},
    });
    let namespaces =
        [namespace("kube-other", json!({})), namespace("opted-out", json!({"hami.io/webhook": "ignore"}))];
    cluster.create_all([service, device_config].into_iter().chain(namespaces)).await;

    let folder = tempfile::tempdir().unwrap();
    first.mount_secret(folder.path());
    let files = [("cert", "crt"), ("private-key", "key")];
    let files = files.map(|(flag, file)| format!("--tls-{flag}-file={}/tls.{file}", folder.path().display()));
    let launch = cluster.berth().account("berth-webhook").args(files).args(first.scheduler_name_flags());
    let webhook = launch.background(&["webhook", "--listen=127.0.0.1:0"]).await;
    webhook.says("cannot be read, and is tried again: ").await;
    assert!(!webhook.log().contains("listen="));
    cluster.create(first.object("RoleBinding")).await;
    let port = webhook.says("listen=").await.parse::<SocketAddr>().unwrap().port();
    cluster.create(first.registration(port)).await;
    until_routed(&cluster, "berth").await;
    assert_eq!(findings(cluster.berth()).await, [""; 0]);

    // A notebook from a form: no scheduler name, and no count of cards.
    let agents = Agents::start(&cluster, [nvidia("n", NvidiaVersion::V2_9)]).await;
    let _berth = cluster.berth().start().await;
    let notebook =
        cluster.create(pod("notebook").scheduler(UNROUTED).resource("nvidia.com/gpumem", "3000")).await;
    let env = json!([{"name": "GPU_CORE_UTILIZATION_POLICY", "value": "force"}]);
    assert_eq!(notebook["spec"]["containers"][0]["env"], env, "{}", webhook.log());
    assert_eq!(agents.admitted("notebook").await["main"].devices[0].memory, 3000);

    let moved =
        cluster.create(pod("moved").scheduler("hami-scheduler").resource("nvidia.com/gpumem", "3000")).await;
    assert_eq!(moved["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "1");

    for (pod, scheduler) in [
        (pod("npu").resource("huawei.com/Ascend310P", "1"), "berth"),
        (pod("share").resource("aliyun.com/gpu-mem", "3"), "berth"),
        (pod("plain").cpu("1"), UNROUTED),
        (slice("kube-system/a", 1), UNROUTED),
        (slice("kube-other/a", 1), UNROUTED),
        (slice("opted-out/a", 1), UNROUTED),
    ] {
        assert_eq!(
            dry_run(&cluster, pod.clone()).await.unwrap()["spec"]["schedulerName"],
            scheduler,
            "{pod:?}"
        );
    }
    let denial = dry_run(&cluster, slice("pinned", 1).on("n")).await.unwrap_err();
    assert!(denial.contains("Use nodeSelector"), "{denial}");
    assert!(webhook.log().contains("Device configuration: ConfigMap kube-system/hami-scheduler-device"));

    // Whole cards with `nodeName`: a warning while the node cannot be read, and then a verdict by its plugin.
    let whole = |node| pod("whole").resource("nvidia.com/gpu", "1").on(node);
    let (manifest, path) = (json!(whole("n")).to_string(), folder.path().join("pod.json"));
    fs::write(&path, manifest).unwrap();
    let created = cluster.kubectl(&["create", "--dry-run=server", "-f", path.to_str().unwrap()]).await;
    assert!(created.stderr.contains("Warning: a pod with nodeName"), "{created:?}");
    cluster.create_all(["ClusterRole", "ClusterRoleBinding"].map(|kind| first.object(kind))).await;
    let denial =
        eventually("the node to be read", || async { dry_run(&cluster, whole("n")).await.err() }).await;
    assert!(denial.contains("HAMi's device plugin on n"), "{denial}");

    cluster
        .create(
            pod("off")
                .scheduler(UNROUTED)
                .resource("nvidia.com/gpu", "0")
                .resource("nvidia.com/gpumem", "1000"),
        )
        .await;
    assert!(agents.admitted("off").await.values().all(|container| container.devices.is_empty()));
    cluster.create(node("stock")).await;
    dry_run(&cluster, whole("stock")).await.unwrap();

    let register = async |chart: &Chart| {
        cluster.patch("MutatingWebhookConfiguration", "berth-webhook", chart.registration(port)).await;
    };
    let refusal = || async { dry_run(&cluster, slice("probe", 1)).await.err() };
    register(&second).await;
    assert!(eventually("the old certificate to be refused", refusal).await.contains("x509"));
    second.mount_secret(folder.path());
    until_routed(&cluster, "berth").await;

    drop(webhook);
    eventually("pods to be refused", refusal).await;
    dry_run(&cluster, pod("own").label("app.kubernetes.io/name", "berth-webhook")).await.unwrap();
    register(&first).await;
    until_routed(&cluster, UNROUTED).await;
}
