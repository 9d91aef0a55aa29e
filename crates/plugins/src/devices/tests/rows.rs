//! The vendors of `vendors/rows`: what each writes, and the rules that are its own.

use berth_model::Kind;
use serde_json::{Value, json};

use super::{configuration::config_map, running};
use crate::testing::{Manifest, World, node, object, pod};

/// `a=1 b=2` as pairs, with `domain` before each name.
fn amounts<'a>(domain: &'a str, text: &'a str) -> impl Iterator<Item = (String, &'a str)> {
    text.split_whitespace()
        .filter_map(|it| it.split_once('='))
        .map(move |(name, amount)| (format!("{domain}/{name}"), amount))
}

/// One node, `n1`, with two cards of a vendor unless a test says otherwise.
#[derive(Clone)]
struct Machine {
    domain: &'static str,
    node: Manifest,
}

impl Machine {
    fn new(domain: &'static str, listed: &str) -> Self {
        let mut node =
            amounts(domain, listed).fold(node("n1"), |node, (name, amount)| node.resource(&name, amount));
        node.json["status"]["capacity"] = node.json["status"]["allocatable"].clone();
        Self { domain, node }
    }

    fn with(self, key: &str, value: impl ToString) -> Self {
        Self { node: self.node.annotation(key, &value.to_string()), ..self }
    }

    /// Registers `count` cards that are like `card`, with the ids `c0`, `c1` and so on.
    fn registered(self, key: &str, count: u32, card: Value) -> Self {
        let numbered = |index| {
            let mut card = card.clone();
            (card["id"], card["index"], card["health"]) =
                (format!("c{index}").into(), json!(index), true.into());
            card
        };
        self.with(key, Value::from_iter((0..count).map(numbered)))
    }

    fn pod(&self, name: &str, asks: &str) -> Manifest {
        amounts(self.domain, asks).fold(pod(name), |pod, (name, amount)| pod.resource(&name, amount))
    }

    /// A pod with a container for each of `asks`.
    fn containers(&self, name: &str, asks: &[&str]) -> Manifest {
        let container = |(at, asks): (usize, &&str)| json!({"name": format!("c{at}"), "resources": {"limits": Value::from_iter(amounts(self.domain, asks))}});
        pod(name).spec("containers", Value::from_iter(asks.iter().enumerate().map(container)))
    }

    fn world(&self) -> World {
        World::new([self.node.clone()])
    }

    /// With the sections that say that HAMi serves the vendors that register nothing.
    fn configured(&self) -> World {
        World::new([self.node.clone(), config_map("kube-system", "{kunlun: {}, awsneuron: {}}")])
    }
}

fn cambricon() -> Machine {
    Machine::new("cambricon.com", "mlu.smlu.vcore=200 mlu.smlu.vmemory=192")
}

fn hygon() -> Machine {
    let cards = "c0,4,32768,100,DCU-Z100L,0,true,0,mig:c1,4,32768,100,DCU-K100,0,true,1,hami:";
    Machine::new("hygon.com", "dcunum=8").with("hami.io/node-dcu-register", cards)
}

fn iluvatar() -> Machine {
    let cards = "c0,10,32768,100,BI-V150,0,true:c1,10,32768,100,BI-V150,0,true:";
    Machine::new("iluvatar.ai", "BI-V150-vgpu=20").with("hami.io/node-BI-V150-register", cards)
}

fn moore_threads() -> Machine {
    Machine::new("mthreads.com", "vgpu=200 sgpu-core=32 sgpu-memory=192")
}

fn metax(zones: &[u32]) -> Machine {
    let card = |(at, zone)| json!({"uuid": format!("c{at}"), "totalDevCount": 16, "totalCompute": 100, "totalVRam": 32768, "healthy": true, "linkZone": zone});
    Machine::new("metax-tech.com", "sgpu=99")
        .with("metax-tech.com/node-gpu-devices", Value::from_iter(zones.iter().enumerate().map(card)))
}

