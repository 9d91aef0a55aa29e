//! The volume rules, through the planner.

use berth_model::Kind;
use serde_json::{Value, json};

use super::objects::{ATTACHMENT, CAPACITY, CLASS, CSI_NODE, DRIVER, VOLUME};
use crate::testing::{Manifest, World, node, pod};

const ZONE: &str = "topology.kubernetes.io/zone";
const MANUAL: &str = "kubernetes.io/no-provisioner";
const LATE: &str = "WaitForFirstConsumer";

/// n1 is in zone a, and n2 in zone b.
fn world(objects: impl IntoIterator<Item = Manifest>) -> World {
    World::new([node("n1").label(ZONE, "a"), node("n2").label(ZONE, "b")].into_iter().chain(objects))
}

fn object(kind: Kind, name: &str, mut json: Value) -> Manifest {
    json["metadata"]["name"] = name.into();
    json["metadata"]["namespace"] = if kind.namespaced { "default" } else { "" }.into();
    Manifest { kind, json }
}

fn class(name: &str, provisioner: &str, mode: &str) -> Manifest {
    object(CLASS, name, json!({"provisioner": provisioner, "volumeBindingMode": mode}))
}

/// A claim as it is written in a manifest.
fn unstored_claim(name: &str, class: impl Into<Value>, size: &str) -> Manifest {
    let spec = json!({"storageClassName": class.into(), "resources": {"requests": {"storage": size}}});
    object(Kind::CLAIM, name, json!({"spec": spec}))
}

/// A claim that an API server stored three hours ago.
fn claim(name: &str, class: impl Into<Value>, size: &str) -> Manifest {
    let mut claim = unstored_claim(name, class, size).status("phase", "Pending");
    claim.json["metadata"]["creationTimestamp"] = "2029-12-31T21:00:00Z".into();
    claim
}

/// A claim that is bound to the volume of its name.
fn bound(name: &str) -> Manifest {
    claim(name, "", "1Gi").spec("volumeName", name).annotation("pv.kubernetes.io/bind-completed", "yes")
}

fn volume(name: &str, class: &str, size: &str) -> Manifest {
    let csi = json!({"driver": "csi", "volumeHandle": name});
    object(
        VOLUME,
        name,
        json!({"spec": {"storageClassName": class, "capacity": {"storage": size}, "csi": csi}}),
    )
}

fn user(name: &str, claims: &[&str]) -> Manifest {
    let volume = |claim: &&str| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
    pod(name).spec("volumes", claims.iter().map(volume).collect::<Value>())
}

impl Manifest {
    fn reaching(self, zone: &str) -> Self {
        let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        self.spec("nodeAffinity", json!({"required": {"nodeSelectorTerms": [term]}}))
    }

    fn by_default(self) -> Self {
        self.annotation("storageclass.kubernetes.io/is-default-class", "true")
    }
}

#[test]
fn an_unbound_immediate_claim_is_named_with_its_cause_and_cure() {
    let fast = || class("fast", "example.com/fast", "Immediate");
    let manual = || class("manual", MANUAL, "Immediate");
    let data = |class: Option<&str>| claim("data", class, "10Gi");
    for (objects, diagnosis) in [
        (vec![data(None)], "names no StorageClass and the cluster has no default: annotate one"),
        (
            vec![data(None), fast().by_default()],
            "names no StorageClass and was created before the default, fast,",
        ),
        (
            vec![data(Some("fsat")), fast()],
            "names the StorageClass fsat, which does not exist: create it, or recreate the claim with the class fast.",
        ),
        (
            vec![data(Some("fast")), fast()],
            "has had no answer from the provisioner example.com/fast of StorageClass fast for 3h: check",
        ),
        (
            vec![data(Some("manual")), manual(), volume("small", "manual", "5Gi")],
            "asks for 10Gi, but no available volume of class manual is large enough (the largest has 5Gi): create",
        ),
        (vec![data(Some(""))], "asks for 10Gi, but no volume without a class is available"),
        (
            vec![data(Some("")).spec("volumeMode", "Block"), volume("files", "", "10Gi")],
            "asks for 10Gi, but no available volume without a class of that size matches its access modes",
        ),
        (vec![data(Some("")), volume("ample", "", "10Gi")], "fits the volume ample, and has not been bound"),
        (vec![data(None).spec("volumeName", "gone")], "names the volume gone, which does not exist"),
    ] {
        let message = world(objects).refusal(user("a", &["data"]));
        let start = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims: claim data";
        assert!(message.starts_with(&format!("{start} {diagnosis}")), "{message}");
    }
}

