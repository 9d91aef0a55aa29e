//! On random slices and claims, every allocation that Berth writes passes the audit, and Berth and kube-scheduler find
//! the same nodes feasible beside those allocations. `BERTH_PARITY_CLAIM_SEEDS` picks other seeds.

use std::collections::BTreeMap;

use berth_e2e::claims::{self, audit, object, selectors, with};
use berth_e2e::{Cluster, eventually, node, pod, programs, refusal, seeds_in};
use fastrand::Rng;
use serde_json::{Value, json};

use super::helpers::{items, name_of, text};
use super::oracle::{self, Mode, Nodes};
use super::random::PENDING_PODS;

const NODES: usize = 12;
/// How many pods Berth places before the verdicts are compared.
const FIRST_PODS: usize = 30;
const GPU: &str = claims::DRIVER;
const NET: &str = "net.example.com";

type Meaning = fn(&str, &Value) -> bool;

/// The classes' two selectors, and then the requests'. Each is given with what it means for a driver's device.
const SELECTORS: [(&str, Meaning); 8] = [
    ("device.driver == 'gpu.example.com'", |driver, _| driver == GPU),
    ("device.driver.startsWith('net.')", |driver, _| driver == NET),
    ("device.attributes[device.driver].model == 'a'", |_, it| it["attributes"]["model"]["string"] == "a"),
    ("device.attributes[device.driver].model.matches('^[bc]$')", |_, it| {
        it["attributes"]["model"]["string"] != "a"
    }),
    ("device.attributes['pci.example.com'].?root.orValue(0) == 1", |_, it| {
        it["attributes"][ROOT]["int"] == 1
    }),
    ("device.capacity[device.driver].memory.compareTo(quantity('16Gi')) >= 0", |_, it| {
        ["16Gi", "32Gi"].contains(&text(&it["capacity"]["memory"]["value"]))
    }),
    ("cel.bind(v, device.attributes[device.driver].firmware, v.isGreaterThan(semver('1.9.0')))", |_, it| {
        it["attributes"]["firmware"]["version"] == "1.10.0"
    }),
    ("!device.allowMultipleAllocations", |_, it| it["allowMultipleAllocations"] != true),
];
const ROOT: &str = "pci.example.com/root";

/// Every run must meet each of these, or the random clusters have stopped testing a rule.
const REASONS: [&str; 7] = [
    "no device matches a selector",
    "no device has the capacity",
    "devices lack an attribute",
    "untolerated device taint",
    "too few free devices)",
    "a constraint is not met",
    "for all requests",
];

struct Generator {
    rng: Rng,
    /// With shares on, kube-scheduler 1.34 takes the capacity of a request's nth device from the slice's nth, and
    /// crashes if there is none. So either each slice has one device and each request asks for one, or shares are off.
    has_shares: bool,
    /// Whether kube-scheduler will see the claims. Its release 1.34 does not enforce `distinctAttribute`, and
    /// gives wrong verdicts both ways on `All` in a subrequest other than the first.
    is_compared: bool,
}

