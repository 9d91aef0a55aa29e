//! containerd and a kubelet. Their usual folders are private mounts of the sandbox.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::image;
use super::sandbox::NODE_ADDRESS;
use crate::process::Process;
use crate::{Cluster, PodBuilder, control_plane, eventually, programs};

pub(super) const NAME: &str = "real";
const SOCKET: &str = "/run/containerd/containerd.sock";
const POD_LOGS: &str = "/var/log/pods";

/// A running node. Dropping it prints the logs if the run is failing.
pub(super) struct RealNode<'a> {
    cluster: &'a Cluster,
    daemons: Vec<Process>,
}

impl<'a> RealNode<'a> {
    /// Waits until the node is Ready.
    pub(super) async fn start(cluster: &'a Cluster, runtime: &Path, berth: &Path) -> Result<Self> {
        let mut node = Self { cluster, daemons: Vec::new() };
        let scratch = &cluster.plane.scratch;
        let config = |name, text: String| format!("--config={}", scratch.write(name, text).display());

        let args = [config("containerd.toml", containerd_config(runtime)?)];
        node.daemons.push(Process::spawn(&runtime.join("usr/bin/containerd"), &args, scratch));
        eventually("containerd to listen", || async { Path::new(SOCKET).exists() }).await;
        image::import_app()?;
        image::import_berth(berth)?;

        let args = [
            config("kubelet.json", kubelet_config().to_string()),
            format!("--kubeconfig={}", cluster.kubeconfig().display()),
            format!("--hostname-override={NAME}"),
            format!("--node-ip={NODE_ADDRESS}"),
        ];
        node.daemons.push(Process::spawn(&programs::path("kubelet"), &args, scratch));
        eventually("the node to be Ready", || async {
            node.daemons.iter().for_each(Process::assert_running);
            has_condition(&cluster.try_get("Node", NAME).await.unwrap_or_default(), "Ready")
        })
        .await;
        Ok(node)
    }

    /// Creates the pod, and waits until all its containers run.
    pub(super) async fn run(&self, pod: PodBuilder) {
        let mut pod = Value::from(pod);
        for list in ["initContainers", "containers"] {
            for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                container["imagePullPolicy"] = "Never".into();
                if list == "initContainers" && container.get("restartPolicy").is_none() {
                    container["args"] = json!(["0"]);
                }
            }
        }
        let pod = self.cluster.create(pod).await;
        let name = pod["metadata"]["name"].as_str().expect("a pod has a name");
        eventually(&format!("pod {name} to run"), || async {
            has_condition(&self.cluster.get("Pod", name).await, "Ready")
        })
        .await;
    }

    /// A variable as the container itself printed it.
    pub(super) async fn variable(&self, pod: &str, container: &str, name: &str) -> Option<String> {
        let object = self.cluster.get("Pod", pod).await;
        let uid = object["metadata"]["uid"].as_str().expect("a stored pod has a UID");
        let path = format!("{POD_LOGS}/default_{pod}_{uid}/{container}/0.log");
        let log = eventually(&format!("{path} to be complete"), || async {
            fs::read_to_string(&path).ok().filter(|log| log.contains(image::END_OF_ENVIRONMENT))
        })
        .await;
        log.lines().find_map(|line| Some(line.split_once(&format!(" {name}="))?.1.to_owned()))
    }
}

impl Drop for RealNode<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let links = fs::read_dir("/var/log/containers").into_iter().flatten().flatten();
            let of_berth = links.filter(|link| link.file_name().to_string_lossy().starts_with("berth-"));
            let of_berth = of_berth.filter_map(|link| fs::read_to_string(link.path()).ok());
            for log in self.daemons.iter().map(Process::log).chain(of_berth) {
                let lines: Vec<_> = log.lines().collect();
                eprintln!(
                    "---- the end of a log ----\n{}",
                    lines[lines.len().saturating_sub(30)..].join("\n")
                );
            }
        }
    }
}

/// Checks that a condition is true. The error is the object's whole status.
fn has_condition(object: &Value, kind: &str) -> Result<(), String> {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let holds = conditions.any(|it| it["type"] == kind && it["status"] == "True");
    holds.then_some(()).ok_or_else(|| object["status"].to_string())
}

/// Also writes the pod network's configuration: a route to the API server and no other, which needs no iptables.
fn containerd_config(runtime: &Path) -> Result<String> {
    let routes = json!([{"dst": format!("{}/32", control_plane::SERVICE.ip())}]);
    let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": routes});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]});
    fs::create_dir("/run/cni")?;
    fs::write("/run/cni/pods.conflist", network.to_string())?;
    // `opt` writes to /opt, `aufs` loads a kernel module, and an AppArmor profile would stay in the kernel.
    Ok(format!(
        r#"
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{}"
        disable_apparmor = true
        restrict_oom_score_adj = true
        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = {:?}
        conf_dir = "/run/cni"
        "#,
        image::APP,
        runtime.join("usr/lib/cni"),
    ))
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        "volumePluginDir": "/run/volume-plugins",
        "nodeStatusUpdateFrequency": "1s",
        // How full the machine's disk is does not matter.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "10Mi"},
    })
}