#[test]
fn a_missing_claim_is_reported_before_a_problem_with_an_earlier_one() {
    let mut world = world([bound("lost").status("phase", "Lost")]);
    assert!(world.refusal(user("a", &["lost"])).contains("bound to non-existent persistentvolume"));
    assert!(
        world.refusal(user("a", &["lost", "typo"])).ends_with(r#"persistentvolumeclaim "typo" not found."#)
    );
}

#[test]
fn a_bound_volume_confines_its_pod_by_affinity_and_by_zone_label() {
    let beta_zone = "failure-domain.beta.kubernetes.io/zone";
    let mut world = world([node("unzoned"), bound("data"), volume("data", "", "1Gi").reaching("b")]);
    assert_eq!(world.feasible(user("a", &["data"])), ["n2"]);
    world.apply(volume("data", "", "1Gi").label(beta_zone, "a__c"));
    assert_eq!(world.feasible(user("a", &["data"])), ["n1", "unzoned"]);
}

#[test]
fn small_claims_choose_first_and_no_volume_is_given_twice() {
    let mut world = world([
        class("local", MANUAL, LATE),
        volume("a-2", "local", "2Gi").reaching("a"),
        volume("a-9", "local", "9Gi").reaching("a"),
        volume("b-9", "local", "9Gi").reaching("b"),
        claim("large", "local", "8Gi"),
        claim("small", "local", "1Gi"),
        claim("second", "local", "1Gi"),
        claim("third", "local", "1Gi"),
    ]);
    assert_eq!(world.feasible(user("a", &["large", "small"])), ["n1"]);
    world.place(user("a", &["large", "small"]));
    assert_eq!(world.feasible(user("sharer", &["small"])), ["n1"]);
    assert_eq!(world.place(user("b", &["second"])), "n2");
    assert!(
        world.refusal(user("c", &["third"])).contains("2 node(s) didn't find available persistent volumes")
    );
    world.delete_pod("b");
    assert_eq!(world.feasible(user("c", &["third"])), ["n2"]);
}

#[test]
fn claims_that_are_matched_together_get_what_each_would_get_in_turn() {
    let (mut fitting, mut unfit) = (0, 0);
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut volumes: Vec<_> = (0..12).map(|_| (rng.u8(1..9), rng.usize(..3), rng.bool())).collect();
        let mut claims: Vec<_> = (0..rng.u8(1..8)).map(|_| (rng.u8(1..7), rng.u8(..4) == 0)).collect();
        volumes.sort_unstable();
        claims.sort_unstable();
        let serves_all = |zone: usize| {
            let mut free: Vec<_> = volumes.iter().filter(|it| it.1 == zone || it.1 == 2).collect();
            claims.iter().all(|&(size, needs_fast)| {
                let smallest = free.iter().position(|it| it.0 >= size && (it.2 || !needs_fast));
                smallest.map(|at| free.remove(at)).is_some()
            })
        };
        let expected: Vec<_> =
            (0..2).filter(|&zone| serves_all(zone)).map(|zone| ["n1", "n2"][zone]).collect();

        let mut world = world([class("local", MANUAL, LATE)]);
        for (index, &(size, zone, is_fast)) in volumes.iter().enumerate() {
            let volume = volume(&format!("v{index:02}"), "local", &format!("{size}Gi"))
                .label("fast", &is_fast.to_string());
            world.apply(if zone == 2 { volume } else { volume.reaching(["a", "b"][zone]) });
        }
        let names: Vec<_> = (0..claims.len()).map(|index| format!("c{index}")).collect();
        for (name, &(size, needs_fast)) in names.iter().zip(&claims) {
            let selector = needs_fast.then(|| json!({"matchLabels": {"fast": "true"}}));
            world.apply(claim(name, "local", &format!("{size}Gi")).spec("selector", selector));
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        assert_eq!(world.feasible(user("a", &names)), expected, "seed {seed}");
        (fitting, unfit) = (fitting + expected.len(), unfit + 2 - expected.len());
    }
    assert!(fitting > 30 && unfit > 30, "{fitting} fit and {unfit} do not");
}

#[test]
fn a_volume_that_a_claim_names_goes_to_no_other_claim() {
    let makers: [fn(&str, &'static str, &str) -> Manifest; 2] = [claim, unstored_claim];
    for make in makers {
        let named = make("first", "local", "1Gi").spec("volumeName", "disk");
        let mut objects = [
            named,
            volume("disk", "local", "1Gi"),
            make("second", "local", "1Gi"),
            class("local", MANUAL, LATE),
        ];
        for _ in 0..2 {
            let mut world = world(objects.clone());
            assert!(world.refusal(user("a", &["second"])).contains("no volume of class local is available"));
            world.planner.delete(Kind::CLAIM, &berth_model::Key::new("default", "first"), world.now);
            assert!(world.fits(user("a", &["second"])));
            objects.reverse();
        }
    }
}

#[test]
fn a_claim_that_can_never_be_bound_to_the_volume_that_it_names_does_not_keep_it() {
    let greedy = claim("greedy", "local", "9Gi").spec("volumeName", "disk");
    let objects =
        [class("local", MANUAL, LATE), volume("disk", "local", "1Gi"), greedy, claim("data", "local", "1Gi")];
    assert!(world(objects).fits(user("a", &["data"])));
}

#[test]
fn of_two_manifests_that_name_one_volume_the_first_gets_it() {
    let naming = |name| unstored_claim(name, "", "1Gi").spec("volumeName", "disk");
    let mut world = world([volume("disk", "", "1Gi"), naming("first"), naming("second")]);
    assert!(world.fits(user("a", &["first"])));
    assert!(
        world
            .refusal(user("b", &["second"]))
            .contains("names the volume disk, which belongs to claim default/first")
    );
}

#[test]
fn claim_selectors_past_the_limit_refuse_their_pod() {
    let labels: Value = (0..2001).map(|index| (index.to_string(), "yes")).collect();
    let data = claim("data", "local", "1Gi").spec("selector", json!({"matchLabels": labels}));
    let message = world([class("local", MANUAL, LATE), data]).refusal(user("a", &["data"]));
    assert!(
        message.ends_with("too many claim selector requirements: it has 2001; the limit is 2000."),
        "{message}"
    );
}

#[test]
fn provisioning_needs_an_allowed_node_with_capacity_and_then_pins_the_claim() {
    let mut zonal = class("fast", "csi", LATE);
    zonal.json["allowedTopologies"] = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}]);
    let mut world = world([zonal, claim("data", "fast", "10Gi")]);
    assert_eq!(world.feasible(user("a", &["data"])), ["n1"]);

    let capacity = |size| json!({"storageClassName": "fast", "nodeTopology": {}, "capacity": size});
    world.apply(class("fast", "csi", LATE));
    world.apply(object(DRIVER, "csi", json!({"spec": {"storageCapacity": true}})));
    world.apply(object(CAPACITY, "pool", capacity("5Gi")));
    assert!(
        world
            .refusal(user("a", &["data"]))
            .contains("asks for 10Gi, and class fast offers at most 5Gi there.")
    );
    world.apply(object(CAPACITY, "pool", capacity("10Gi")));
    let node = world.place(user("a", &["data"]));
    assert_eq!(world.feasible(user("b", &["data"])), [node]);
}

