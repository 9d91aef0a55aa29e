//! Small random clusters with mixed nodes, cards, quotas, volumes, gangs and priorities. They are nearly full, and
//! their waiting pods ask for a little too much or mistype a value, so that most of those are refused.

use berth_e2e::{NodeBuilder, PodBuilder, node, pod};
use fastrand::Rng;
use serde_json::{Value, json};

const COUNT: &str = "nvidia.com/gpu";
const MEMORY: &str = "nvidia.com/gpumem";
const CORES: &str = "nvidia.com/gpucores";
const MODEL: &str = "nvidia.com/use-gputype";
pub(crate) const GANG: &str = "pod-group.scheduling.sigs.k8s.io/name";
pub(crate) const MINIMUM: &str = "pod-group.scheduling.sigs.k8s.io/min-available";

const HOST: &str = "kubernetes.io/hostname";
const NAMESPACES: [&str; 2] = ["default", "team"];
/// Each pool's label, and its cards' model and memory.
const POOLS: [(&str, &str, u32); 3] =
    [("t4", "NVIDIA-Tesla T4", 15360), ("a100", "NVIDIA A100-SXM4-40GB", 40960), ("general", "", 0)];
/// Few enough that every set of them can be tried.
const MOST_RUNNING: usize = 7;

#[derive(Clone)]
pub(crate) struct SeededCluster {
    /// A namespace, nodes, quotas, volumes with their claims, and running pods, in that order.
    pub(crate) objects: Vec<Value>,
    /// Three lone pods, and in some clusters the members of a gang.
    pub(crate) pending: Vec<Value>,
}

impl SeededCluster {
    pub(crate) fn new(seed: u64) -> Self {
        let mut generator = Generator { rng: Rng::with_seed(seed), machines: Vec::new() };
        let mut objects =
            vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}})];
        objects.extend((0..generator.rng.usize(2..=5)).map(|index| generator.node(index).into()));
        if generator.one_in(3) {
            objects.push(generator.quota());
        }
        objects.extend(NAMESPACES.into_iter().flat_map(|namespace| generator.volume(namespace)));
        let running = (0..2 * MOST_RUNNING).filter_map(|index| generator.running_pod(index));
        objects.extend(running.take(MOST_RUNNING).map(Value::from));

        let mut pending: Vec<_> = (0..3).map(|index| generator.waiting_pod(&format!("p{index}"))).collect();
        if generator.one_in(3) {
            pending.extend(generator.gang());
        }
        Self { objects, pending: pending.into_iter().map(Value::from).collect() }
    }
}

struct Generator {
    rng: Rng,
    machines: Vec<Machine>,
}

/// What a node has left.
struct Machine {
    name: String,
    cpu: u32,
    gib: u32,
    /// Each card's memory and cores.
    cards: Vec<(u32, u32)>,
}

impl Generator {
    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn node(&mut self, index: usize) -> NodeBuilder {
        let (name, (pool, model, mib)) = (format!("n{index}"), self.pick(&POOLS));
        let (cpu, gib, cards) =
            (self.pick(&[8, 12, 16]), self.pick(&[16, 32]), if mib > 0 { self.rng.usize(1..=2) } else { 0 });
        let mut node = node(&name).cpu(&cpu.to_string()).memory(&format!("{gib}Gi"));
        node = node.label("pool", pool).label("zone", self.pick(&["east", "west"]));
        if cards > 0 {
            let card = |at| {
                let (id, health) = (format!("GPU-{name}-{at}"), !self.one_in(15));
                json!({"id": id, "index": at, "count": 4, "devmem": mib, "devcore": 100, "type": model, "health": health})
            };
            let registration = Value::from_iter((0..cards).map(card)).to_string();
            node = node
                .resource(COUNT, &(4 * cards).to_string())
                .annotation("hami.io/node-nvidia-register", &registration);
        }
        self.machines.push(Machine { name, cpu, gib, cards: vec![(mib, 100); cards] });
        match self.rng.u32(..12) {
            0 => node.with(json!({"spec": {"unschedulable": true}})),
            1 => node.taint("node.kubernetes.io/unreachable:NoSchedule"),
            2 | 3 => node.taint("team=research:NoSchedule"),
            _ => node,
        }
    }

