//! Kubernetes' own scheduler and controllers, run against a test's control plane.

use serde_json::{Value, json};

use crate::process::Process;
use crate::{Cluster, programs};

/// A running program. Dropping it kills it.
#[must_use = "dropping it kills the program"]
pub struct Component(pub(crate) Process);

impl Component {
    pub fn log(&self) -> String {
        self.0.log()
    }

    /// Waits until its output holds this text, and returns the rest of that line.
    pub async fn says(&self, text: &str) -> String {
        crate::eventually(&format!("the output to hold {text:?}"), || async {
            let log = self.log();
            let rest = log.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            rest.map(|(line, _)| line.to_owned()).ok_or_else(|| log.clone())
        })
        .await
    }

    pub fn assert_running(&self) {
        self.0.assert_running();
    }
}

impl Cluster {
    /// Starts kube-scheduler under the name `berth`, with its rate limit lifted. `config` is a merge patch of
    /// its configuration.
    pub fn kube_scheduler(&self, config: &Value, flags: &[&str]) -> Component {
        let plane = &self.plane;
        let kubeconfig = plane.kubeconfig(&plane.url(), &plane.credentials.kube_scheduler, &Value::Null);
        let version = match programs::minor_release() {
            ..22 => "v1beta1",
            22..25 => "v1beta2",
            _ => "v1",
        };
        let mut whole = json!({
            "apiVersion": format!("kubescheduler.config.k8s.io/{version}"),
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": kubeconfig, "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": false},
            "profiles": [{"schedulerName": "berth"}],
        });
        json_patch::merge(&mut whole, config);
        let file = plane.scratch.write("kube-scheduler.json", whole.to_string());
        self.component("kube-scheduler", &[&[&*format!("--config={}", file.display())], flags].concat())
    }

    /// Starts kube-controller-manager with these controllers, such as `persistentvolume-binder,deployment`.
    pub fn controllers(&self, names: &str) -> Component {
        self.component(
            "kube-controller-manager",
            &[
                &format!("--controllers={names}"),
                &format!("--kubeconfig={}", self.kubeconfig().display()),
                // The controller manager creates this folder, by default under /usr.
                &format!("--flex-volume-plugin-dir={}", self.plane.scratch.path("flex").display()),
                &format!("--root-ca-file={}", self.plane.credentials.authority.display()),
                "--leader-elect=false",
                "--kube-api-qps=1000",
                "--pvclaimbinder-sync-period=1s",
            ],
        )
    }

    fn component(&self, program: &str, flags: &[&str]) -> Component {
        // Until 1.23 they also served plain HTTP, on every interface.
        let ports = ["--secure-port=0"].iter().chain((programs::minor_release() < 23).then_some(&"--port=0"));
        let flags: Vec<_> =
            self.plane.feature_gates().iter().chain(flags).chain(ports).copied().map(String::from).collect();
        Component(Process::spawn(&programs::path(program), &flags, &self.plane.scratch))
    }
}