#[test]
fn a_claim_from_a_file_is_provisioned_at_once_but_replaces_no_stored_one() {
    let mut world =
        world([class("fast", "csi", "Immediate").by_default(), unstored_claim("new", Value::Null, "1Gi")]);
    assert!(world.fits(user("a", &["new"])));
    for object in
        [bound("old"), volume("old", "", "1Gi").reaching("b"), unstored_claim("old", Value::Null, "1Gi")]
    {
        world.apply(object);
    }
    assert_eq!(world.feasible(user("a", &["old"])), ["n2"]);
}

#[test]
fn shared_volumes_count_once_against_the_limit_and_lingering_attachments_count_too() {
    let limit = |node| {
        object(CSI_NODE, node, json!({"spec": {"drivers": [{"name": "csi", "allocatable": {"count": 1}}]}}))
    };
    let volumes = ["x", "y", "z"].into_iter().flat_map(|name| [bound(name), volume(name, "", "1Gi")]);
    let mut world = world(volumes.chain([limit("n1"), limit("n2"), user("holder", &["x"]).on("n1")]));
    assert_eq!(world.feasible(user("a", &["x"])), ["n1", "n2"]);
    assert_eq!(world.feasible(user("a", &["y"])), ["n2"]);
    let spec = json!({"attacher": "csi", "nodeName": "n2", "source": {"persistentVolumeName": "z"}});
    world.apply(object(ATTACHMENT, "z", json!({"spec": spec})));
    assert!(world.refusal(user("a", &["y"])).contains("needs 1 of csi's attachments, and 1 of 1 are taken"));
}

