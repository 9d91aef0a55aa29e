//! Adds up a pod's resource requests.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Amount, CPU, Container, MEMORY, PodSpec, Quantity, Resources, Role, Text, is_extended};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub(super) requests: Resources,
    pub(super) limits: Resources,
}

/// Returns the pod's total requests, and its total requests for scoring.
pub(super) fn totals(
    containers: &[Container],
    pod: Requirements,
    overhead: &Resources,
) -> (Resources, Resources) {
    let mut unstated = Resources::from(BTreeMap::from([
        (CPU.into(), Quantity::from_millis(100)),
        (MEMORY.into(), Quantity::from_millis((200 << 20) * 1000)),
    ]));
    let stated = peak(containers, &Resources::default());

    // A pod-level limit becomes the request unless a container requests that resource, as in the API server.
    let Requirements { requests: mut pod_level, mut limits } = pod;
    limits.retain(|name| stated.get(name).is_none());
    pod_level.fill_from(&limits);
    pod_level.retain(|name| name == CPU || name == MEMORY || name.starts_with("hugepages-"));
    // With a pod-level request, kube-scheduler applies a scoring default only if no container names the resource.
    unstated.retain(|name| pod_level.is_empty() || stated.get(name).is_none());

    let total = |of_containers: &Resources| {
        let mut total = pod_level.clone();
        total.fill_from(of_containers);
        total.add(overhead);
        total
    };
    (total(&stated), total(&peak(containers, &unstated)))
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
            self.requests.set(resource, peak(&self.containers, &Resources::default()).amount(resource));
        } else {
            cap(&mut self.requests);
        }
    }
}

/// The most that the containers request at one time. `unstated` has the defaults for missing requests.
fn peak(containers: &[Container], unstated: &Resources) -> Resources {
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in containers {
        let mut with_this = container.requests.clone();
        with_this.fill_from(unstated);
        with_this.add(&running);
        if container.role == Role::Init {
            peak.raise_to(&with_this);
        } else {
            running = with_this;
        }
    }
    peak.raise_to(&running);
    peak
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
}
