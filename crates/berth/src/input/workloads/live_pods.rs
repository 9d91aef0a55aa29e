//! Finds the pods that a workload already has, without a pass over all pods for each workload.

use std::collections::HashMap;

use berth_model::{LabelSelector, Owner, Pod};

/// The pods that have a controller and are neither finished nor terminating.
#[derive(Default)]
pub(in crate::input) struct LivePods<'a> {
    by_namespace: HashMap<&'a str, Vec<&'a Pod>>,
    by_owner: HashMap<(&'a str, &'a Owner), Vec<&'a Pod>>,
    /// By namespace, label key and label value.
    by_label: HashMap<[&'a str; 3], Vec<&'a Pod>>,
}

impl<'a> LivePods<'a> {
    pub(in crate::input) fn new(pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut index = Self::default();
        for pod in pods.filter(|pod| pod.is_active()) {
            let Some(owner) = &pod.owner else { continue };
            let namespace = pod.key.namespace.as_str();
            index.by_namespace.entry(namespace).or_default().push(pod);
            index.by_owner.entry((namespace, owner)).or_default().push(pod);
            for (key, value) in pod.labels.iter() {
                index.by_label.entry([namespace, key, value]).or_default().push(pod);
            }
        }
        index
    }

    /// The pods of a namespace that `owner` controls or `selector` matches, in order of name.
    pub(super) fn of(
        &self,
        namespace: &'a str,
        owner: &'a Owner,
        selector: Option<&'a LabelSelector>,
    ) -> Vec<&'a Pod> {
        let mut pods = self.by_owner.get(&(namespace, owner)).cloned().unwrap_or_default();
        if let Some(selector) = selector {
            // A match has one of the values of every required key, so the key with the fewest pods is enough.
            let lists = selector.choices().map(|(key, values)| {
                values
                    .iter()
                    .filter_map(|value| self.by_label.get(&[namespace, key, value]))
                    .collect::<Vec<_>>()
            });
            let fewest = lists.min_by_key(|lists| lists.iter().map(|pods| pods.len()).sum::<usize>());
            let candidates = fewest.unwrap_or_else(|| self.by_namespace.get(namespace).into_iter().collect());
            pods.extend(candidates.into_iter().flatten().filter(|pod| selector.matches(&pod.labels)));
        }
        pods.sort_by_key(|pod| &pod.key.name);
        pods.dedup_by_key(|pod| &pod.key.name);
        pods
    }
}