#[test]
fn a_driver_can_require_that_it_is_installed_on_the_node() {
    let driver = object(DRIVER, "csi", json!({"spec": {"preventPodSchedulingIfMissing": true}}));
    let installed = object(CSI_NODE, "n2", json!({"spec": {"drivers": [{"name": "csi"}]}}));
    let mut world = world([driver, installed, bound("data"), volume("data", "", "1Gi")]);
    assert_eq!(world.feasible(user("a", &["data"])), ["n2"]);
}

#[test]
fn a_read_write_once_pod_claim_names_its_user_until_that_pod_goes() {
    let exclusive = bound("data").spec("accessModes", ["ReadWriteOncePod"]);
    let mut world = world([exclusive, volume("data", "", "1Gi"), user("holder", &["data"]).on("n1")]);
    assert!(world.refusal(user("a", &["data"])).contains("by another pod: pod holder uses claim data."));
    world.delete_pod("holder");
    assert!(world.fits(user("a", &["data"])));
}

#[test]
fn an_inline_disk_is_shared_on_a_node_only_by_readers() {
    let mounting = |name, read_only| {
        pod(name).spec(
            "volumes",
            json!([{"name": "d", "gcePersistentDisk": {"pdName": "d", "readOnly": read_only}}]),
        )
    };
    let mut world = world([mounting("reader", true).on("n1")]);
    assert_eq!(world.feasible(mounting("a", true)), ["n1", "n2"]);
    assert_eq!(world.feasible(mounting("a", false)), ["n2"]);
}

#[test]
fn each_of_the_four_plugins_can_be_turned_off_alone() {
    let profiles = json!([{"plugins": {"multiPoint": {"disabled": [{"name": "VolumeZone"}]}}}]);
    let zoned = |name, zone| node(name).label(ZONE, zone);
    let data = volume("data", "", "1Gi").label(ZONE, "a").reaching("b");
    let mut world = World::with_profiles(profiles, [zoned("n1", "a"), zoned("n2", "b"), bound("data"), data]);
    assert_eq!(world.feasible(user("a", &["data"])), ["n2"]);
}

#[test]
fn a_gang_that_shares_a_new_volume_goes_where_all_its_members_fit() {
    let member = |name| {
        (user(name, &["data"]).cpu("4").resource("example.com/gpu", "1"))
            .label("pod-group.scheduling.sigs.k8s.io/name", "job")
            .label("pod-group.scheduling.sigs.k8s.io/min-available", "2")
    };
    let nodes =
        [node("n1").cpu("64").resource("example.com/gpu", "1"), node("n2").resource("example.com/gpu", "2")];
    let storage = [class("late", "csi", LATE), claim("data", "late", "1Gi"), member("b")];
    assert_eq!(world(nodes.into_iter().chain(storage)).place(member("a")), "n2");
}
