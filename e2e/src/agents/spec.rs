//! Reading a pod as a kubelet does.

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

pub(super) fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

/// `namespace/name`.
pub(super) fn title(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Empty while the pod is unbound.
pub(super) fn node(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

pub(super) fn annotation<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.annotations().get(key).map(String::as_str)
}

pub(super) fn is_pending(pod: &Pod) -> bool {
    phase(pod) == Some("Pending")
}

pub(super) fn is_finished(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed"))
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub(super) fn init_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten())
}

pub(super) fn app_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| &spec.containers)
}

/// The pod's containers, in the order that the kubelet admits them.
pub(super) fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    init_containers(pod).chain(app_containers(pod))
}

/// The containers for which the kubelet calls the plugin that serves `resource`.
pub(super) fn callers<'a>(pod: &'a Pod, resource: &str) -> Vec<&'a Container> {
    containers(pod).filter(|container| limit(container, resource) > 0).collect()
}

/// A container's limit for an extended resource; 0 if it has none.
pub(super) fn limit(container: &Container, resource: &str) -> u64 {
    let limits = container.resources.as_ref().and_then(|resources| resources.limits.as_ref());
    limits.and_then(|limits| limits.get(resource)).map_or(0, |quantity| whole_number(&quantity.0))
}

/// Extended resources are whole numbers, which the API server shortens: 4000 comes back as `4k`.
pub(super) fn whole_number(quantity: &str) -> u64 {
    let suffixes = [
        ("k", 1_000),
        ("M", 1_000_000),
        ("G", 1_000_000_000),
        ("Ki", 1 << 10),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
        ("", 1),
    ];
    suffixes
        .iter()
        .find_map(|(suffix, scale)| Some(quantity.strip_suffix(suffix)?.parse::<u64>().ok()? * scale))
        .unwrap_or_else(|| panic!("{quantity} is not a whole number"))
}

/// The most that a pod holds at once: a plain init container runs only beside the sidecars before it.
pub(super) fn peak(pod: &Pod, amount: impl Fn(&Container) -> u64) -> u64 {
    let (mut sidecars, mut peak) = (0, 0);
    for container in init_containers(pod) {
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars += amount(container);
        } else {
            peak = peak.max(sidecars + amount(container));
        }
    }
    peak.max(sidecars + app_containers(pod).map(amount).sum::<u64>())
}
