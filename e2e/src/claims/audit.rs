//! Checks every allocation on a server against the API's rules. It shares no code with the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::objects::{DRIVER, items, text};
use crate::Cluster;

/// Whether a selector holds for a driver's device. The audit has no CEL, so a test says what its own selectors mean.
pub type Selects = fn(expression: &str, driver: &str, device: &Value) -> bool;

/// The meaning of the one selector of the class `gpu`.
pub const BY_DRIVER: Selects = |_, driver, _| driver == DRIVER;

/// Panics if an allocation breaks a rule, or if a bound pod lacks one. Returns how many claims are allocated.
pub async fn audit(cluster: &Cluster, selects: Selects) -> usize {
    let by_name = async |kind| {
        let objects = cluster.list(kind).await.into_iter();
        objects
            .map(|object| (text(&object["metadata"]["name"]).to_owned(), object))
            .collect::<BTreeMap<_, _>>()
    };
    let (claims, pods, slices) =
        (by_name("ResourceClaim").await, by_name("Pod").await, by_name("ResourceSlice").await);
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for slice in slices.values().map(|slice| &slice["spec"]) {
        pools.entry(pool_name(&slice["driver"], &slice["pool"]["name"])).or_default().push(slice);
    }
    let audit = Audit { classes: by_name("DeviceClass").await, nodes: by_name("Node").await, pools, selects };
    let allocated = || claims.iter().filter(|(_, claim)| claim["status"]["allocation"].is_object());
    let mut ledger = Ledger::default();
    for (name, claim) in allocated() {
        let checked = audit.claim(claim, &pods, &mut ledger);
        checked.unwrap_or_else(|error| panic!("claim {name}: {error:#}\n{claim}"));
    }
    for (name, pod) in pods.iter().filter(|(_, pod)| pod["spec"]["nodeName"].is_string()) {
        let entries =
            items(&pod["spec"]["resourceClaims"]).chain(items(&pod["status"]["resourceClaimStatuses"]));
        for claim in entries.filter_map(|entry| entry["resourceClaimName"].as_str()) {
            let mut consumers = items(&claims[claim]["status"]["reservedFor"]);
            assert!(
                consumers.any(|it| it["uid"] == pod["metadata"]["uid"]),
                "{name} is bound without {claim}"
            );
        }
    }
    allocated().count()
}

struct Audit<'a> {
    classes: BTreeMap<String, Value>,
    nodes: BTreeMap<String, Value>,
    /// The specs of the slices, by driver and pool.
    pools: BTreeMap<String, Vec<&'a Value>>,
    selects: Selects,
}

/// What the claims so far have taken.
#[derive(Default)]
struct Ledger {
    devices: BTreeSet<String>,
    share_ids: BTreeSet<String>,
    sums: BTreeMap<String, u64>,
}

impl Ledger {
    fn charge(&mut self, what: String, amount: &Value, limit: &Value) -> Result<()> {
        let sum = self.sums.entry(what.clone()).or_default();
        *sum += quantity(amount);
        ensure!(*sum <= quantity(limit), "{what} comes to {sum}, of {limit}");
        Ok(())
    }
}

/// A device, with its slice's spec.
#[derive(Clone, Copy)]
struct Found<'a> {
    slice: &'a Value,
    device: &'a Value,
}

