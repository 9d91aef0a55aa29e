//! Adds up a pod's resource requests, as Kubernetes 1.37 does.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
};

use serde::Deserialize;

use crate::{Amount, CPU, Container, MEMORY, PodSpec, Quantity, Resources, Role, Text, is_extended};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub(super) requests: Resources,
    pub(super) limits: Resources,
}

/// What the kubelet reports of a container or a whole pod. Both differ from the spec during a resize.
#[derive(Clone, Copy)]
pub(super) struct Reported<'a> {
    /// What the kubelet has set aside.
    pub(super) allocated: &'a Resources,
    /// What the container runtime has applied.
    pub(super) actual: &'a Resources,
}

/// Everything that a pod's total requests depend on.
pub(super) struct Parts<'a> {
    pub(super) containers: &'a [Container],
    /// One for each container.
    pub(super) container_reports: Vec<Option<Reported<'a>>>,
    pub(super) pod_level: &'a Requirements,
    pub(super) pod_report: Option<Reported<'a>>,
    /// The CPU and memory that its ResourceClaims take from the node.
    pub(super) claimed: Resources,
    pub(super) overhead: &'a Resources,
    /// Whether the kubelet has refused the size in the spec for good, so that only the reported sizes count.
    pub(super) is_infeasible: bool,
}

#[derive(Clone, Copy)]
enum Size {
    Desired,
    Allocated,
    Actual,
}

impl<'a> Parts<'a> {
    /// Returns the pod's total requests, and its total requests for scoring.
    pub(super) fn totals(&self) -> (Resources, Resources) {
        let pod_level = self.pod_level_requests();
        let requests = self.total(&pod_level, &Resources::default());
        let mut unstated = Resources::from(BTreeMap::from([
            (CPU.into(), Quantity::from_millis(100)),
            (MEMORY.into(), Quantity::from_units(200 << 20)),
        ]));
        // With a pod-level request, kube-scheduler applies a scoring default only if nothing names the resource.
        unstated.retain(|name| pod_level.is_none() || requests.get(name).is_none());
        let for_scoring = self.total(&pod_level, &unstated);
        (requests, for_scoring)
    }

    fn total(&self, pod_level: &Option<Resources>, unstated: &Resources) -> Resources {
        let mut total = pod_level.clone().unwrap_or_default();
        total.fill_from(&self.of_containers(unstated));
        total.add(self.overhead);
        total
    }

    /// The pod-level requests, which replace the containers' sum. `None` if the spec has none.
    fn pod_level_requests(&self) -> Option<Resources> {
        let is_huge_pages = |name: &str| name.starts_with("hugepages-");
        let is_supported = |name: &str| name == CPU || name == MEMORY || is_huge_pages(name);
        let is_stated = |name: &str| self.containers.iter().any(|it| it.requests.get(name).is_some());

        // As in the API server, a limit becomes the request unless a container requests that CPU or memory.
        let (mut requests, mut limits) = (self.pod_level.requests.clone(), self.pod_level.limits.clone());
        limits.retain(|name| is_huge_pages(name) || (is_supported(name) && !is_stated(name)));
        requests.fill_from(&limits);
        if !requests.names().any(|name| is_supported(name)) {
            return None;
        }
        if let Some(Reported { allocated, actual }) = self.pod_report {
            if self.is_infeasible {
                requests = Resources::default();
            }
            requests.raise_to(allocated);
            requests.raise_to(actual);
        }
        requests.retain(is_supported);
        Some(requests)
    }

    /// The largest of the containers' desired, allocated and actual sums. Until a resize is done, the pod may hold
    /// any of them.
    fn of_containers(&self, unstated: &Resources) -> Resources {
        let mut total = self.sum(Size::Desired, unstated);
        total.add(&self.claimed);
        match self.pod_report.filter(|it| !it.allocated.is_empty() && !it.actual.is_empty()) {
            // The kubelet's own sums include the claims.
            Some(Reported { allocated, actual }) => self.count_reported(&mut total, allocated, actual),
            None if self.container_reports.iter().any(Option::is_some) => {
                let mut allocated = self.sum(Size::Allocated, unstated);
                allocated.add(&self.claimed);
                self.count_reported(&mut total, &allocated, &self.sum(Size::Actual, unstated));
            }
            None => {}
        }
        total
    }

