//! Extended resources that a class serves. On a node that advertises none of such a resource, the pod gets it through
//! a claim that the scheduler makes. The claim and the pod's status have the form that kube-scheduler gives them.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
};

use berth_model::{Node, Pod, ResourceClaim, Role, Text};
use serde_json::{Value, json};

use super::{catalog::Catalog, objects::ClaimSpec};

/// An extended resource, and the class that serves it.
pub(super) type Served<'a> = (&'a Text, &'a Text);

/// The pod's resources that a class serves.
pub(super) fn served<'a>(pod: &'a Pod, catalog: &'a Catalog) -> Vec<Served<'a>> {
    if catalog.classes.is_empty() {
        return Vec::new();
    }
    let names = pod.spec.requests.amounts().map(|(name, _)| name);
    names.filter_map(|name| Some((name, catalog.class_serving(name)?))).collect()
}

pub(super) fn is_lacking(node: &Node, (resource, _): &Served) -> bool {
    node.allocatable.amount(resource) == 0
}

/// The claim that the pod's status names.
pub(super) fn recorded(pod: &Pod) -> Option<&Text> {
    pod.spec.resource_claims.iter().find_map(|entry| match entry {
        ResourceClaim::Extended(name) => Some(name),
        _ => None,
    })
}

pub(super) struct ExtendedClaim {
    /// It follows from the pod and the resources, so a repeated write makes no second claim.
    pub(super) name: Text,
    pub(super) spec: Rc<ClaimSpec>,
    /// Each a container, a resource and a request.
    mappings: Vec<[Text; 3]>,
}

impl ExtendedClaim {
    /// The claim for those of `served` that the node lacks. `None` if no container asks for any.
    pub(super) fn on(pod: &Pod, node: &Node, served: &[Served]) -> Option<Self> {
        let resources: Vec<_> = served.iter().copied().filter(|it| is_lacking(node, it)).collect();
        if resources.is_empty() {
            return None;
        }
        let (mut requests, mut mappings) = (Vec::new(), Vec::new());
        for &(resource, class) in &resources {
            let own = requests_for(pod, resource, &mut mappings);
            requests.extend(own.into_iter().map(|(name, count)| (name, class.clone(), count)));
        }
        requests.sort();
        let mut hasher = DefaultHasher::new();
        (&pod.uid, &pod.key, resources).hash(&mut hasher);
        let stem = pod.key.name[..pod.key.name.floor_char_boundary(200)].trim_end_matches('.');
        let name = format!("{stem}-extended-resources-{:08x}", hasher.finish() >> 32).into();
        (!requests.is_empty()).then(|| Self {
            name,
            spec: ClaimSpec::of(requests.into_iter()).into(),
            mappings,
        })
    }

    /// The pod's `status.extendedResourceClaimStatus`.
    pub(super) fn status(&self) -> Value {
        let mappings = self.mappings.iter().map(|[container, resource, request]| {
            json!({"containerName": container, "resourceName": resource, "requestName": request})
        });
        json!({"resourceClaimName": self.name, "requestMappings": mappings.collect::<Value>()})
    }

    /// Only servers that have `v1` serve extended resources.
    pub(super) fn manifest(&self, pod: &Pod, finalizer: &str) -> Value {
        let requests = self.spec.exact_requests().map(|it| {
            let exactly =
                json!({"deviceClassName": it.class, "allocationMode": "ExactCount", "count": it.count});
            json!({"name": it.name, "exactly": exactly})
        });
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid, "controller": true});
        json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {
                "namespace": pod.key.namespace,
                "name": self.name,
                "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
                "ownerReferences": [owner],
                "finalizers": [finalizer],
            },
            "spec": {"devices": {"requests": requests.collect::<Value>()}},
        })
    }
}

/// The names and counts of the requests for one resource. Each container that keeps running has its own. An init
/// container uses those of the containers that start after it, and all share one request for what that leaves short.
fn requests_for(pod: &Pod, resource: &Text, mappings: &mut Vec<[Text; 3]>) -> Vec<(Text, usize)> {
    let asking = pod.spec.containers.iter().enumerate().filter_map(|(at, container)| {
        let count = usize::try_from(container.requests.amount(resource)).ok().filter(|&count| count > 0)?;
        let position = container.requests.names().position(|name| name == resource)?;
        Some((at, container, Text::from(format!("container-{at}-request-{position}")), count))
    });
    let (init, lasting): (Vec<_>, Vec<_>) =
        asking.partition(|(_, container, ..)| container.role == Role::Init);
    let mut map = |container: &Text, request: &Text| {
        mappings.push([container.clone(), resource.clone(), request.clone()]);
    };
    lasting.iter().for_each(|(_, container, name, _)| map(&container.name, name));
    let (mut short, mut extra) = (Vec::new(), None::<(Text, usize)>);
    for (at, container, name, mut count) in init {
        for (_, _, reused, has) in lasting.iter().filter(|(later, ..)| *later > at) {
            if count > 0 {
                map(&container.name, reused);
                count = count.saturating_sub(*has);
            }
        }
        if count > 0 {
            short.push(&container.name);
            extra = extra.filter(|(_, most)| *most >= count).or(Some((name, count)));
        }
    }
    if let Some((name, _)) = &extra {
        short.into_iter().for_each(|container| map(container, name));
    }
    lasting.into_iter().map(|(_, _, name, count)| (name, count)).chain(extra).collect()
}