impl Audit<'_> {
    fn claim(&self, claim: &Value, pods: &BTreeMap<String, Value>, ledger: &mut Ledger) -> Result<()> {
        let (spec, allocation) = (&claim["spec"]["devices"], &claim["status"]["allocation"]);
        let results = || items(&allocation["devices"]["results"]);
        let finalizer = "resource.kubernetes.io/delete-protection";
        ensure!(items(&claim["metadata"]["finalizers"]).any(|it| it == finalizer), "it lacks the finalizer");
        let mut consumers = items(&claim["status"]["reservedFor"]).peekable();
        ensure!(consumers.peek().is_some(), "nobody has reserved it");
        let nodes =
            consumers.map(|it| self.nodes.get(pods.get(text(&it["name"]))?["spec"]["nodeName"].as_str()?));
        let nodes: Vec<_> =
            nodes.collect::<Option<_>>().context("it is reserved for a pod that is not bound")?;

        for request in items(&spec["requests"]) {
            let name = text(&request["name"]);
            let own: Vec<_> =
                results().filter(|it| text(&it["request"]).split('/').next() == Some(name)).collect();
            let served = text(&own.first().with_context(|| format!("{name} got nothing"))?["request"]);
            ensure!(own.iter().all(|it| it["request"] == served), "{name} mixes subrequests");
            let exact = match served.split_once('/') {
                Some((_, sub)) => {
                    items(&request["firstAvailable"]).find(|it| it["name"] == sub).context(name.to_owned())?
                }
                None => &request["exactly"],
            };
            let devices: BTreeSet<_> =
                own.iter().map(|it| [&it["driver"], &it["pool"], &it["device"]].map(text)).collect();
            ensure!(devices.len() == own.len(), "{name} has a device twice");
            match exact["count"].as_u64() {
                Some(count) => ensure!(own.len() as u64 == count, "{name} got {} devices", own.len()),
                None => {
                    // A shared device that has too little left is not among "all".
                    let all = self.devices().filter(|it| it.reaches(nodes[0]) && self.matches(exact, *it));
                    let whole = all.filter(|it| it.device["allowMultipleAllocations"] != true).count();
                    ensure!(own.len() >= whole, "{name} got {} of {whole} devices", own.len());
                }
            }
            for result in own {
                self.result(exact, result, ledger).with_context(|| result.to_string())?;
            }
        }

        let found: Vec<_> = results().map(|result| self.find(result)).collect::<Result<_>>()?;
        let selector = &allocation["nodeSelector"];
        for node in self.nodes.values() {
            let (is_selected, name) =
                (selector.is_null() || is_selected(selector, node), &node["metadata"]["name"]);
            ensure!(is_selected || !nodes.contains(&node), "its pod is on {name}, which it does not select");
            let is_reached = found.iter().all(|it| it.reaches(node));
            let is_pinned = found.iter().any(|it| it.device["bindsToNode"] == true);
            ensure!(
                is_selected == is_reached || (is_pinned && is_reached),
                "its selector is wrong on {name}"
            );
        }
        for constraint in items(&spec["constraints"]) {
            let covers = |result: &Value| {
                let names = [
                    text(&result["request"]),
                    text(&result["request"]).split('/').next().unwrap_or_default(),
                ];
                constraint["requests"].is_null()
                    || items(&constraint["requests"]).any(|it| names.contains(&text(it)))
            };
            let name =
                constraint["matchAttribute"].as_str().unwrap_or(text(&constraint["distinctAttribute"]));
            let covered = results().zip(&found).filter(|(result, _)| covers(result));
            let values: Option<Vec<_>> =
                covered.map(|(_, it)| Some(it.attribute(name)?.to_string())).collect();
            let values = values.with_context(|| format!("a device lacks {name}"))?;
            let most = if constraint["matchAttribute"].is_string() { 1 } else { values.len() };
            ensure!(
                BTreeSet::from_iter(&values).len() == most.min(values.len()),
                "{values:?} break {constraint}"
            );
        }
        Ok(())
    }

    fn result(&self, request: &Value, result: &Value, ledger: &mut Ledger) -> Result<()> {
        let found @ Found { slice, device } = self.find(result)?;
        ensure!(self.matches(request, found), "it does not match the request");
        for taint in items(&device["taints"]) {
            let tolerates = |it: &Value| {
                ["key", "effect"].iter().all(|key| it[key].is_null() || it[key] == taint[key])
                    && (it["operator"] == "Exists" || it["value"] == taint["value"])
            };
            ensure!(items(&request["tolerations"]).any(tolerates), "{taint} is not tolerated");
        }
        ensure!(result["tolerations"] == request["tolerations"], "it does not repeat the tolerations");
        ensure!(
            (result["adminAccess"] == true) == (request["adminAccess"] == true),
            "its adminAccess is wrong"
        );
        if result["adminAccess"] == true {
            return Ok(());
        }
        let pool = pool_name(&result["driver"], &result["pool"]);
        let name = format!("{pool}/{}", text(&device["name"]));
        let is_first = ledger.devices.insert(name.clone());
        if device["allowMultipleAllocations"] == true {
            ensure!(ledger.share_ids.insert(result["shareID"].as_str().context("it has no shareID")?.into()));
            for (key, capacity) in device["capacity"].as_object().into_iter().flatten() {
                let consumed = &result["consumedCapacity"][key];
                let expected = charge(capacity, &request["capacity"]["requests"][key]);
                ensure!(Some(quantity(consumed)) == expected, "it should consume {expected:?} of {key}");
                ledger.charge(format!("{name} {key}"), consumed, &capacity["value"])?;
            }
        } else if !is_first {
            bail!("another claim has the device");
        }
        for consumed in items(&device["consumesCounters"]).filter(|_| is_first) {
            let slices = self.slices_of(result).iter().copied();
            let mut sets = [slice].into_iter().chain(slices).flat_map(|it| items(&it["sharedCounters"]));
            let set =
                sets.find(|it| it["name"] == consumed["counterSet"]).context("its counter set is missing")?;
            for (key, amount) in consumed["counters"].as_object().into_iter().flatten() {
                let what = format!("{pool} {} {key}", set["name"]);
                ledger.charge(what, &amount["value"], &set["counters"][key]["value"])?;
            }
        }
        Ok(())
    }

    fn matches(&self, request: &Value, Found { slice, device }: Found) -> bool {
        let class = &self.classes[text(&request["deviceClassName"])];
        let mut selectors = items(&class["spec"]["selectors"]).chain(items(&request["selectors"]));
        let mut amounts = request["capacity"]["requests"].as_object().into_iter().flatten();
        selectors.all(|it| (self.selects)(text(&it["cel"]["expression"]), text(&slice["driver"]), device))
            && amounts.all(|(key, amount)| {
                device["capacity"].get(key).is_some_and(|it| charge(it, amount).is_some())
            })
    }

    fn devices(&self) -> impl Iterator<Item = Found<'_>> {
        self.pools.values().flat_map(|slices| current_devices(slices))
    }

    fn slices_of(&self, result: &Value) -> &[&Value] {
        self.pools.get(&pool_name(&result["driver"], &result["pool"])).map_or(&[], Vec::as_slice)
    }

    fn find(&self, result: &Value) -> Result<Found<'_>> {
        let mut devices = current_devices(self.slices_of(result)).into_iter();
        devices.find(|it| it.device["name"] == result["device"]).context("no such device")
    }
}