    fn count_reported(&self, desired: &mut Resources, allocated: &Resources, actual: &Resources) {
        if self.is_infeasible {
            // Devices cannot be resized, so the pod holds them even if its status leaves them out.
            desired.retain(is_extended);
        }
        desired.raise_to(allocated);
        desired.raise_to(actual);
    }

    /// The containers' sum at one size. `unstated` has the defaults for resources that no size of a container names.
    fn sum(&self, size: Size, unstated: &Resources) -> Resources {
        let size_of = |(container, report): (&'a Container, &Option<Reported<'a>>)| {
            let sizes = self.sizes(container, *report);
            let mut requests = Cow::Borrowed(sizes[size as usize]);
            let counted = &sizes[usize::from(self.is_infeasible)..];
            let mut missing = unstated.clone();
            missing.retain(|name| counted.iter().all(|size| size.get(name).is_none()));
            if !missing.is_empty() {
                requests.to_mut().fill_from(&missing);
            }
            (container.role, requests)
        };
        peak(self.containers.iter().zip(&self.container_reports).map(size_of))
    }

    /// A container's requests at each [`Size`]. A size that is not reported is taken from the one before.
    fn sizes(&self, container: &'a Container, report: Option<Reported<'a>>) -> [&'a Resources; 3] {
        let desired = &container.requests;
        let Some(Reported { allocated, actual }) = report else { return [desired; 3] };
        let allocated = if allocated.is_empty() && !self.is_infeasible { desired } else { allocated };
        [desired, allocated, if actual.is_empty() { allocated } else { actual }]
    }
}

/// An entry of `status.nodeAllocatableResourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClaimedResources {
    containers: Vec<Text>,
    mapping: Vec<Mapping>,
    overhead: Vec<Overhead>,
    /// Kubernetes 1.36 has this in place of `mapping` and `overhead`.
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mapping {
    name: Text,
    quantity: Quantity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    name: Text,
    per_pod: Quantity,
    per_container: Quantity,
}

impl ClaimedResources {
    pub(super) fn sum(claims: &[Self]) -> Resources {
        let mut sum = BTreeMap::<Text, Quantity>::new();
        for Self { containers, mapping, overhead, resources } in claims {
            let mapped = mapping.iter().map(|it| (&it.name, it.quantity));
            let overhead = overhead
                .iter()
                .map(|it| (&it.name, it.per_pod.plus(it.per_container.times(containers.len()))));
            for (name, quantity) in mapped.chain(overhead).chain(resources.quantities()) {
                let sum = sum.entry(name.clone()).or_default();
                *sum = sum.plus(quantity);
            }
        }
        sum.into()
    }
}

impl PodSpec {
    /// Sets the request for `resource` to `amount` in each container that requests `beside`, unless the container
    /// already requests a smaller, non-zero amount. For CPU and other built-in resources, `amount` caps the pod's
    /// total in the same way.
    pub fn ask_at_most(&mut self, resource: &Text, amount: Amount, beside: &str) {
        let cap = |requests: &mut Resources| {
            if !(1..=amount).contains(&requests.amount(resource)) {
                requests.set(resource, amount);
            }
        };
        let asking = self.containers.iter_mut().filter(|container| container.requests.amount(beside) > 0);
        asking.for_each(|container| cap(&mut container.requests));
        if is_extended(resource) {
            let containers = self.containers.iter().map(|it| (it.role, &it.requests));
            self.requests.set(resource, peak(containers).amount(resource));
        } else {
            cap(&mut self.requests);
        }
    }

    /// Makes each container that requests the extended resource `old` request `new` instead, in the amount that
    /// `convert` makes of its own.
    pub fn ask_instead(&mut self, old: &Text, new: &Text, convert: impl Fn(Amount) -> Amount) {
        for Container { requests, .. } in &mut self.containers {
            if let amount @ 1.. = requests.amount(old) {
                requests.retain(|name| name != old);
                requests.set(new, convert(amount));
            }
        }
        let containers = self.containers.iter().map(|it| (it.role, Cow::Borrowed(&it.requests)));
        let total = peak(containers).amount(new);
        self.requests.retain(|name| name != old);
        self.requests.set(new, total);
    }
}