fn enflame() -> Machine {
    let cards = json!({"devices": [{"index": "0", "minor": "2", "capacity": 6}, {"index": "1", "capacity": "6"}],
        "profiles": {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}});
    Machine::new("enflame.com", "drs-gcu=12").with("enflame.com/gcu-drs-capacity", cards)
}

fn xpu() -> Machine {
    Machine::new("kunlunxin.com", "xpu=8")
}

fn vxpu(cards: u32) -> Machine {
    let card = json!({"count": 4, "devmem": 98304});
    Machine::new("kunlunxin.com", "vxpu=32").registered("hami.io/node-register-xpu", cards, card)
}

fn neuron(listed: &str, instance_type: &str) -> Machine {
    let machine = Machine::new("aws.amazon.com", listed);
    Machine { node: machine.node.label("node.kubernetes.io/instance-type", instance_type), ..machine }
}

fn amd() -> Machine {
    let card = json!({"count": 10, "devmem": 196608, "devcore": 304, "type": "AMD Instinct MI300X VF"});
    Machine::new("amd.com", "gpu=20").registered("hami.io/node-amd-register", 2, card)
}

fn biren() -> Machine {
    Machine::new("birentech.com", "gpu=2").registered("hami.io/node-biren-register", 2, json!({"count": 1}))
}

/// Two boards of two dies.
fn vastai() -> Machine {
    let die = |at: u32| json!({"id": format!("c{at}"), "count": 1, "health": true, "custominfo": {"DeviceStrategy": "die", "AIC": format!("b{}", at / 2)}});
    Machine::new("vastaitech.com", "va=4").with("hami.io/node-va-register", Value::from_iter((0..4).map(die)))
}