    fn quota(&mut self) -> Value {
        let hard = json!({format!("limits.{MEMORY}"): self.pick(&["5000", "12000", "30000"])});
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "team", "name": "cards"}, "spec": {"hard": hard}})
    }

    /// The claim `data`, bound to a volume on one node or in one zone.
    fn volume(&mut self, namespace: &str) -> [Value; 2] {
        let host = format!("n{}", self.rng.usize(..self.machines.len()));
        let (key, value) = self.pick(&[(HOST, host.as_str()), (HOST, &host), ("zone", "east")]);
        let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
        let (name, modes) =
            (format!("{namespace}-data"), [self.pick(&["ReadWriteOnce", "ReadWriteOncePod"])]);
        let volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {
                "capacity": {"storage": "1Gi"}, "accessModes": modes, "csi": {"driver": "disks", "volumeHandle": name},
                "claimRef": {"namespace": namespace, "name": "data"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
            },
        });
        let claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": namespace, "name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": modes, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name},
            "status": {"phase": "Bound"},
        });
        [volume, claim]
    }

    fn named(&mut self, name: &str) -> PodBuilder {
        let namespace = self.pick(&NAMESPACES);
        pod(&format!("{namespace}/{name}"))
            .label("app", self.pick(&["web", "db"]))
            .priority(self.pick(&[0, 0, 10, 100]))
    }

    /// `None` if the node that it draws has no room for it.
    fn running_pod(&mut self, index: usize) -> Option<PodBuilder> {
        let (cpu, gib, at) =
            (self.rng.u32(1..=6), self.rng.u32(1..=12), self.rng.usize(..self.machines.len()));
        let (mib, cores, card) = (self.rng.u32(5..=24) * 1000, self.pick(&[0, 30, 60]), self.rng.usize(..2));
        let mut pod = self.named(&format!("r{index}")).cpu(&cpu.to_string()).memory(&format!("{gib}Gi"));
        let machine = &mut self.machines[at];
        (machine.cpu, machine.gib) = (machine.cpu.checked_sub(cpu)?, machine.gib.checked_sub(gib)?);
        if let Some(free) = machine.cards.get_mut(card).filter(|free| free.0 >= mib && free.1 > cores) {
            *free = (free.0 - mib, free.1 - cores);
            let record = format!("GPU-{}-{card},NVIDIA,{mib},{cores}:;", machine.name);
            pod = slice(pod, mib)
                .resource(CORES, &cores.to_string())
                .annotation("hami.io/vgpu-devices-allocated", &record);
        }
        // Which of two equal pods is evicted depends on when they started.
        let status = json!({"phase": "Running", "startTime": format!("2020-01-01T00:00:{index:02}Z")});
        let pod = pod.on(&machine.name).with(json!({"status": status}));
        Some(match self.rng.u32(..12) {
            0 => {
                let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
                pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
            }
            1 => with_claim(pod),
            2 => requiring(pod, "podAntiAffinity", "zone", "web"),
            _ => pod,
        })
    }

    fn waiting_pod(&mut self, name: &str) -> PodBuilder {
        let mut pod = self.named(name);
        let (cpu, gib) =
            (self.pick(&["1", "2", "4", "7", "10", "20"]), self.pick(&["1Gi", "2Gi", "8Gi", "14Gi", "24Gi"]));
        let mib = self.pick(&[4000, 8000, 12000, 20000, 36000, 50000]);
        pod = match self.rng.u32(..12) {
            0..3 => pod,
            3 => pod.resource(COUNT, self.pick(&["1", "2", "3"])),
            4 => pod.resource(COUNT, "1").resource(MEMORY, self.pick(&["4Gi", "16Gi"])),
            5 => slice(pod, mib).resource(self.pick(&[CORES, "nvidia.com/gpucroes"]), "50"),
            6 => slice(pod, mib).container("second", &[(COUNT, "1"), (MEMORY, "9000")]),
            7 | 8 => slice(pod, mib).annotation(MODEL, self.pick(&["T4", "A100", "Tesla-T4", "L40S"])),
            _ => slice(pod, mib),
        };
        let pod = pod.cpu(cpu).memory(gib);
        let (key, app, pool) = (
            self.pick(&[HOST, "zone"]),
            self.pick(&["web", "db"]),
            self.pick(&["t4", "a100", "A100", "h200"]),
        );
        match self.rng.u32(..14) {
            0 | 1 => pod.with(json!({"spec": {"nodeSelector": {"pool": pool}}})),
            2 => {
                let terms =
                    json!([{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]}]);
                let required =
                    json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
                pod.with(json!({"spec": {"affinity": {"nodeAffinity": required}}}))
            }
            3 | 4 => with_claim(pod),
            5 => requiring(pod, "podAntiAffinity", key, app),
            6 => requiring(pod, "podAffinity", key, app),
            7 => {
                let rule = json!({
                    "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": {"matchLabels": {"app": app}},
                });
                pod.with(json!({"spec": {"topologySpreadConstraints": [rule]}}))
            }
            8 => pod.with(json!({"spec": {"tolerations": [{"key": "team", "operator": "Exists"}]}})),
            _ => pod,
        }
    }

    /// Equal members. Some gangs lack one.
    fn gang(&mut self) -> Vec<PodBuilder> {
        let size = self.rng.usize(2..=4);
        let minimum = (size + usize::from(self.one_in(8))).to_string();
        let member = self.waiting_pod("g").label(GANG, "job").label(MINIMUM, &minimum);
        (0..size).map(|rank| member.clone().with(json!({"metadata": {"name": format!("g{rank}")}}))).collect()
    }
}

fn slice(pod: PodBuilder, mib: u32) -> PodBuilder {
    pod.resource(COUNT, "1").resource(MEMORY, &mib.to_string())
}

fn with_claim(pod: PodBuilder) -> PodBuilder {
    pod.with(json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}}))
}

fn requiring(pod: PodBuilder, side: &str, key: &str, app: &str) -> PodBuilder {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    pod.with(
        json!({"spec": {"affinity": {side: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}}),
    )
}