impl Generator {
    fn any<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn device(&mut self, name: String, memory: &str) -> Value {
        let root = (!self.one_in(6)).then(|| json!({"int": self.rng.u8(..2)}));
        let (model, firmware) = (self.any(&["a", "a", "b", "c"]), self.any(&["1.2.0", "1.10.0"]));
        let taints = self
            .one_in(10)
            .then(|| json!([{"key": "worn", "effect": self.any(&["NoSchedule", "NoExecute"])}]));
        let attributes = json!({"model": {"string": model}, "firmware": {"version": firmware}, ROOT: root});
        let device = json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}, "taints": taints});
        // Merging drops the nulls.
        with(json!({}), device)
    }

    fn whole(&mut self, at: usize) -> Value {
        let memory = self.any(&["8Gi", "16Gi", "32Gi"]);
        self.device(format!("d{at}"), memory)
    }

    fn shared(&mut self, at: usize) -> Value {
        let policy = match self.rng.u8(..3) {
            0 => json!({"default": "8Gi", "validRange": {"min": "2Gi", "step": "2Gi", "max": "12Gi"}}),
            1 => json!({"default": "4Gi", "validValues": ["4Gi", "8Gi"]}),
            _ => Value::Null,
        };
        let sharing =
            json!({"allowMultipleAllocations": true, "capacity": {"memory": {"requestPolicy": policy}}});
        with(self.device(format!("d{at}"), "16Gi"), sharing)
    }

    fn slices_of(&mut self, node: &str) -> Vec<Value> {
        let count = self.rng.usize(2..7);
        let mut slices = match self.rng.u8(..5) {
            _ if self.has_shares => {
                let device = |at| if self.one_in(3) { self.whole(at) } else { self.shared(at) };
                (0..count.min(3)).map(device).map(|device| claims::slice(node, [device])).collect()
            }
            0 | 1 => {
                let part = |at: usize| {
                    let memory = ["32Gi", "16Gi", "16Gi", "8Gi"][at % 4];
                    let consumes = json!([{"counterSet": format!("card-{}", at / 4), "counters": {"memory": {"value": memory}}}]);
                    with(self.device(format!("d{at}"), memory), json!({"consumesCounters": consumes}))
                };
                let slice = claims::slice(node, Vec::from_iter((0..8).map(part)));
                let sets = [0, 1].map(
                    |at| json!({"name": format!("card-{at}"), "counters": {"memory": {"value": "32Gi"}}}),
                );
                let counters = json!({"spec": {"sharedCounters": sets}});
                match programs::minor_release() {
                    34 => vec![with(slice, counters)],
                    _ => vec![slice, with(claims::slice(node, []), counters)],
                }
            }
            2 => Vec::from_iter(
                [0..2, 2..count + 1]
                    .map(|range| claims::slice(node, Vec::from_iter(range.map(|at| self.whole(at))))),
            ),
            _ => vec![claims::slice(node, Vec::from_iter((0..count).map(|at| self.whole(at))))],
        };
        let pool = json!({"generation": 2, "resourceSliceCount": slices.len()});
        slices.iter_mut().for_each(|slice| *slice = with(slice.take(), json!({"spec": {"pool": pool}})));
        // A slice of an older generation does not count.
        slices.extend(self.one_in(4).then(|| claims::slice(node, [self.whole(9)])));
        slices
    }

    fn infrastructure(&mut self) -> Vec<Value> {
        let in_rack = |rack: &str| json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}]});
        let mut slices: Vec<_> = (0..NODES).flat_map(|at| self.slices_of(&format!("n{at}"))).collect();
        let reaches =
            [json!({"nodeSelector": in_rack("0")}), json!({"allNodes": true}), json!({"nodeName": "n1"})];
        let of_each = Vec::from_iter((0..6).map(|at| with(self.whole(at), reaches[at % 3].clone())));
        let everywhere = if self.has_shares { self.shared(0) } else { self.whole(0) };
        for (pool, mut devices, reach) in [
            ("rack", Vec::from_iter((0..4).map(|at| self.whole(at))), json!({"nodeSelector": in_rack("1")})),
            ("everywhere", vec![everywhere], json!({"allNodes": true})),
            ("each", of_each, json!({"perDeviceNodeSelection": true})),
        ] {
            devices.truncate(if self.has_shares { 1 } else { usize::MAX });
            let slice =
                with(claims::slice(pool, devices), json!({"spec": {"driver": NET, "nodeName": null}}));
            slices.push(with(slice, json!({"spec": reach})));
        }
        let slices = slices
            .into_iter()
            .enumerate()
            .map(|(at, it)| with(it, json!({"metadata": {"name": format!("s{at}")}})));
        let class =
            |name, at: usize| object("DeviceClass", name, json!({"selectors": selectors(SELECTORS[at].0)}));
        let nodes = (0..NODES).map(|at| node(&format!("n{at}")).label("rack", &(at % 3).to_string()).into());
        slices.chain(nodes).chain([class("gpu", 0), class("net", 1)]).collect()
    }

    fn exact_request(&mut self, is_fallback: bool) -> Value {
        let is_single = self.has_shares && self.is_compared;
        let may_be_all = !(is_single || (is_fallback && self.is_compared));
        let (is_all, expressions) =
            (may_be_all && self.one_in(10), &SELECTORS[2..7 + usize::from(self.has_shares)]);
        let request = json!({
            "deviceClassName": self.any(&["gpu", "gpu", "gpu", "gpu", "net"]),
            "allocationMode": is_all.then_some("All"),
            "count": (!is_all).then(|| if is_single { 1 } else { self.any(&[1, 1, 1, 2, 2, 3]) }),
            "selectors": self.one_in(2).then(|| selectors(self.any(expressions).0)),
            "capacity": (self.has_shares && self.one_in(2)).then(|| json!({"requests": {"memory": self.any(&["3Gi", "5G", "8Gi", "13Gi"])}})),
            "tolerations": self.one_in(4).then(|| json!([{"key": "worn", "operator": "Exists", "effect": self.any(&["NoSchedule", "NoExecute"])}])),
        });
        with(json!({}), request)
    }

    /// A pod, after its claims.
    fn user(&mut self, name: &str) -> Vec<Value> {
        let constraints = &["matchAttribute", "distinctAttribute"][..if self.is_compared { 1 } else { 2 }];
        let (mut objects, mut user) = (Vec::new(), pod(name));
        for claim in (0..self.any(&[1, 1, 1, 2])).map(|at| format!("{name}-{at}")) {
            let count = self.any(&[1, 1, 2]);
            let request = |at| match self.rng.u8(..12) {
                0..3 => {
                    let choices =
                        ["x", "y"].map(|name| with(self.exact_request(name == "y"), json!({"name": name})));
                    json!({"name": format!("r{at}"), "firstAvailable": choices})
                }
                _ => json!({"name": format!("r{at}"), "exactly": self.exact_request(false)}),
            };
            let requests: Value = (0..count).map(request).collect();
            let constraint = self.one_in(3).then(|| {
                let attribute = self.any(&[ROOT, ROOT, "gpu.example.com/model"]);
                json!([{self.any(constraints): attribute, "requests": self.one_in(3).then_some(["r0"])}])
            });
            objects.push(object(
                "ResourceClaim",
                &claim,
                json!({"devices": {"requests": requests, "constraints": constraint}}),
            ));
            user = user.claim(&claim);
        }
        objects.extend([user.into()]);
        objects
    }
}