#[test]
fn each_vendor_gets_exactly_its_annotations() {
    const NS: &str = "1893456000000000000";
    let hcu =
        Machine::new("hygon.com", "hcunum=4").with("hami.io/node-hcu-register", "c0,4,32768,100,HCU,0,true:");
    #[rustfmt::skip]
    let cases: [(_, _, _, _, &[_]); 13] = [
        (cambricon(), "vmlu=1 mlu.smlu.vmemory=20 mlu.smlu.vcore=10", "cambricon-mlu-devices-*", "n1-cambricon-mlu-0,MLU,5120,10:;",
            &[("CAMBRICON_DSMLU_ASSIGHED", "false"), ("CAMBRICON_DSMLU_ASSIGNED", "false"), ("CAMBRICON_DSMLU_PROFILE", "0_10_20")]),
        (hygon(), "dcunum=1 dcumem=2000", "dcu-devices-*", "c0,DCU,2000,100:;", &[]),
        (hcu, "hcunum=1 hcumem=2000 hcucores=15", "hcu-devices-*", "c0,HCU,2000,15:;", &[]),
        (iluvatar(), "BI-V150-vgpu=1 BI-V150.vMem=64", "BI-V150-devices-*", "c0,BI-V150,16384,0:;", &[]),
        (moore_threads(), "vgpu=2 sgpu-memory=192 sgpu-core=32", "mthreads-vgpu-devices-allocated", "n1-mthreads-0,Mthreads,49152,16:n1-mthreads-1,Mthreads,49152,16:;",
            &[("mthreads.com/gpu-index", "0,1"), ("mthreads.com/predicate-node", "n1"), ("mthreads.com/predicate-time", NS), ("mthreads.com/request-gpu-num", "2")]),
        (metax(&[1]), "sgpu=1 vmemory=4 vcore=30", "metax-sgpu-devices-*", "c0,Metax-SGPU,4096,30:;",
            &[("metax-tech.com/gpu-devices-allocated", r#"[[{"uuid":"c0","compute":30,"vRam":4096}]]"#), ("metax-tech.com/predicate-time", NS), ("metax-tech.com/sgpu-qos-policy", "best-effort")]),
        (enflame(), "drs-gcu=3", "enflame-vgpu-devices-allocated", "n1-enflame-drs-0,Enflame,20480,50:;",
            &[("assigned-containers", r#"{"app":{"allocated":false,"request":3,"profileID":"1","profileName":"3g.20gb"}}"#), ("enflame.com/gcu-assigned", "false"),
              ("enflame.com/gcu-assigned-id", "0"), ("enflame.com/gcu-assigned-index", "0"), ("enflame.com/gcu-assigned-minor", "2"),
              ("enflame.com/gcu-assigned-time", NS), ("enflame.com/gcu-request-size", "3")]),
        (xpu(), "xpu=2", "kunlun-allocated", "n1-kunlun-0,kunlun,98304,100:n1-kunlun-1,kunlun,98304,100:;", &[("BAIDU_COM_DEVICE_IDX", "0,1")]),
        (vxpu(8), "vxpu=1 vxpu-memory=30000", "xpu-devices-*", "c0,XPU,49152,50:;", &[]),
        (neuron("neuron=4 neuroncore=8", "inf2"), "neuroncore=1", "aws-neuron-devices-allocated", "n1-AWSNeuron-0,AWSNeuron,0,1:;",
            &[("AWS_NEURON_IDS", "0"), ("NEURON_ALLOCATED", "false"), ("NEURON_ALLOC_TIME", NS), ("NEURON_RESOURCE_TYPE", "aws.amazon.com/neuroncore"), ("aws.amazon.com/predicate-node", "n1")]),
        (amd(), "gpu=1 gpumem=49152 gpucores=25", "amd-devices-*", "c0,AMD Instinct MI300X VF,49152,76:;", &[]),
        (biren(), "gpu=1", "Biren-devices-*", "c0,Biren,0,0:;", &[]),
        (vastai(), "va=1", "Vastai-devices-*", "c0,Vastai,0,0:;", &[]),
    ];
    for (machine, asks, key, list, own) in cases {
        let mut world = machine.configured();
        let written = world.try_place(machine.pod("a", asks)).unwrap().1;
        let lists =
            ["allocated", "to-allocate"].map(|end| (format!("hami.io/{}", key.replace('*', end)), list));
        let common = [
            ("vgpu-node", "n1"),
            ("bind-phase", "allocating"),
            ("bind-time", &NS[..10]),
            ("vgpu-time", &NS[..10]),
        ];
        let common = common.map(|(key, value)| (format!("hami.io/{key}"), value));
        let expected = own.iter().map(|&(key, value)| (key.to_owned(), value)).chain(lists).chain(common);
        assert_eq!(written, expected.collect(), "{asks}");

        let cards = world.report("n1").cards;
        assert!(cards[0].holders.len() == 1 && !cards[0].holders[0].is_guess, "{asks}: {cards:?}");
        assert_eq!(world.problem_kinds("n1"), [""; 0], "{asks}");
    }
}

#[test]
fn a_request_that_the_plugin_cannot_serve_is_refused_with_the_cure() {
    let mlu = "vmlu=1 mlu.smlu.vmemory=2 mlu.smlu.vcore=2";
    let trainium = neuron("neuron=16 neuroncore=32", "trn1");
    for (machine, containers, cure) in [
        (cambricon(), &["vmlu=2 mlu.smlu.vmemory=2 mlu.smlu.vcore=2"][..], "ask for 1"),
        (cambricon(), &["vmlu=1 mlu.smlu.vmemory=2"], "both to its limits"),
        (cambricon(), &["vmlu=0 mlu.smlu.vcore=2"], "ask for 1 cambricon.com/vmlu"),
        (cambricon(), &["mlu.smlu.vcore=2"], "add cambricon.com/vmlu: 1"),
        (cambricon(), &[mlu, mlu], "serves one container"),
        (hygon(), &["dcunum=2 dcucores=50"], "several come only whole"),
        (hygon(), &["dcunum=1 dcumem=4Gi"], "such as 4096"),
        (moore_threads(), &["vgpu=1 sgpu-memory=3"], "2, 4, 8, 16, 32, 64 or 96"),
        (moore_threads(), &["vgpu=2", "vgpu=1"], "share one card"),
        (enflame(), &["drs-gcu=2"], "none of the profiles"),
        (xpu(), &["xpu=3"], "1, 2, 4 or 8"),
        (xpu(), &["xpu=1", "xpu=1"], "serves one container"),
        (vxpu(8), &["vxpu=1 vxpu-memory=98305"], "at most 98304 MiB"),
        (trainium.clone(), &["neuron=2"], "1, 4, 8 or 16"),
        (trainium.clone(), &["neuroncore=7"], "cores of one device"),
        (trainium, &["neuron=1", "neuroncore=1"], "devices or for cores"),
        (amd(), &["gpu=1 gpucores=0"], "1 to 100"),
        (amd(), &["gpumem=100"], "add amd.com/gpu: 1"),
    ] {
        machine.configured().refuses(machine.containers("a", containers), cure);
    }
    hygon().world().refuses(hygon().pod("a", "dcunum=1").resource("nvidia.com/gpu", "1"), "asks for both");
}

#[test]
fn only_a_count_that_a_stock_plugin_has_fits_a_node_without_a_registration() {
    let machine = Machine::new("hygon.com", "dcunum=4");
    machine.world().refuses(machine.pod("a", "dcunum=1"), "asks for hygon.com/dcunum, which only");
    let machine = Machine::new("amd.com", "gpu=4");
    assert!(machine.world().try_place(machine.pod("a", "gpu=2")).unwrap().1.is_empty());
    assert!(!machine.world().fits(machine.pod("a", "gpu=1 gpumem=100")));
}

#[test]
fn a_pod_without_a_record_closes_the_vendors_cards() {
    let mlu = "mlu.smlu.vmemory=1 mlu.smlu.vcore=1";
    for (machine, theirs, ours) in [
        (hygon(), "dcunum=1 dcumem=1 dcucores=1", "dcunum=1"),
        (cambricon(), mlu, &format!("vmlu=1 {mlu}")),
        (enflame(), "gcu-memory=6", "drs-gcu=1"),
    ] {
        let mut world = machine.world();
        world.apply(running(machine.pod("theirs", theirs), "n1"));
        world.refuses(machine.pod("a", ours), "cards whose use is unknown");
        assert_eq!(world.problem_kinds("n1"), ["unknown_card_use", "unrecorded_pod"]);
        assert!(world.report("n1").cards.iter().all(|card| card.available_memory() == 0));
    }
}

#[test]
fn the_device_configuration_renames_resources_and_adds_chips() {
    let config = "{cambricon: {resourceCountName: a.io/mlu, resourceMemoryName: a.io/mem, resourceCoreName: a.io/core},
        hygon: {resourceMemoryName: a.io/gib, memoryFactor: 1024},
        iluvatars: [{commonWord: New-1, resourceCountName: a.io/new}]}";
    let machine = Machine::new("a.io", "core=100 mem=96 new=1")
        .with("hami.io/node-New-1-register", "c,1,9,100,New,0,true:");
    let mut world = World::new([machine.node.clone(), config_map("kube-system", config)]);
    assert_eq!(world.binding(machine.pod("a", "mlu=1 mem=4 core=5"), "CAMBRICON_DSMLU_PROFILE"), "0_5_4");
    assert_eq!(world.binding(machine.pod("b", "new=1"), "hami.io/New-1-devices-allocated"), "c,New-1,9,0:;");
    let mut world = World::new([hygon().node, config_map("kube-system", config)]);
    let pod = hygon().pod("a", "dcunum=1").resource("a.io/gib", "2");
    assert_eq!(world.binding(pod, "hami.io/dcu-devices-allocated"), "c0,DCU,2048,100:;");
}

#[test]
fn selectors_choose_cards_by_id_and_model() {
    for (machine, asks, key, value) in [
        (hygon(), "dcunum=1", "hygon.com/use-dcutype", "k100"),
        (hygon(), "dcunum=1", "hygon.com/nouse-gpuuuid", "c0"),
        (iluvatar(), "BI-V150-vgpu=1", "hami.io/use-BI-V150-uuid", "c1"),
        (moore_threads(), "vgpu=1", "mthreads.ai/use-gpuuuid", "n1-mthreads-1"),
        (xpu(), "xpu=1", "baidu.com/use-gpuuuid", "n1-kunlun-1"),
        (vxpu(8), "vxpu=1", "hami.io/no-use-xpu-uuid", "c0"),
        (amd(), "gpu=1", "amd.com/use-gpu-uuid", "c1"),
    ] {
        let mut world = machine.world();
        world.place(machine.pod("a", asks).annotation(key, value));
        assert_eq!(
            world.report("n1").cards.iter().position(|card| !card.holders.is_empty()),
            Some(1),
            "{key}"
        );
    }
}

#[test]
fn a_pods_containers_share_one_card_where_the_plugin_names_only_one() {
    let (machine, half) = (moore_threads(), "vgpu=1 sgpu-memory=32");
    let mut world = machine.world();
    assert!(!world.fits(machine.containers("a", &[half; 4])));
    assert_eq!(world.binding(machine.containers("a", &[half; 2]), "mthreads.com/gpu-index"), "0");
    assert_eq!(world.binding(machine.containers("b", &[half; 2]), "mthreads.com/gpu-index"), "1");
}

#[test]
fn metax_shares_a_card_only_within_a_policy_and_a_class() {
    let machine = metax(&[0]);
    let asking = |name, (key, value): (&str, &str)| {
        machine
            .pod(name, "sgpu=1 vmemory=1536Mi vcore=40")
            .annotation(&format!("metax-tech.com/sgpu-{key}"), value)
    };
    let kinds = [
        ("qos-policy", ""),
        ("qos-policy", "fixed-share"),
        ("app-class", "offline"),
        ("app-class", "online"),
    ];
    let joins = kinds.map(|first| {
        let mut world = machine.world();
        world.place(asking("first", first));
        assert_eq!(world.report("n1").cards[0].booked.memory, 1536);
        kinds.map(|second| u8::from(world.fits(asking("second", second))))
    });
    assert_eq!(joins, [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]]);
    machine.world().refuses(asking("a", ("qos-policy", "fast")), "best-effort, fixed-share or burst-share");

    let machine = metax(&[1, 1, 1, 2, 2, 0]);
    let list = machine.world().binding(machine.pod("a", "sgpu=2"), "hami.io/metax-sgpu-devices-allocated");
    assert_eq!(list, "c3,Metax-SGPU,32768,100:c4,Metax-SGPU,32768,100:;");
}

#[test]
fn enflame_fits_by_slices_and_reads_memory_in_either_unit() {
    let machine = enflame();
    for (asks, slices) in [("gcu-memory=7", "3"), ("gcu-memory=6144", "1"), ("gcu-memory=1 gcu-core=51", "6")]
    {
        assert_eq!(machine.world().binding(machine.pod("a", asks), "enflame.com/gcu-request-size"), slices);
    }
    let mut world = machine.world();
    for name in 0..6 {
        assert_eq!(
            world.binding(machine.pod(&format!("p{name}"), "gcu-core=1"), "enflame.com/gcu-assigned-id"),
            "0"
        );
    }
    world.place(machine.pod("half", "gcu-memory=20"));
    world.refuses(machine.pod("a", "drs-gcu=6"), "needs 40960 MiB on one card; the most free is 20480 MiB");
    assert_eq!((world.report("n1").cards[1].booked.slots, world.problem_kinds("n1")), (3, vec![]));
}

#[test]
fn kunlunxin_keeps_to_a_wing_or_to_linked_pairs() {
    let place = |busy: &[u32], count: &str| {
        let (machine, list) =
            (xpu(), busy.iter().map(|at| format!("n1-kunlun-{at},kunlun,98304,100:")).collect::<String>());
        let mut world = machine.world();
        let resident = running(machine.pod("busy", &format!("xpu={}", busy.len())), "n1");
        world.apply(resident.annotation("hami.io/kunlun-allocated", &list));
        world
            .try_place(machine.pod("a", &format!("xpu={count}")))
            .map(|it| it.1.get("BAIDU_COM_DEVICE_IDX").unwrap().to_owned())
    };
    assert_eq!(place(&[0, 1, 4], "1").unwrap(), "5");
    assert_eq!(place(&[0, 1, 4], "2").unwrap(), "2,3");
    assert_eq!(place(&[0, 1, 4], "4").unwrap(), "2,3,6,7");
    assert_eq!(place(&[0, 1, 2, 4, 5, 6], "2").unwrap(), "3,7");
    assert!(place(&[0, 1, 2, 5, 6, 7], "2").unwrap_err().contains("needs 2 in one wing"));
    assert!(place(&[0], "3").unwrap_err().contains("1, 2, 4 or 8"));

    let machine = vxpu(1);
    let mut world = machine.world();
    world.place(machine.pod("a", "vxpu=1 vxpu-memory=1000"));
    world.refuses(machine.pod("b", "vxpu=1 vxpu-memory=40000"), "pods of another share size");
    assert!(world.fits(machine.pod("b", "vxpu=1 vxpu-memory=24576")));
}

#[test]
fn where_nothing_shows_hami_a_pod_that_breaks_its_rules_goes_by_its_count() {
    let (machine, key) = (xpu(), "BAIDU_COM_DEVICE_IDX");
    let mut world = machine.world();
    assert_eq!(world.binding(machine.pod("a", "xpu=1"), key), "0");
    assert!(world.try_place(machine.pod("b", "xpu=3")).unwrap().1.is_empty());
    // Nobody knows which cards that pod has.
    assert_eq!(world.binding(machine.pod("c", "xpu=4").annotation(key, "7"), key), "");
    world.refuses(machine.pod("d", "xpu=1"), "Insufficient kunlunxin.com/xpu");
    assert_eq!(world.problem_kinds("n1"), [""; 0]);
}

#[test]
fn neuron_books_cores_and_devices_on_one_ledger() {
    let machine = neuron("neuron=4 neuroncore=16", "inf1.6xlarge");
    let mut world = machine.world();
    let asks = ["neuroncore=1", "neuroncore=2", "neuron=1", "neuroncore=8", "neuroncore=1"];
    let ids = asks.map(|asks| {
        let name = format!("p{}", world.planner.cluster().pods().count());
        world.binding(machine.pod(&name, asks), "AWS_NEURON_IDS")
    });
    assert_eq!(ids, ["0", "1,2", "1", "8,9,10,11,12,13,14,15", "3"]);
    world.refuses(machine.pod("a", "neuron=1"), "needs 4 cores on one card; the most free is 0");
    world.delete_pod("p1");
    let list = world.binding(machine.pod("a", "neuroncore=2"), "hami.io/aws-neuron-devices-allocated");
    assert_eq!(list, "n1-AWSNeuron-0,AWSNeuron,0,6:;");

    for (instance_type, run) in [("inf2.48xlarge", "1,2,3,4"), ("trn1.32xlarge", "4,5,6,7")] {
        let machine = neuron("neuron=8 neuroncore=16", instance_type);
        let mut world = machine.configured();
        world.place(machine.pod("a", "neuroncore=1"));
        assert_eq!(world.binding(machine.pod("b", "neuron=4"), "AWS_NEURON_IDS"), run);
    }
}

#[test]
fn a_biren_pod_keeps_the_card_that_its_plugin_has_struck_from_the_record() {
    let machine = biren();
    let mut world = machine.world();
    let served =
        running(machine.pod("old", "gpu=1"), "n1").annotation("hami.io/Biren-devices-allocated", ";");
    world.apply(served.annotation("hami.io/Biren-devices-to-allocate", "c0,Biren,0,0:;"));
    assert_eq!(world.binding(machine.pod("a", "gpu=1"), "hami.io/Biren-devices-allocated"), "c1,Biren,0,0:;");
    assert_eq!(world.problem_kinds("n1"), [""; 0]);
}

#[test]
fn vastais_dies_come_from_one_board_and_mutex_needs_it_idle() {
    let (machine, key) = (vastai(), "hami.io/Vastai-devices-allocated");
    let alone = machine.pod("alone", "va=1").annotation("hami.io/gpu-scheduler-policy", "mutex");
    let mut world = machine.world();
    world.place(machine.pod("a", "va=1"));
    assert!(world.fits(alone.clone()));
    assert_eq!(world.binding(machine.pod("b", "va=2"), key), "c2,Vastai,0,0:c3,Vastai,0,0:;");
    world.refuses(alone, "on boards that no other pod uses");
}

#[test]
fn a_quota_counts_one_vendor_in_the_unit_that_pods_ask_in() {
    let mut quota = object(Kind::core("ResourceQuota", "resourcequotas"), "q").namespace("default");
    quota.json["spec"] =
        json!({"hard": {"limits.amd.com/gpucores": 50, "limits.iluvatar.ai/BI-V150.vMem": 4}});
    let mut second = iluvatar().node;
    second.json["metadata"]["name"] = "n2".into();
    let mut world = World::new([amd().node, second, quota]);
    let quarter = |name| amd().pod(name, "gpu=1 gpumem=9000 gpucores=25");
    ["a", "b"].into_iter().for_each(|name| drop(world.place(quarter(name))));
    world.refuses(quarter("c"), "needs 25 cores; ResourceQuota q allows 50, and 50 are booked");
    world.place(iluvatar().pod("d", "BI-V150-vgpu=1 BI-V150.vMem=4 BI-V150.vCore=90"));
    world.refuses(iluvatar().pod("e", "BI-V150-vgpu=1 BI-V150.vMem=1"), "allows 1024, and 1024 are booked");
}

#[test]
fn preemption_finds_room_on_any_vendors_cards() {
    for (machine, asks) in
        [(metax(&[1]), "sgpu=1"), (enflame(), "gcu-memory=40"), (vxpu(2), "vxpu=2"), (amd(), "gpu=2")]
    {
        let mut world = machine.world();
        assert!((0..3).any(|at| world.try_place(machine.pod(&format!("p{at}"), asks)).is_err()));
        let refusal = world.refusal(machine.pod("urgent", asks).spec("priority", 10));
        assert!(refusal.contains("there will be room on n1"), "{refusal}");
    }
}

#[test]
fn the_webhook_completes_a_container_as_hamis_does() {
    let admission = crate::admission(&[], &|_| Ok(None)).unwrap();
    for (machine, asks, completed, variables) in [
        (moore_threads(), "vgpu=2", "vgpu=2 sgpu-memory=192 sgpu-core=32", Value::Null),
        (vxpu(1), "vxpu=1 vxpu-memory=100", "vxpu=1 vxpu-memory=24576", Value::Null),
        (hygon(), "dcunum=1", "dcunum=1", Value::Null),
        (
            iluvatar(),
            "BI-V150-vgpu=2",
            "BI-V150-vgpu=2 BI-V150.vCore=200",
            json!([{"name": "SOL_CONTINER_NAME", "value": "c0"}]),
        ),
    ] {
        let mut pod = machine.containers("a", &[asks]).json;
        pod["spec"]["schedulerName"] = "default-scheduler".into();
        admission.admit(&mut pod).unwrap();
        let (container, limits) =
            (&pod["spec"]["containers"][0], Value::from_iter(amounts(machine.domain, completed)));
        assert_eq!((&container["resources"]["limits"], &container["env"]), (&limits, &variables));
        assert_eq!(pod["spec"]["schedulerName"], "berth");
    }
}