/// The most that the containers request at one time.
pub fn peak(containers: impl Iterator<Item = (Role, impl Borrow<Resources>)>) -> Resources {
    // For each resource: what the containers that keep running have asked for so far, and the most at any time.
    let mut sums = BTreeMap::<Text, (Quantity, Quantity)>::new();
    for (role, requests) in containers {
        for (name, quantity) in requests.borrow().quantities() {
            let (running, peak) = sums.entry(name.clone()).or_default();
            let with_this = running.plus(quantity);
            *peak = with_this.max(*peak);
            if role != Role::Init {
                *running = with_this;
            }
        }
    }
    Resources::from_sorted(sums.into_iter().map(|(name, (_, peak))| (name, peak)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{CPU, MEMORY, Pod};

    fn cpu(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    fn sidecar(name: &str, amount: &str) -> Value {
        let mut container = cpu(name, amount);
        container["restartPolicy"] = "Always".into();
        container
    }

    fn pod(spec: Value, status: Value) -> Pod {
        serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec, "status": status})).unwrap()
    }

    fn millicores(spec: Value) -> i64 {
        pod(spec, json!({})).spec.requests.amount(CPU)
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_listed_before_it() {
        let with = |init| millicores(json!({"initContainers": init, "containers": [cpu("app", "1")]}));
        assert_eq!(with([sidecar("mesh", "2"), cpu("setup", "4")]), 6000);
        assert_eq!(with([cpu("setup", "4"), sidecar("mesh", "2")]), 4000);
        assert_eq!(with([cpu("setup", "1"), sidecar("mesh", "2")]), 3000);
    }

    #[test]
    fn the_sum_is_rounded_once() {
        assert_eq!(millicores(json!({"containers": [cpu("a", "500u"), cpu("b", "500u")]})), 1);
    }

    #[test]
    fn a_limit_stands_in_for_a_missing_request() {
        let resources = json!({"limits": {"cpu": 2, "memory": "1Gi"}, "requests": {"cpu": 0.5}});
        let requests =
            &pod(json!({"containers": [{"name": "a", "resources": resources}]}), json!({})).spec.requests;
        assert_eq!((requests.amount(CPU), requests.amount(MEMORY)), (500, 1 << 30));
    }

    #[test]
    fn pod_level_resources_replace_the_sum_and_overhead_comes_on_top() {
        let with = |resources, container| {
            millicores(
                json!({"resources": resources, "overhead": {"cpu": "100m"}, "containers": [container]}),
            )
        };
        assert_eq!(with(json!({"requests": {"cpu": "3"}}), cpu("a", "1")), 3100);
        assert_eq!(with(json!({"requests": {"memory": "1Gi"}}), cpu("a", "1")), 1100);
        assert_eq!(with(json!({"limits": {"cpu": "3"}}), cpu("a", "1")), 1100);
        assert_eq!(with(json!({"limits": {"cpu": "3"}}), json!({"name": "a"})), 3100);
    }

    #[test]
    fn a_resize_counts_the_larger_size_unless_it_is_infeasible() {
        let resizing = |wanted, conditions| {
            let statuses = json!([{"name": "a", "resources": {"requests": {"cpu": "2"}}}]);
            let status = json!({"containerStatuses": statuses, "conditions": conditions});
            pod(json!({"nodeName": "n1", "containers": [cpu("a", wanted)]}), status).spec.requests.amount(CPU)
        };
        assert_eq!(resizing("1", json!([])), 2000);
        assert_eq!(resizing("9", json!([])), 9000);
        assert_eq!(resizing("9", json!([{"type": "PodResizePending", "reason": "Infeasible"}])), 2000);
    }

    #[test]
    fn an_infeasible_resize_frees_no_device_though_the_status_leaves_it_out() {
        let container = json!({"name": "a", "resources": {"requests": {"cpu": "9", "example.com/gpu": "1"}}});
        let status = json!({
            "containerStatuses": [{"name": "a", "resources": {"requests": {"cpu": "2"}}}],
            "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}],
        });
        let pod = pod(json!({"nodeName": "n1", "containers": [container]}), status);
        assert_eq!([CPU, "example.com/gpu"].map(|name| pod.spec.requests.amount(name)), [2000, 1]);
    }

    #[test]
    fn for_scores_a_missing_request_counts_a_little_and_an_explicit_zero_does_not() {
        let spec = pod(json!({"containers": [cpu("a", "0"), {"name": "b"}]}), json!({})).spec;
        assert_eq!(
            (spec.scoring_requests.amount(CPU), spec.scoring_requests.amount(MEMORY)),
            (100, 400 << 20)
        );
        assert_eq!(spec.requests.amounts().count(), 0);
    }

    #[test]
    fn beside_a_pod_level_request_a_resource_that_one_container_names_is_not_filled_in() {
        let containers = [cpu("a", "1"), json!({"name": "b"})];
        let spec = json!({"resources": {"requests": {"memory": "1Gi"}}, "containers": containers});
        assert_eq!(pod(spec, json!({})).spec.scoring_requests.amount(CPU), 1000);
    }

    fn held(spec: Value, status: Value) -> i64 {
        pod(spec, status).spec.requests.amount(CPU)
    }

    fn reported(name: &str, allocated: &str, actual: &str) -> Value {
        json!({"name": name, "allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": actual}}})
    }

    fn infeasible(mut status: Value) -> Value {
        status["conditions"] = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
        status
    }

    #[test]
    fn a_pod_level_resize_counts_the_largest_size_unless_it_is_infeasible() {
        let spec = |cpu| json!({"resources": {"requests": {"cpu": cpu}}, "containers": [{"name": "a"}]});
        assert_eq!(held(spec("1"), json!({"resources": {"requests": {"cpu": "7"}}})), 7000);
        assert_eq!(held(spec("1"), reported("", "7", "2")), 7000);
        assert_eq!(held(spec("64"), reported("", "1", "1")), 64000);
        assert_eq!(held(spec("64"), infeasible(reported("", "1", "1"))), 1000);
        assert_eq!(held(spec("64"), infeasible(json!({"resources": {"requests": {"cpu": "1"}}}))), 1000);
    }

    #[test]
    fn the_kubelets_sums_replace_the_containers_statuses() {
        let mut status = reported("", "3", "5");
        status["containerStatuses"] = json!([reported("a", "9", "9")]);
        assert_eq!(held(json!({"containers": [cpu("a", "1")]}), status.clone()), 5000);
        assert_eq!(held(json!({"containers": [cpu("a", "64")]}), infeasible(status)), 5000);
    }

    #[test]
    fn containers_that_trade_cpus_hold_no_more_than_before() {
        let status = json!({"containerStatuses": [reported("a", "3", "1"), reported("b", "1", "3")]});
        assert_eq!(held(json!({"containers": [cpu("a", "3"), cpu("b", "1")]}), status), 4000);
    }

    #[test]
    fn a_resize_counts_for_an_init_container_and_for_one_that_has_not_started() {
        let spec = json!({"initContainers": [cpu("setup", "1")], "containers": [cpu("a", "1")]});
        assert_eq!(held(spec.clone(), json!({"initContainerStatuses": [reported("setup", "1", "7")]})), 7000);
        let waiting = json!({"containerStatuses": [{"name": "a", "allocatedResources": {"cpu": "7"}}]});
        assert_eq!(held(spec, waiting), 7000);
    }

    #[test]
    fn before_1_33_a_field_says_that_a_resize_is_infeasible() {
        let status = json!({"resize": "Infeasible", "containerStatuses": [reported("a", "2", "2")]});
        assert_eq!(held(json!({"containers": [cpu("a", "64")]}), status), 2000);
    }

    #[test]
    fn what_claims_take_from_the_node_is_counted_once() {
        let claims = |claim, mut status: Value| {
            status["nodeAllocatableResourceClaimStatuses"] = json!([claim]);
            held(json!({"containers": [cpu("a", "1"), {"name": "b"}]}), status)
        };
        let mapped = || json!({"mapping": [{"name": "cpu", "quantity": "6"}]});
        assert_eq!(claims(mapped(), json!({})), 7000);
        assert_eq!(claims(mapped(), reported("", "7", "7")), 7000);
        assert_eq!(claims(mapped(), json!({"containerStatuses": [reported("a", "2", "1")]})), 8000);
        assert_eq!(claims(json!({"resources": {"cpu": "6"}}), json!({})), 7000, "as 1.36 writes it");
        let overhead = json!([{"name": "cpu", "perPod": "2", "perContainer": "500m"}]);
        assert_eq!(claims(json!({"containers": ["a", "b"], "overhead": overhead}), json!({})), 4000);
    }

    #[test]
    fn a_pod_level_limit_of_huge_pages_is_the_request_whatever_the_containers_ask() {
        let limit = |size| json!({"limits": {"hugepages-2Mi": size}});
        let spec =
            json!({"resources": limit("8Mi"), "containers": [{"name": "a", "resources": limit("2Mi")}]});
        assert_eq!(pod(spec, json!({})).spec.requests.amount("hugepages-2Mi"), 8 << 20);
    }
}