#[tokio::test]
async fn allocations_pass_the_audit_and_the_same_nodes_are_feasible_beside_them() {
    if !programs::has_since(34, "the stable API for claims") {
        return;
    }
    let (mut differences, mut reasons) = (Vec::new(), String::new());
    let (mut verdicts, mut feasible, mut audited) = (0, 0, 0);
    for seed in seeds_in("BERTH_PARITY_CLAIM_SEEDS").unwrap_or(0..2) {
        let has_shares = seed % 2 == 1;
        let (cluster, mut random) = (
            Cluster::lease_with_device_features().await,
            Generator { rng: Rng::with_seed(seed), has_shares, is_compared: false },
        );
        cluster.create_all(random.infrastructure()).await;
        cluster.create_all((0..FIRST_PODS).flat_map(|at| random.user(&format!("first{at}")))).await;
        let berth = cluster.berth().start().await;
        let unbound = eventually("Berth to try every pod", || async {
            let pods = cluster.list("Pod").await.into_iter();
            let unbound: Vec<_> = pods.filter(|pod| pod["spec"]["nodeName"].is_null()).collect();
            unbound.iter().all(|pod| refusal(pod).is_some_and(|it| it.starts_with("0/"))).then_some(unbound)
        })
        .await;
        drop(berth);
        for pod in unbound {
            cluster.delete("Pod", text(&pod["metadata"]["name"])).await;
        }
        audited += audit(&cluster, |expression, driver, device| {
            SELECTORS.iter().find(|(text, _)| *text == expression).unwrap().1(driver, device)
        })
        .await;

        random.is_compared = true;
        let users: Vec<_> = (0..PENDING_PODS).flat_map(|at| random.user(&format!("p{at}"))).collect();
        cluster.create_all(users.clone()).await;
        let ours = cluster.berth().output(&["explain", "-A", "-o", "json"]).await.json();
        let gate = format!("--feature-gates=DRAConsumableCapacity={has_shares}");
        let theirs = oracle::run_with_flags(&cluster, Mode::FilterOnly, &json!([]), &[&gate]).await;
        let passed: BTreeMap<_, _> = theirs.attempts.into_iter().collect();
        for report in items(&ours["pods"]) {
            let fitting = items(&report["nodes"]).filter(|node| node["fits"] == true);
            let fitting: Nodes = fitting.map(|node| text(&node["name"]).to_owned()).collect();
            let expected = passed.get(&name_of(report)).cloned().unwrap_or_default();
            if fitting != expected {
                let prefix = format!("{}-", text(&report["name"]));
                let own = users.iter().filter(|it| text(&it["metadata"]["name"]).starts_with(&prefix));
                let is_disputed = |name: &Value| (&fitting ^ &expected).iter().any(|it| name == it);
                let slices = cluster.list("ResourceSlice").await.into_iter().map(|mut it| it["spec"].take());
                let nodes = items(&report["nodes"]).filter(|it| is_disputed(&it["name"])).cloned();
                let disputed: Value = nodes.chain(slices.filter(|it| is_disputed(&it["nodeName"]))).collect();
                differences.push(format!(
                    "seed {seed}, {}: only ours {:?}, only theirs {:?}\n  {:?}\n  {}\n  {disputed}",
                    name_of(report),
                    &fitting - &expected,
                    &expected - &fitting,
                    refusal(&theirs.pods[&name_of(report)]),
                    Value::from_iter(own.map(|it| it["spec"]["devices"].clone())),
                ));
            }
            (verdicts, feasible) = (verdicts + items(&report["nodes"]).count(), feasible + fitting.len());
            reasons.extend(items(&report["nodes"]).flat_map(|node| items(&node["reasons"])).map(text));
        }
    }
    println!("{audited} allocations audited; {verdicts} verdicts, {feasible} of them feasible");
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
    assert!(audited > 10 && feasible > verdicts / 20, "{audited} audited, {feasible} feasible");
    let unmet: Vec<_> = REASONS.iter().filter(|reason| !reasons.contains(**reason)).collect();
    assert!(unmet.is_empty(), "no node was refused for {unmet:?}");
}
