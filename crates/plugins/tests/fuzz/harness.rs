//! Puts any text where Berth parses one, and schedules pods in that cluster.

use berth_engine::{Action, CardReport, Engine, Event, Outcome};
use berth_model::{Kind, Object, tree::Step, yaml};
use jiff::Timestamp;
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// Each place where Berth parses text: the object's name, the keys that lead to the text, and a valid text.
pub(crate) const PLACES: &[(&str, &str, &str)] = &[
    ("node", "status allocatable cpu", "7500m"),
    ("node", "status capacity aliyun.com/gpu-count", "2"),
    ("node", "status capacity aliyun.com/gpu-mem", "30"),
    ("nvidia", "spec overhead memory", "1.5Gi"),
    ("nvidia", "spec containers 0 resources limits nvidia.com/gpu", "2"),
    ("nvidia", "spec containers 0 resources limits nvidia.com/gpumem", "4e3"),
    ("nvidia", "spec containers 0 resources limits nvidia.com/gpumem-percentage", "50"),
    ("nvidia", "spec containers 0 resources limits nvidia.com/gpucores", "30"),
    ("ascend", "spec containers 0 resources limits huawei.com/Ascend310P-memory", "6144"),
    ("gpushare", "spec containers 0 resources limits aliyun.com/gpu-mem", "8"),
    ("node", "metadata annotations hami.io/node-nvidia-register", NVIDIA_CARDS),
    (
        "node",
        "metadata annotations hami.io/node-nvidia-register",
        r#"[{"id":"a","count":10,"devmem":16000,"devcore":100,"type":"T4","numa":1,"health":true}]"#,
    ),
    ("node", "metadata annotations hami.io/node-register-Ascend310P", ASCEND_CARDS),
    ("node", "metadata annotations hami.io/node-nvidia-score", r#"[{"uuid":"a","score":{"b":100}}]"#),
    (
        "holder",
        "metadata annotations hami.io/vgpu-devices-allocated",
        "a,NVIDIA,9000,10:a[1-0],NVIDIA,1,0:;;",
    ),
    ("holder", "metadata annotations hami.io/Ascend310P-devices-allocated", "u,Ascend310P,6144,0:;"),
    ("holder", "metadata annotations ALIYUN_COM_GPU_MEM_IDX", "1"),
    ("holder", "metadata annotations ALIYUN_COM_GPU_MEM_POD", "8"),
    ("nvidia", "metadata annotations hami.io/device-scoring-weights", "slot=1,core=1,memory=3"),
    ("nvidia", "metadata annotations hami.io/gpu-scheduler-policy", "topology-aware,mutex"),
    ("node", "metadata annotations hami.io/mutex.lock", "2029-12-31T23:59:59Z,default,nvidia"),
    ("nvidia", "metadata annotations berth.scheduler/fenced-lock", "2030-01-01T00:00:00Z,default,nvidia"),
    ("node", "metadata annotations cpu_usage_avg_5m", "0.32000,2030-01-01T07:59:13Z"),
    ("node", "metadata annotations node_hot_value", "1,2029-12-31T23:59:13Z"),
    ("nvidia", "metadata creationTimestamp", "2029-12-31T23:59:59Z"),
    ("holder", "metadata deletionTimestamp", "2030-01-01T00:00:30Z"),
    ("holder", "status conditions 0 lastTransitionTime", "2029-12-31T23:59:59Z"),
    ("other", "metadata annotations hami.io/node-nvidia-register", MIG_CARDS),
    ("other", "metadata annotations enflame.com/gcu-drs-capacity", ENFLAME_CARDS),
    ("other", "metadata annotations metax-tech.com/node-gpu-devices", METAX_CARDS),
    ("other", "metadata annotations cambricon.com/dsmlu.lock", "2029-12-31T23:59:59Z"),
    ("other", "status capacity aws.amazon.com/neuron", "2"),
    ("other", "status capacity aws.amazon.com/neuroncore", "4"),
    ("other", "status capacity cambricon.com/mlu.smlu.vcore", "200"),
    ("other", "status capacity cambricon.com/mlu.smlu.vmemory", "192"),
    ("mig", "spec containers 0 resources limits nvidia.com/vgpu", "2"),
    ("enflame", "spec containers 0 resources limits enflame.com/gcu-memory", "20480"),
    ("metax", "spec containers 0 resources limits metax-tech.com/vmemory", "1536Mi"),
    ("neuron", "spec containers 0 resources limits aws.amazon.com/neuroncore", "2"),
    ("instance", "metadata annotations hami.io/vgpu-mig-allocations", RESERVATION),
    (
        "hami-scheduler-device",
        "data device-config.yaml",
        "iluvatars: [{commonWord: BI-V150}]\nhygon: {memoryFactor: 2}\nnvidia: {knownMigGeometries: [{models: [A100], \
         allowedGeometries: [[{name: 1g.5gb, memory: 5120, core: 14, count: 7}]]}]}",
    ),
    (
        "hami-scheduler-device",
        "data device-config.yaml",
        "nvidia: &n {defaultMemory: 0, defaultCores: 5, memoryFactor: 2}\nother: {<<: *n}\nvnpus:\n\
         - commonWord: Ascend310P\n  resourceName: huawei.com/Ascend310P\n  \
         resourceMemoryName: huawei.com/Ascend310P-memory\n  memoryAllocatable: 21527\n  memoryCapacity: 24576\n  \
         memoryFactor: 1\n  aiCore: 8\n  templates: [{name: vir02, memory: 6144, aiCore: 2}]\n",
    ),
];

const NVIDIA_CARDS: &str = "a,10,16000,100,NVIDIA-T4,0,true,0,hami-core:b,10,16000,100,NVIDIA-T4,1,true:";
const ASCEND_CARDS: &str = r#"[{"id":"u","index":1,"count":7,"devmem":21527,"devcore":8,"type":"Ascend310P","health":true,"custominfo":{"NetworkID":0}}]"#;

const MIG_CARDS: &str = r#"[{"id":"m","count":7,"devmem":40960,"devcore":100,"type":"A100","mode":"mig","health":true,"migProfiles":[{"name":"1g.5gb","memoryMB":4864,"core":15,"placements":[{"start":0,"size":1},{"start":1,"size":1},{"start":2,"size":1}]}]},{"id":"g","count":7,"devmem":40960,"type":"A100","mode":"mig","health":true}]"#;
const RESERVATION: &str = r#"[{"containerIndex":0,"deviceIndex":0,"gpuUUID":"m","profile":"1g.5gb","placement":{"start":0,"size":1}}]"#;
const ENFLAME_CARDS: &str =
    r#"{"devices":[{"index":"0","minor":"2","capacity":6}],"profiles":{"1g.6gb":"0","3g.20gb":"1"}}"#;
const METAX_CARDS: &str =
    r#"[{"uuid":"x","totalDevCount":16,"totalCompute":100,"totalVRam":32768,"healthy":true,"linkZone":1}]"#;

/// How many pods wait for a node.
pub(crate) const PENDING: usize = 8;

fn cluster() -> Vec<(Kind, Value)> {
    let room = json!({
        "cpu": "8", "memory": "32Gi", "pods": "110", "nvidia.com/gpu": "20", "huawei.com/Ascend310P": "7",
        "aliyun.com/gpu-mem": "30", "aliyun.com/gpu-count": "2",
    });
    let cards = json!({"hami.io/node-nvidia-register": NVIDIA_CARDS, "hami.io/node-register-Ascend310P": ASCEND_CARDS});
    let node = json!({"metadata": {"name": "node", "annotations": cards}, "status": {"capacity": room, "allocatable": room}});
    let pod = |name: &str, limits: Value| {
        let containers = json!([{"name": "app", "resources": {"limits": limits}}]);
        let spec = json!({"schedulerName": "berth", "priority": 1, "containers": containers});
        json!({"metadata": {"namespace": "default", "name": name}, "spec": spec})
    };
    let mut holder = pod("holder", json!({"cpu": "1"}));
    holder["metadata"]["annotations"] = json!({"ALIYUN_COM_GPU_MEM_IDX": "0"});
    (holder["spec"]["nodeName"], holder["spec"]["priority"]) = ("node".into(), 0.into());
    holder["status"] =
        json!({"phase": "Running", "conditions": [{"type": "PodScheduled", "status": "True"}]});
    let room = json!({
        "pods": "110", "nvidia.com/vgpu": "20", "enflame.com/drs-gcu": "6", "metax-tech.com/sgpu": "16", "aws.amazon.com/neuron": "2",
        "aws.amazon.com/neuroncore": "4", "cambricon.com/mlu.smlu.vcore": "200", "cambricon.com/mlu.smlu.vmemory": "192",
    });
    let cards = json!({"hami.io/node-nvidia-register": MIG_CARDS, "enflame.com/gcu-drs-capacity": ENFLAME_CARDS, "metax-tech.com/node-gpu-devices": METAX_CARDS});
    let other = json!({"metadata": {"name": "other", "annotations": cards}, "status": {"capacity": room, "allocatable": room}});
    let mig = json!({"nvidia.com/vgpu": "1", "nvidia.com/gpumem": "2000"});
    let mut instance = pod("instance", mig.clone());
    instance["metadata"]["annotations"] = json!({"hami.io/vgpu-devices-allocated": "m,NVIDIA,4864,15:;", "hami.io/vgpu-mig-allocations": RESERVATION});
    (instance["spec"]["nodeName"], instance["status"]) = ("other".into(), holder["status"].clone());
    let mlu = json!({"cambricon.com/vmlu": "1", "cambricon.com/mlu.smlu.vcore": "10", "cambricon.com/mlu.smlu.vmemory": "20"});
    let config = json!({"metadata": {"namespace": "kube-system", "name": "hami-scheduler-device"}, "data": {"device-config.yaml": "nvidia: {}"}});
    vec![
        (Kind::core("ConfigMap", "configmaps"), config),
        (Kind::NODE, node),
        (Kind::NODE, other),
        (Kind::POD, holder),
        (Kind::POD, instance),
        (Kind::POD, pod("mig", mig)),
        (Kind::POD, pod("enflame", json!({"enflame.com/gcu-memory": "6"}))),
        (Kind::POD, pod("metax", json!({"metax-tech.com/sgpu": "1"}))),
        (Kind::POD, pod("neuron", json!({"aws.amazon.com/neuroncore": "1"}))),
        (Kind::POD, pod("cambricon", mlu)),
        (Kind::POD, pod("nvidia", json!({"cpu": "1", "nvidia.com/gpu": "1"}))),
        (
            Kind::POD,
            pod("ascend", json!({"huawei.com/Ascend310P": "1", "huawei.com/Ascend310P-memory": "3072"})),
        ),
        (Kind::POD, pod("gpushare", json!({"aliyun.com/gpu-mem": "8"}))),
    ]
}

fn cards(engine: &Engine) -> Vec<CardReport> {
    let planner = engine.planner();
    planner.cluster().nodes().iter().flat_map(|node| planner.report(node, NOW).cards).collect()
}

/// Returns how many of the pending pods were placed. Panics if Berth panics, never becomes idle, or overbooks
/// a card.
pub(crate) fn schedule_with(place: usize, text: &str) -> usize {
    let (name, keys, _) = PLACES[place % PLACES.len()];
    if keys.ends_with(".yaml") && yaml::documents(text).is_ok() {
        yaml::line_of(text, 0, &[Step::from("vnpus"), 0.into(), "templates".into()]);
    }
    let mut engine = Engine::new(berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner);
    for watch in engine.planner().watches() {
        engine.handle(Event::Listed(watch, Default::default()), NOW);
    }
    for (kind, mut object) in cluster() {
        if object["metadata"]["name"] == name {
            *keys.split(' ').fold(&mut object, |value, key| match key.parse::<usize>() {
                Ok(index) => &mut value[index],
                Err(_) => &mut value[key],
            }) = text.into();
        }
        engine.handle(Event::Applied(Object::from_json(kind, &object.to_string())), NOW);
    }

    let before = cards(&engine);
    let came_to_rest = (0..200).any(|_| {
        let worked = engine.step(NOW);
        for action in engine.take_actions().collect::<Vec<_>>() {
            if let Action::Write(write) = action {
                engine.handle(Event::Written(write, Outcome::Done), NOW);
            }
        }
        !worked
    });
    assert!(came_to_rest, "the engine is never done");
    for (before, after) in before.iter().zip(cards(&engine)) {
        assert!(after.booked.memory <= after.total.memory.max(before.booked.memory), "overbooked: {after:?}");
    }
    let cluster = engine.planner().cluster();
    cluster.pods().filter(|pod| pod.node.is_none() && cluster.placement(&pod.key).is_some()).count()
}
