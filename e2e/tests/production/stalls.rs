//! One part stops, and the others go on.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use berth_e2e::{Cluster, berth_binary, eventually, node, pod, within};
use berth_engine::Engine;
use berth_kube::{Connection, Driver, Election, Monitor};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc::unbounded_channel, oneshot};

/// Runs a scheduler on a thread of its own, with the test's runtime as its background. The function that it returns
/// blocks that thread, as a decision does, until its result is dropped.
async fn blockable_scheduler(cluster: &Cluster) -> (Monitor, impl AsyncFn() -> mpsc::Sender<()>) {
    let connection = Connection { kubeconfig: Some(cluster.kubeconfig().into()), ..Connection::default() };
    let (api, background) = (connection.open().await.unwrap(), Handle::current());
    let election = Election {
        names: vec!["berth".into()],
        namespace: Some("berth".into()),
        lease_duration: Duration::from_secs(5),
        renew_deadline: Duration::from_secs(3),
        retry_period: Duration::from_millis(300),
    };
    let (blocks, mut requests) = unbounded_channel::<(oneshot::Sender<()>, mpsc::Receiver<()>)>();
    let (started, monitor) = oneshot::channel();
    thread::spawn(move || {
        let engine = Engine::new(berth_plugins::assemble(&[], &|_| Ok(None)).unwrap().planner);
        let (driver, monitor) = Driver::new(engine, Some(election)).unwrap();
        _ = started.send(monitor);
        let stop = async {
            while let Some((blocked, release)) = requests.recv().await {
                _ = blocked.send(());
                _ = release.recv();
            }
        };
        Builder::new_current_thread().enable_all().build().unwrap().block_on(driver.run(
            api,
            &background,
            stop,
        ));
    });
    let block = async move || {
        let ((blocked, is_blocked), (release, released)) = (oneshot::channel(), mpsc::channel());
        blocks.send((blocked, released)).unwrap();
        is_blocked.await.unwrap();
        release
    };
    (monitor.await.unwrap(), block)
}

async fn lease(cluster: &Cluster, field: &str) -> Value {
    cluster.get("Lease", "berth/berth").await["spec"][field].take()
}

#[tokio::test]
async fn the_lease_is_renewed_during_a_decision_and_lost_by_an_engine_that_is_stuck() {
    let cluster = Cluster::lease().await;
    let (monitor, block) = blockable_scheduler(&cluster).await;
    cluster.create(node("n1")).await;
    cluster.create(pod("before")).await;
    cluster.bound("before").await;

    let blocked = block().await;
    for _ in 0..3 {
        let last = lease(&cluster, "renewTime").await;
        eventually("a renewal", || async { lease(&cluster, "renewTime").await != last }).await;
    }
    assert_eq!(monitor.liveness().unwrap(), "ok\n");

    let cause = within(Duration::from_secs(90), "the watchdog", || async { monitor.liveness().err() }).await;
    assert_eq!(cause, "the engine has been stuck for over 30 s\n");
    assert!(monitor.readiness().unwrap_err().contains("cannot schedule: the engine has been stuck"));
    let election = json!({"leaderElect": true, "resourceName": "berth", "resourceNamespace": "berth"});
    let _successor = cluster.berth().settings(json!({"leaderElection": election})).start().await;
    cluster.create(pod("after")).await;
    cluster.bound("after").await;

    drop(blocked);
    eventually("a standby", || async { monitor.readiness().is_ok_and(|it| it.starts_with("standby: ")) })
        .await;
    assert!(monitor.liveness().is_ok());
    assert_eq!(lease(&cluster, "leaseTransitions").await, 1);
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[tokio::test]
async fn scheduling_goes_on_when_nobody_reads_the_log() {
    let cluster = Cluster::lease().await;
    let (mut log, _unread) = UnixStream::pair().unwrap();
    log.set_nonblocking(true).unwrap();
    while log.write(&[0; 1024]).is_ok() {}
    log.set_nonblocking(false).unwrap();

    let mut command = Command::new(berth_binary().await);
    command.args(["run", "--listen=127.0.0.1:0", "--kubeconfig"]).arg(cluster.kubeconfig());
    let _berth = KillOnDrop(command.stderr(OwnedFd::from(log)).spawn().unwrap());
    cluster.create(node("n1")).await;
    cluster.create(pod("a")).await;
    cluster.bound("a").await;
}
