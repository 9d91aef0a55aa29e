//! `cargo real-node`: the shipped manifests on a real kubelet and containerd, in a sandbox.

mod image;
mod node;
mod sandbox;

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use node::RealNode;
use serde_json::json;

use crate::agents::{AscendVersion, Chip, NvidiaVersion, ascend, nvidia, serve_to_kubelet};
use crate::binary;
use crate::{Cluster, eventually, pod, programs, repository};

const SANDBOXED: &str = "sandboxed";

#[derive(clap::Args)]
pub struct RealNodeRun {
    /// Passed when it re-runs itself inside the sandbox: the static `berth`, and the folder of the container
    /// runtime.
    #[arg(long = SANDBOXED, hide = true, num_args = 2)]
    sandboxed: Vec<PathBuf>,
}

impl RealNodeRun {
    pub async fn run(self) -> ExitCode {
        let outcome = match &self.sandboxed[..] {
            [berth, runtime] => inside(berth, runtime).await,
            _ => outside().await,
        };
        outcome
            .inspect_err(|error| eprintln!("error: {error:#}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    }
}

/// Builds and downloads what is needed, since the sandbox has no network.
async fn outside() -> Result<()> {
    ensure!(
        Path::new("/proc/self").metadata().is_ok_and(|it| it.uid() == 0),
        "a kubelet needs Linux and root"
    );
    let hierarchies = sandbox::hierarchies()?;
    let (berth, runtime, kubelet) =
        (binary::statically_linked(), programs::runtime()?, programs::path("kubelet"));
    let system = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    let path =
        env::join_paths([runtime.join("usr/bin"), runtime.join("usr/sbin")].into_iter().chain(system))?;

    let mut command = Command::new(env::current_exe()?);
    command.args(["real-node", &format!("--{SANDBOXED}")]).args([berth, runtime]).env("PATH", path);
    command.env("BERTH_E2E_BIN", kubelet.parent().context("the kubelet is in no folder")?);
    sandbox::run(&hierarchies, &command).await
}

async fn inside(berth: &Path, runtime: &Path) -> Result<()> {
    sandbox::finish()?;
    let cluster = Cluster::at_service_address().await;
    let _controllers = cluster
        .controllers("deployment,replicaset,serviceaccount,root-ca-cert-publisher,nodelifecycle,namespace");
    let _default =
        cluster.kube_scheduler(&json!({"profiles": [{"schedulerName": "default-scheduler"}]}), &[]);
    let node = RealNode::start(&cluster, runtime, berth).await?;
    println!("A real kubelet is Ready.");

    let manifests = repository().join("manifests").display().to_string();
    let applied = cluster.kubectl(&["apply", "-k", &manifests]).await;
    ensure!(applied.code == Some(0) && applied.stderr.is_empty(), "kubectl apply: {}", applied.stderr);
    cluster
        .kubectl(&["-n", "berth", "rollout", "status", "deployment/berth", "--timeout=60s"])
        .await
        .success();
    println!("The manifests applied without a warning, and Berth is Ready on its own token.");

    eventually("the default account", || cluster.try_get("ServiceAccount", "default")).await;
    node.run(pod("plain").cpu("100m")).await;
    let holder = cluster.get("Lease", "berth/berth").await["spec"]["holderIdentity"].take();
    println!("Berth holds its Lease as {holder}. It placed a pod, and that runs.");

    devices_reach_their_containers(&cluster, &node).await?;

    cluster.kubectl(&["delete", "-k", &manifests, "--timeout=60s"]).await.success();
    ensure!(cluster.try_get("Namespace", "berth").await.is_none(), "Berth's namespace is still there");
    println!("Berth is uninstalled, and its namespace is gone.");
    Ok(())
}

async fn devices_reach_their_containers(cluster: &Cluster, node: &RealNode<'_>) -> Result<()> {
    serve_to_kubelet(cluster, nvidia(node::NAME, NvidiaVersion::V2_10).cards(2, 16000)).await?;
    serve_to_kubelet(cluster, ascend(node::NAME, AscendVersion::A1_4, Chip::ASCEND_310P)).await?;
    let expect = async |pod: &str, variable: &str, due: &[(&str, Option<&str>)]| {
        for &(container, due) in due {
            let received = node.variable(pod, container, variable).await;
            assert_eq!(received.as_deref(), due, "{variable} in container {container} of pod {pod}");
            println!("  {pod}/{container}: {variable} is {}", received.as_deref().unwrap_or("not set"));
        }
    };

    let gpu = |memory| [("nvidia.com/gpu", "1"), ("nvidia.com/gpumem", memory)];
    let sliced = pod("gpu").init("init", &gpu("1000")).sidecar("sidecar", &gpu("2000"));
    node.run(sliced.container("logger", &[]).container("app", &gpu("3000"))).await;
    let due = [("init", Some("1000m")), ("sidecar", Some("2000m")), ("logger", None), ("app", Some("3000m"))];
    expect("gpu", "CUDA_DEVICE_MEMORY_LIMIT_0", &due).await;

    // Ascend's plugin serves only one container of a pod.
    let npu = [("huawei.com/Ascend310P", "1"), ("huawei.com/Ascend310P-memory", "6144")];
    for (name, sidecar, app) in [("npu-in-app", &[][..], &npu[..]), ("npu-in-sidecar", &npu, &[])] {
        node.run(pod(name).init("init", &[]).sidecar("sidecar", sidecar).container("app", app)).await;
        let template = |asked: &[_]| (!asked.is_empty()).then_some("vir02");
        let due = [("init", None), ("sidecar", template(sidecar)), ("app", template(app))];
        expect(name, "ASCEND_VNPU_SPECS", &due).await;
    }
    println!("Each container received its own devices.");
    Ok(())
}
