use std::collections::BTreeSet;

use berth_e2e::{Berth, Cluster, Launch, Proxy, node, pod};
use serde_json::{Value, json};

use super::{one_card, slice};

const LEADS: &str = "leader_election_master_status";

fn candidate(cluster: &Cluster, lease_seconds: u32) -> Launch<'_> {
    cluster.berth().settings(json!({"leaderElection": {
        "leaderElect": true, "resourceNamespace": "berth", "retryPeriod": "300ms",
        "leaseDuration": format!("{lease_seconds}s"), "renewDeadline": format!("{}s", lease_seconds - 2),
    }}))
}

async fn leading(launch: Launch<'_>) -> Berth {
    let berth = launch.start().await;
    berth.shows(LEADS, 1.0).await;
    berth
}

fn serving<'a>(launch: Launch<'a>, names: &[&str]) -> Launch<'a> {
    launch.args(names.iter().map(|name| format!("--scheduler-name={name}")))
}

async fn lease(cluster: &Cluster) -> Value {
    cluster.get("Lease", "berth/berth").await["spec"].take()
}

fn writes(proxy: &Proxy) -> usize {
    proxy.requests("*", "").iter().filter(|request| request.method != "GET").count()
}

#[tokio::test]
async fn a_standby_writes_nothing_says_whom_it_waits_for_and_takes_over_at_a_clean_stop() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1")).await;
    let leader = leading(candidate(&cluster, 600)).await;
    let standby = candidate(&cluster, 600).through(&proxy).start().await;
    cluster.create_all([pod("a"), pod("huge").cpu("999")]).await;
    cluster.settled(1).await;

    let holder = lease(&cluster).await["holderIdentity"].as_str().unwrap().to_owned();
    assert_eq!(
        standby.get("/readyz").await,
        (200, format!("standby: {holder} holds the Lease berth/berth\n"))
    );
    assert_eq!(standby.metric(LEADS).await, Some(0.0));
    assert_eq!(standby.metric("berth_pending_pods").await, None);
    assert_eq!(writes(&proxy), 0);

    assert!(leader.terminate().await.success());
    cluster.create(pod("b")).await;
    cluster.bound("b").await;
    assert_eq!(lease(&cluster).await["leaseTransitions"], 1);
    assert!(!standby.log().contains("Something else bound"));
}

#[tokio::test]
async fn instances_that_share_a_scheduler_name_have_one_leader_whatever_their_other_settings() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let mut leader = leading(candidate(&cluster, 600)).await;
    let _other_pool = leading(serving(candidate(&cluster, 600), &["unrelated"])).await;
    let rollouts = [
        (&["hami-scheduler", "berth"][..], ""),
        (&["berth", "hami-scheduler"], "custom"),
        (&["hami-scheduler"], "other"),
        (&["A_first", "hami-scheduler"], ""),
    ];
    for (step, (names, resource_name)) in rollouts.into_iter().enumerate() {
        let election =
            json!({"leaderElect": true, "resourceNamespace": "berth", "resourceName": resource_name});
        let next =
            serving(cluster.berth().settings(json!({"leaderElection": election})), names).start().await;
        assert!(next.get("/readyz").await.1.starts_with("standby: "), "{names:?}");
        let leases = cluster.list("Lease").await;
        let holders = leases.iter().filter(|lease| lease["metadata"]["namespace"] == "berth");
        let holders: BTreeSet<_> = holders
            .filter_map(|lease| lease["spec"]["holderIdentity"].as_str())
            .filter(|it| !it.is_empty())
            .collect();
        assert_eq!(holders.len(), 2, "a standby holds a Lease: {holders:?}");

        assert!(leader.terminate().await.success());
        let name = format!("p{step}");
        cluster.create(pod(&name).scheduler(names[0])).await;
        cluster.bound(&name).await;
        leader = next;
    }
    leader.shows(&format!(r#"{LEADS}{{name="a-first"}}"#), 1.0).await;
}

/// The test acts as a build that holds a single Lease, named after its first profile.
#[tokio::test]
async fn a_leader_stands_by_while_another_holds_any_one_of_its_leases() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let berth = leading(serving(candidate(&cluster, 5), &["hami-scheduler", "berth"])).await;
    let holder = lease(&cluster).await["holderIdentity"].take();
    assert_eq!(cluster.get("Lease", "berth/hami-scheduler").await["spec"]["holderIdentity"], holder);

    let hold = |holder| json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 600}});
    cluster.patch("Lease", "berth/berth", hold("earlier")).await;
    berth.logs("standby: earlier holds the Lease berth/berth").await;
    berth.shows(LEADS, 0.0).await;
    cluster.patch("Lease", "berth/berth", hold("")).await;
    cluster.create(pod("a").scheduler("hami-scheduler")).await;
    cluster.bound("a").await;
}