fn pool_name(driver: &Value, pool: &Value) -> String {
    format!("{}/{}", text(driver), text(pool))
}

fn current_devices<'a>(slices: &[&'a Value]) -> Vec<Found<'a>> {
    let newest = slices.iter().map(|it| it["pool"]["generation"].as_u64()).max();
    let current = slices.iter().copied().filter(|it| Some(it["pool"]["generation"].as_u64()) == newest);
    current.flat_map(|slice| items(&slice["devices"]).map(move |device| Found { slice, device })).collect()
}

impl Found<'_> {
    fn reaches(&self, node: &Value) -> bool {
        let source = if self.slice["perDeviceNodeSelection"] == true { self.device } else { self.slice };
        source["allNodes"] == true
            || source["nodeName"] == node["metadata"]["name"]
            || is_selected(&source["nodeSelector"], node)
    }

    fn attribute(&self, name: &str) -> Option<&Value> {
        let bare = name.strip_prefix(text(&self.slice["driver"])).and_then(|rest| rest.strip_prefix('/'));
        self.device["attributes"].get(name).or_else(|| self.device["attributes"].get(bare?))
    }
}

/// Knows only the operator `In`.
fn is_selected(selector: &Value, node: &Value) -> bool {
    let fields = json!({"metadata.name": node["metadata"]["name"]});
    let holds = |rule: &Value, map: &Value| {
        assert_eq!(rule["operator"], "In");
        items(&rule["values"]).any(|value| *value == map[text(&rule["key"])])
    };
    items(&selector["nodeSelectorTerms"]).any(|term| {
        items(&term["matchFields"]).all(|rule| holds(rule, &fields))
            && items(&term["matchExpressions"]).all(|rule| holds(rule, &node["metadata"]["labels"]))
    })
}

/// What a request for this much of a capacity consumes, found by trying each valid amount in turn.
fn charge(capacity: &Value, requested: &Value) -> Option<u64> {
    let (policy, all) = (&capacity["requestPolicy"], quantity(&capacity["value"]));
    if requested.is_null() {
        return Some(policy.get("default").map_or(all, quantity));
    }
    let valid: Vec<_> = match (policy.get("validRange"), policy.get("validValues")) {
        (Some(range), _) => {
            let amounts = quantity(&range["min"])..=range.get("max").map_or(all, quantity);
            amounts.step_by(quantity(&range["step"]) as usize).collect()
        }
        (_, Some(values)) => items(values).map(quantity).collect(),
        _ => vec![quantity(requested)],
    };
    valid.into_iter().find(|amount| (quantity(requested)..=all).contains(amount))
}

fn quantity(value: &Value) -> u64 {
    let (digits, suffix) =
        text(value).split_at(text(value).find(|c: char| !c.is_ascii_digit()).unwrap_or(text(value).len()));
    let units =
        [("", 1), ("k", 1000), ("M", 1_000_000), ("G", 1_000_000_000), ("Mi", 1 << 20), ("Gi", 1 << 30)];
    let amount = units.iter().find(|(name, _)| *name == suffix).zip(digits.parse::<u64>().ok());
    amount.map(|((_, unit), digits)| unit * digits).unwrap_or_else(|| panic!("the audit cannot read {value}"))
}
