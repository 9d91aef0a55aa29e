use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use berth_e2e::{Cluster, Proxy, eventually, node, pod, within};
use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

const SECRET: &str = "a-token-that-has-run-out";

async fn one_waiting_pod() -> (Cluster, TempDir) {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    cluster.create(pod("a")).await;
    (cluster, TempDir::new().unwrap())
}

/// Replaces the file in one step, as a kubelet does.
fn save(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let [draft, path] = ["draft", name].map(|name| folder.path().join(name));
    fs::write(&draft, text).unwrap();
    fs::rename(draft, &path).unwrap();
    path
}

#[tokio::test]
async fn a_token_file_is_trimmed_and_read_again_on_a_401() {
    let (cluster, folder) = one_waiting_pod().await;
    let file = save(&folder, "token", SECRET);
    let berth = cluster.berth().access(json!({"user": {"token": null, "tokenFile": file}})).spawn().await;
    berth.unready("cannot list and watch nodes: Unauthorized").await;

    let token = cluster.token("berth").await;
    save(&folder, "token", &format!("{token}\r\n"));
    cluster.bound("a").await;
    berth.ready().await;
    assert!(!berth.log().contains(SECRET) && !berth.log().contains(&token));
}

/// Replaces the token file with a pipe, which shows when it is read and blocks its reader.
#[tokio::test]
async fn a_token_is_read_again_unprompted_and_scheduling_goes_on_while_that_hangs() {
    const O_NONBLOCK: i32 = 0o4000;
    let (cluster, folder) = one_waiting_pod().await;
    let file = save(&folder, "token", &cluster.token("berth").await);
    let berth = cluster.berth().access(json!({"user": {"token": null, "tokenFile": file}})).start().await;
    let draft = folder.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&draft).status().unwrap().success());
    fs::rename(draft, &file).unwrap();

    let open = || async { File::options().write(true).custom_flags(O_NONBLOCK).open(&file) };
    let mut pipe = within(Duration::from_secs(90), "the token to be read", open).await;
    cluster.create(pod("meanwhile")).await;
    cluster.bound("meanwhile").await;
    assert!(!berth.log().contains("Unauthorized"));

    save(&folder, "token", SECRET);
    pipe.write_all(SECRET.as_bytes()).unwrap();
    drop(pipe);
    cluster.create(pod("b")).await;
    berth.unready("Unauthorized").await;
}

#[tokio::test]
async fn a_binding_survives_one_401_and_a_lasting_one_shows_in_readiness() {
    let (cluster, _) = one_waiting_pod().await;
    let proxy = Proxy::start(&cluster).await;
    let once = proxy.on("POST", "/binding").times(1).answer(401);
    let berth = cluster.berth().through(&proxy).start().await;
    cluster.bound("a").await;
    assert_eq!(once.hits(), 1);

    let always = proxy.on("POST", "/binding").answer(401);
    cluster.create(pod("b")).await;
    berth.unready("cannot create pods/binding").await;
    cluster.waits("b", "HTTP 401").await;
    always.lift();
    cluster.bound("b").await;
    berth.ready().await;
}

#[tokio::test]
async fn the_authority_and_the_client_certificate_rotate() {
    let (cluster, folder) = one_waiting_pod().await;
    let old = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let authority = save(&folder, "ca.crt", &old.cert.pem());
    let identity = save(&folder, "client.pem", &(old.cert.pem() + &old.signing_key.serialize_pem()));
    let access = json!({
        "cluster": {"certificate-authority": authority},
        "user": {"token": null, "client-certificate": identity, "client-key": identity},
    });
    let berth = cluster.berth().access(access).spawn().await;
    berth.unready("invalid peer certificate").await;

    let (authority, identity) = cluster.certificates();
    save(&folder, "ca.crt", &authority);
    berth.unready("Unauthorized").await;
    save(&folder, "client.pem", &identity);
    cluster.bound("a").await;
}

#[tokio::test]
async fn a_credential_plugin_is_run_again_though_it_fails_or_hangs_and_what_it_prints_is_never_logged() {
    let (cluster, folder) = one_waiting_pod().await;
    let api_version = "client.authentication.k8s.io/v1";
    let script = |token: &str, exit: u8| {
        let credential =
            json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token}});
        save(&folder, "plugin.sh", &format!("echo '{credential}'; exit {exit}"))
    };
    let exec = json!({"apiVersion": api_version, "command": "sh", "args": [script(SECRET, 0)], "interactiveMode": "Never"});
    let berth = cluster.berth().access(json!({"user": {"token": null, "exec": exec}})).spawn().await;
    berth.unready("Unauthorized").await;

    script(SECRET, 3);
    berth.logs("the credential plugin ended with exit status: 3").await;
    save(&folder, "plugin.sh", "exec sleep 30");
    berth.logs("the credential plugin did not end within 10 s").await;
    script(&cluster.token("berth").await, 0);
    cluster.bound("a").await;
    assert!(!berth.log().contains(SECRET));
}

#[tokio::test]
async fn a_plugin_whose_token_is_in_its_last_minute_is_not_run_for_each_request() {
    let (cluster, folder) = one_waiting_pod().await;
    let (api_version, runs) = ("client.authentication.k8s.io/v1", folder.path().join("runs"));
    let expiry = Timestamp::now() + Duration::from_secs(50);
    let status = json!({"token": cluster.token("berth").await, "expirationTimestamp": expiry});
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": status});
    let script = save(&folder, "plugin.sh", &format!("echo >> {runs:?}; echo '{credential}'"));
    let exec =
        json!({"apiVersion": api_version, "command": "sh", "args": [script], "interactiveMode": "Never"});
    cluster.create_all((1..30).map(|index| pod(&format!("p{index}")))).await;
    let _berth = cluster.berth().access(json!({"user": {"token": null, "exec": exec}})).start().await;
    cluster.settled(30).await;

    let count = || fs::read(&runs).unwrap().len();
    let so_far = count();
    assert!(so_far < 10, "{so_far} runs");
    eventually("the token to be renewed unprompted", || async { count() > so_far }).await;
}

#[tokio::test]
async fn a_password_in_the_address_of_a_server_or_a_proxy_is_never_shown() {
    let (cluster, _) = one_waiting_pod().await;
    let proxy = Proxy::start(&cluster).await;
    let server = proxy.url().replace("://", &format!("://me:{SECRET}@"));
    let berth = cluster.berth().through(&proxy).access(json!({"cluster": {"server": server}})).start().await;
    cluster.bound("a").await;
    assert!(!berth.log().contains(SECRET) && !berth.get("/metrics").await.1.contains(SECRET));

    let socks = json!({"cluster": {"proxy-url": server.replace("http:", "ftp:")}});
    let refused = cluster.berth().access(socks).output(&["run"]).await;
    assert!(refused.stderr.contains("proxy") && !refused.stderr.contains(SECRET), "{refused:?}");
}
