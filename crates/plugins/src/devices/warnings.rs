//! Warns of the parts of a device request that have no effect.

use std::collections::BTreeSet;

use berth_engine::{Place, RequestKey};
use berth_model::Pod;

use super::{plugin::Devices, vendors::FamilySpec};

impl Devices {
    /// A count is not among them: some vendors' records are annotations of the same name.
    pub(super) fn keys_of_requests(&self) -> Vec<RequestKey> {
        let annotations = self.vendors.pod_annotations().map(|key| Place::Annotation.key(key));
        let resources = self.vendors.families().flat_map(FamilySpec::unlisted);
        let mut seen = BTreeSet::new();
        let keys = annotations.chain(resources.map(|name| Place::Resource.key(name.clone())));
        keys.filter(|key| seen.insert(key.clone())).collect()
    }

    pub(super) fn warn_of_request(&self, pod: &Pod, profile: usize, into: &mut Vec<String>) {
        let settings = &self.settings[profile];
        self.vendors.warn(pod, settings, into);
        let is_privileged = pod.spec.containers.iter().any(|container| container.is_privileged);
        if pod.annotations.is_empty() && !is_privileged {
            return;
        }
        // An invalid request is refused, with its own message.
        let Ok(requests) = self.vendors.requests(pod, settings) else { return };
        for request in requests.iter().filter(|request| request.is_slice) {
            let asking = pod.spec.containers.iter().filter(|it| it.requests.amount(&request.resource) > 0);
            into.extend(asking.filter(|container| container.is_privileged).map(|container| {
                format!(
                    "Container {:?} is privileged, so it can open every card of its node, and not only its share.",
                    container.name
                )
            }));
        }

        let is_asked_for = |spec: &FamilySpec| requests.iter().any(|request| request.family == spec.family);
        for (key, _) in pod.annotations.iter() {
            if !self.vendors.readers_of(key).any(is_asked_for)
                && let Some(spec) = self.vendors.readers_of(key).next()
            {
                let asked = requests.first().map_or("no card", |request| &request.resource);
                into.push(format!(
                    "The annotation {key} has no effect: it is for pods that ask for cards such as {}, and this pod \
                     asks for {asked}.",
                    spec.counts[0]
                ));
            }
        }
    }
}
