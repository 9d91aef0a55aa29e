//! Each kubeconfig and environment here is tried with kubectl first, and must then work for Berth.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use berth_e2e::{Cluster, Output, berth_binary, node, programs};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::forward_proxy::ForwardProxy;

struct User {
    cluster: Cluster,
    home: TempDir,
    /// A kubeconfig that works.
    base: Value,
}

impl User {
    async fn new() -> Self {
        let cluster = Cluster::lease().await;
        cluster.create(node("the-node")).await;
        let base = serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
        Self { cluster, home: TempDir::new().unwrap(), base }
    }

    fn server(&self) -> &str {
        self.base["clusters"][0]["cluster"]["server"].as_str().unwrap()
    }

    fn save(&self, name: &str, text: impl ToString) -> String {
        let path = self.home.path().join(name);
        fs::write(&path, text.to_string()).unwrap();
        path.display().to_string()
    }

    /// Saves the kubeconfig with its cluster and its user patched.
    fn patched(&self, cluster: Value, user: Value) -> String {
        let mut kubeconfig = self.base.clone();
        json_patch::merge(&mut kubeconfig["clusters"][0]["cluster"], &cluster);
        json_patch::merge(&mut kubeconfig["users"][0]["user"], &user);
        self.save("config", kubeconfig)
    }

    async fn run(&self, program: PathBuf, args: &[&str], kubeconfig: &str, env: &[(&str, &str)]) -> Output {
        let mut command = Command::new(program);
        command.args(args).env_clear().env("HOME", self.home.path()).env("KUBECONFIG", kubeconfig);
        command.envs(env.iter().copied());
        Output::of(command).await
    }

    async fn kubectl(&self, kubeconfig: &str, env: &[(&str, &str)]) {
        let output =
            self.run(programs::path("kubectl"), &["get", "--raw=/api/v1/nodes"], kubeconfig, env).await;
        assert!(output.success().contains("the-node"));
    }

    async fn snapshot(&self, kubeconfig: &str, env: &[(&str, &str)]) -> Output {
        self.run(berth_binary().await, &["snapshot"], kubeconfig, env).await
    }

    async fn berth(&self, kubeconfig: &str, env: &[(&str, &str)]) {
        assert!(self.snapshot(kubeconfig, env).await.success().contains("the-node"));
    }

    async fn both(&self, kubeconfig: &str) {
        self.kubectl(kubeconfig, &[]).await;
        self.berth(kubeconfig, &[]).await;
    }
}

/// Base64 in lines of 64, as `base64` and `openssl` print it.
fn wrapped(bytes: impl Into<Vec<u8>>) -> String {
    let text = json!(ByteString(bytes.into()));
    let lines = text.as_str().unwrap().as_bytes().chunks(64);
    lines.map(|line| format!("{}\n", String::from_utf8_lossy(line))).collect()
}

#[tokio::test]
async fn a_list_may_name_missing_files_and_fields_may_be_empty() {
    let user = User::new().await;
    let good = user.patched(
        json!({"certificate-authority-data": "", "tls-server-name": "", "proxy-url": ""}),
        json!({"tokenFile": "", "client-certificate": "", "client-key-data": "", "username": "", "password": "", "as": ""}),
    );
    let blank = user.save("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n");
    let (empty, missing) = (user.save("empty", ""), format!("{good}.missing"));
    user.both(&format!("{missing}:{blank}:{empty}::{good}:{missing}")).await;
    user.both(&user.patched(json!({}), json!({"tokenFile": missing}))).await;

    let broken = user.save("broken", "clusters: 7");
    for (list, complaint) in
        [(missing, "no such file".into()), (format!("{broken}:{good}"), format!("{broken}: "))]
    {
        let output = user.snapshot(&list, &[]).await;
        assert!(output.code == Some(2) && output.stderr.contains::<&String>(&complaint), "{output:?}");
    }
}

#[tokio::test]
async fn base64_may_be_wrapped_and_a_client_certificate_may_be_version_1() {
    let user = User::new().await;
    let (authority, identity) = user.cluster.certificates();
    let pem = |base64: String| format!("-----BEGIN CERTIFICATE-----\n{base64}-----END CERTIFICATE-----\n");
    let bundle = wrapped(pem(wrapped("not a certificate")) + &authority);
    let kubeconfig = |key: String| {
        let certificate = wrapped(pem(wrapped(user.cluster.version_1_certificate())));
        user.patched(
            json!({"certificate-authority": null, "certificate-authority-data": bundle}),
            json!({"token": null, "client-certificate-data": certificate, "client-key-data": wrapped(key)}),
        )
    };
    user.both(&kubeconfig(identity)).await;

    let output = user.snapshot(&kubeconfig(rcgen::KeyPair::generate().unwrap().serialize_pem()), &[]).await;
    assert_eq!(output.code, Some(1), "{output:?}");
}

#[tokio::test]
async fn a_credential_plugin_may_give_a_client_certificate() {
    let user = User::new().await;
    let (api_version, (_, identity)) = ("client.authentication.k8s.io/v1", user.cluster.certificates());
    let status = json!({"clientCertificateData": identity, "clientKeyData": identity});
    let reply =
        user.save("reply", json!({"apiVersion": api_version, "kind": "ExecCredential", "status": status}));
    let exec = json!({"apiVersion": api_version, "command": "/bin/cat", "args": [reply], "interactiveMode": "Never"});
    user.both(&user.patched(json!({}), json!({"token": null, "exec": exec}))).await;

    let absent = json!({"apiVersion": api_version, "command": "/absent", "installHint": "Ask for it"});
    let output = user.snapshot(&user.patched(json!({}), json!({"token": null, "exec": absent})), &[]).await;
    assert!(output.stderr.contains("plugin /absent: ") && output.stderr.contains("Ask for it"), "{output:?}");
}

#[tokio::test]
async fn the_proxy_is_the_one_that_kubectl_uses() {
    let user = User::new().await;
    let proxy = ForwardProxy::to(user.server()).await;
    let [http, socks] = ["http", "socks5"].map(|scheme| format!("{scheme}://me:p%40ss@{}", proxy.address));
    // Only the proxy is told this name.
    let far = json!({"server": "https://api.invalid", "tls-server-name": "127.0.0.1"});
    for (cluster, env, expected) in [
        (json!({}), [("HTTPS_PROXY", &*http), ("NO_PROXY", "")], None),
        (far, [("https_proxy", &http), ("NO_PROXY", "other.invalid,")], Some("CONNECT api.invalid:443")),
        (
            json!({"proxy-url": http}),
            [("HTTPS_PROXY", &http), ("NO_PROXY", "127.0.0.1")],
            Some("Basic bWU6cEBzcw=="),
        ),
        (json!({"proxy-url": socks}), [("HTTPS_PROXY", &http), ("NO_PROXY", "*")], Some("SOCKS5 me:p@ss")),
    ] {
        let check = |program| {
            let requests = proxy.take_requests();
            let is_expected = |request: &String| expected.is_some_and(|text| request.contains(text));
            let is_right = requests.is_empty() == expected.is_none() && requests.iter().all(is_expected);
            assert!(is_right, "{program} with {env:?} sent {requests:?}");
        };
        let kubeconfig = user.patched(cluster, json!({}));
        user.kubectl(&kubeconfig, &env).await;
        check("kubectl");
        user.berth(&kubeconfig, &env).await;
        check("berth");
    }
}
