//! A real `etcd` and `kube-apiserver`, on loopback.

mod credentials;
mod etcd;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use credentials::Credentials;
pub(crate) use credentials::SERVICE;
pub(crate) use etcd::{Checkpoint, Etcd};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use crate::process::{Process, Scratch};
use crate::wait::within;
use crate::{loopback, programs};

/// The deadline for starting. That takes about five seconds of CPU, and much longer on a busy machine.
const START_LIMIT: Duration = Duration::from_secs(120);

/// The admission plugins that need controllers which do not run here.
pub(crate) const NEED_CONTROLLERS: &str = "ServiceAccount,TaintNodesByCondition";

pub(crate) struct ControlPlane {
    api_server: Process,
    flags: Vec<String>,
    pub(crate) etcd: Etcd,
    address: SocketAddr,
    pub(crate) credentials: Credentials,
    pub(crate) admin_kubeconfig: PathBuf,
    /// Last, so that it is dropped after the servers that write into it.
    pub(crate) scratch: Scratch,
}

impl ControlPlane {
    pub(crate) async fn start(more_flags: &[&str]) -> Self {
        // Without the plugin `Priority`, a pod can set its priority with no PriorityClass.
        Self::start_at(loopback::free_address(), &format!("{NEED_CONTROLLERS},Priority"), more_flags).await
    }

    pub(crate) async fn start_at(address: SocketAddr, disabled_admission: &str, more_flags: &[&str]) -> Self {
        let scratch = Scratch::new();
        let credentials = Credentials::generate(&scratch);
        let etcd = Etcd::start(&scratch).await;
        let mut flags = credentials.flags.clone();
        flags.extend([format!("--etcd-servers={}", etcd.url()), format!("--secure-port={}", address.port())]);
        flags.extend(
            [
                &format!("--bind-address={}", address.ip()),
                &format!("--advertise-address={}", address.ip()),
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--authorization-mode=RBAC",
                "--allow-privileged",
                &format!("--disable-admission-plugins={disabled_admission}"),
            ]
            .map(String::from),
        );
        flags.extend(more_flags.iter().map(|&flag| flag.to_owned()));
        let api_server = Process::spawn(&programs::path("kube-apiserver"), &flags, &scratch);
        let admin_kubeconfig = write_kubeconfig(
            &scratch,
            &credentials.authority,
            &format!("https://{address}"),
            &credentials.admin,
            &Value::Null,
        );
        let plane = Self { api_server, flags, etcd, address, credentials, admin_kubeconfig, scratch };
        plane.until_ready().await;
        plane
    }

    /// Stops both servers, hands etcd's folder to `meanwhile`, and starts them again.
    pub(crate) async fn restart(&mut self, meanwhile: impl FnOnce(&Path)) {
        self.api_server.signal("KILL");
        self.api_server.exited().await;
        self.etcd.restart(&self.scratch, meanwhile).await;
        self.api_server = Process::spawn(&programs::path("kube-apiserver"), &self.flags, &self.scratch);
        self.until_ready().await;
    }

    async fn until_ready(&self) {
        let client = self.client(Some(&self.credentials.admin));
        within(START_LIMIT, "kube-apiserver to be ready", || async {
            self.api_server.assert_running();
            client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap()).await?;
            let namespaces = Api::<Namespace>::all(client.clone());
            namespaces.get("default").await.and(namespaces.get("kube-system").await)
        })
        .await;
    }

    /// The flag that sets the server's feature gates, if it has one. The other components need the same.
    pub(crate) fn feature_gates(&self) -> Option<&str> {
        self.flags.iter().map(String::as_str).find(|flag| flag.starts_with("--feature-gates"))
    }

    pub(crate) fn processes(&self) -> [&Process; 2] {
        [&self.api_server, &self.etcd.process]
    }

    pub(crate) fn is_running(&self) -> bool {
        self.api_server.status().is_none()
    }

    pub(crate) fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// A client for the calling runtime, which retries nothing.
    pub(crate) fn client(&self, token: Option<&str>) -> Client {
        let mut config = Config::new(self.url().parse().expect("a valid URL"));
        config.root_cert = Some(vec![self.credentials.authority_der.clone()]);
        config.auth_info.token = token.map(Into::into);
        config.default_retry = false;
        Client::try_from(config).expect("a valid client configuration")
    }

    /// Writes a kubeconfig for `server`, which is this control plane or a proxy in front of it.
    pub(crate) fn kubeconfig(&self, server: &str, token: &str, access: &Value) -> PathBuf {
        write_kubeconfig(&self.scratch, &self.credentials.authority, server, token, access)
    }
}

fn write_kubeconfig(
    scratch: &Scratch,
    authority: &Path,
    server: &str,
    token: &str,
    access: &Value,
) -> PathBuf {
    let mut parts =
        json!({"cluster": {"server": server, "certificate-authority": authority}, "user": {"token": token}});
    if !access.is_null() {
        json_patch::merge(&mut parts, access);
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "e2e", "cluster": parts["cluster"]}],
        "users": [{"name": "e2e", "user": parts["user"]}],
        "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
        "current-context": "e2e",
    });
    scratch.write("kubeconfig", kubeconfig.to_string())
}