#[tokio::test]
async fn an_instance_that_cannot_renew_every_lease_stops_leading() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    let berth = leading(serving(candidate(&cluster, 4), &["berth", "second"]).through(&proxy)).await;
    let broken = proxy.on("PUT", "/leases/second").answer(500);
    berth.unready("Lease berth/second").await;
    berth.shows(LEADS, 0.0).await;
    broken.lift();
    berth.shows(LEADS, 1.0).await;
}

#[tokio::test]
async fn the_successor_of_a_killed_leader_knows_its_bookings_although_its_own_watch_lagged() {
    let cluster = Cluster::lease().await;
    let (proxy, agents) = (Proxy::start(&cluster).await, one_card(&cluster).await);
    let leader = leading(candidate(&cluster, 5)).await;
    let _standby = candidate(&cluster, 5).through(&proxy).start().await;
    let _lag = proxy.on("WATCH", "/pods?").hold();
    cluster.create(slice("first", "12000")).await;
    agents.admitted("first").await;
    leader.kill().await;

    cluster.create_all([slice("large", "8000"), slice("small", "4000")]).await;
    agents.admitted("small").await;
    cluster.waits("large", "8000 MiB").await;
}

#[tokio::test]
async fn a_leader_that_was_paused_writes_nothing_more_and_can_lead_again() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1").cpu("2")).await;
    let sleeper = leading(candidate(&cluster, 5).through(&proxy)).await;
    let successor = candidate(&cluster, 5).start().await;
    sleeper.signal("STOP");
    successor.shows(LEADS, 1.0).await;
    successor.signal("STOP");
    cluster.create_all([pod("a").cpu("2"), pod("b").cpu("2")]).await;

    sleeper.signal("CONT");
    sleeper.logs("standby: ").await;
    assert!(proxy.requests("*", "/pods/").is_empty());
    cluster.settled(1).await;
    assert_eq!(lease(&cluster).await["leaseTransitions"], 2);
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_binding_and_says_so_until_it_can() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1")).await;
    let berth = leading(candidate(&cluster, 4).through(&proxy)).await;
    let broken = proxy.on("PUT", "/leases").answer(500);
    berth.unready("cannot take part in the leader election: Lease berth/berth").await;
    berth.shows(LEADS, 0.0).await;
    cluster.create(pod("a")).await;
    broken.hit(broken.hits() + 2).await;
    assert!(proxy.requests("POST", "/binding").is_empty());

    broken.lift();
    cluster.bound("a").await;
    let binding = &proxy.requests("POST", "/binding")[0].uri;
    let millis: u32 = binding.split("timeout=").nth(1).unwrap().trim_end_matches("ms").parse().unwrap();
    assert!(millis < 4000, "{binding} could land after the Lease has ended");
}

#[tokio::test]
async fn a_binding_that_gets_no_answer_is_given_up_before_the_lease_can_end() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1")).await;
    let berth = leading(candidate(&cluster, 5).through(&proxy)).await;
    let _held = proxy.on("POST", "/binding").hold();
    cluster.create(pod("a")).await;

    berth.logs("no answer within ").await;
    let log = berth.log();
    let (seconds, _) = log.split_once("no answer within ").unwrap().1.split_once(' ').unwrap();
    assert!(seconds.parse::<u32>().unwrap() < 4, "{log}");
}

#[tokio::test]
async fn the_lease_has_our_name_and_is_never_the_default_schedulers() {
    let cluster = Cluster::lease().await;
    let berth = cluster.berth().args(["--leader-elect", "--scheduler-name=gpu"]).spawn().await;
    berth.unready("Lease kube-system/gpu: ").await;
    berth.unready("cannot get resource \"leases\"").await;

    for (mut election, complaint) in [
        (json!({"resourceName": "kube-scheduler"}), "is the default scheduler's Lease"),
        (json!({"renewDeadline": "15s"}), "at least 1s below leaseDuration"),
        (json!({"leaseDuration": 15}), "such as 15s, found 15"),
        (json!({"retryPeriod": "often"}), "leaderElection.retryPeriod: expected a time"),
    ] {
        election["leaderElect"] = true.into();
        let output = cluster.berth().settings(json!({"leaderElection": election})).output(&["run"]).await;
        assert!(output.code == Some(2) && output.stderr.contains(complaint), "{output:?}");
    }

    cluster.create(node("n1")).await;
    cluster.create(pod("a")).await;
    let _alone = candidate(&cluster, 15).args(["--leader-elect=false"]).start().await;
    cluster.bound("a").await;
    assert_eq!(cluster.try_get("Lease", "berth/berth").await, None);
}

#[tokio::test]
async fn a_role_that_allows_only_the_first_lease_is_enough_to_lead() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    let _forbidden = proxy.on("GET", "/leases/second").answer(403);
    let berth = leading(serving(candidate(&cluster, 600), &["berth", "second"]).through(&proxy)).await;
    cluster.create_all([Value::from(node("n1")), pod("a").scheduler("second").into()]).await;
    cluster.bound("a").await;
    assert!(berth.log().contains("going on without the Lease berth/second"), "{}", berth.log());
}
