//! Creates the files' new pods in file order, as the controllers and the API server would.

use std::collections::{BTreeMap, HashMap, HashSet};

use berth_engine::Planner;
use berth_model::{Key, Node, Object, Pod};
use serde_json::{Value, json};

use super::{
    admission::{AdmissionRules, Admitted, QuotaUsage, QuotaUse},
    claims,
    workloads::{LivePods, Outcome, Size, Surroundings, Workload},
};

/// An object of the files.
pub(super) enum Item {
    Object(Object),
    /// A pod that no server has admitted. It is new unless it has a node or a status, and then only describes one.
    Pod {
        key: Key,
        manifest: Value,
        is_new: bool,
    },
    /// `is_dumped` says that it was saved from a server, in one file with pods.
    Workload {
        workload: Box<Workload>,
        is_dumped: bool,
    },
}

/// What applying some files does to a cluster.
#[derive(Default)]
pub(crate) struct Changes {
    /// The objects that controllers would create, unless they exist.
    pub(crate) implied: Vec<Object>,
    /// In file order, with each workload's new pods in its place.
    pub(crate) objects: Vec<Object>,
    pub(crate) rejected: Vec<Rejected>,
    /// The old pods that an update removes at once. None of them is in `objects`, but a new one may have its name.
    pub(crate) removed: Vec<Key>,
    /// For a new pod of a rolling update, the old pod that leaves once it is placed.
    pub(crate) replaces: HashMap<Key, Key>,
    /// A pod of each workload that gets no new one: one that waits, if there is any.
    pub(crate) unchanged: Vec<Pod>,
    pub(crate) has_new_pods: bool,
    pub(crate) quota_use: QuotaUse,
    pub(crate) warnings: Vec<String>,
}

/// A pod that the API server would not create.
pub(crate) struct Rejected {
    pub(crate) pod: Pod,
    /// The cause and the cure, in whole sentences.
    pub(crate) message: String,
}

impl Changes {
    /// `planner` has the cluster as it is without the files. `size` is that of their workloads.
    pub(super) fn of(mut items: Vec<Item>, size: Size, planner: &Planner, rules: &AdmissionRules) -> Self {
        let mut changes = Self::default();
        let new_pods = changes.admit_pods(&mut items, rules);
        let (pods, nodes) = (existing_pods(&items, planner), nodes(&items, planner));
        let mut quotas = QuotaUsage::new(rules, &pods);
        let has_workloads = items.iter().any(|item| matches!(item, Item::Workload { .. }));
        let pods = if has_workloads { pods } else { Vec::new() };
        let all = || pods.iter().copied().chain(new_pods.values().map(|admitted| &admitted.pod));
        let taken = all().map(|pod| pod.key.clone()).collect();
        let mut around = Surroundings { planner, rules, pods: LivePods::new(all()), nodes, taken, size };

        let mut created = Vec::new();
        for (at, item) in items.iter().enumerate() {
            created.push(match (item, new_pods.get(&at)) {
                (_, Some(admitted)) => {
                    // A pod of the same name would have to be deleted first.
                    planner.cluster().pod(&admitted.pod.key).inspect(|old| quotas.release(old));
                    Vec::from_iter(changes.create(admitted.pod.clone(), admitted, &mut quotas))
                }
                (Item::Workload { workload, is_dumped }, _) => {
                    match workload.reconcile(&mut around, *is_dumped) {
                        Ok(outcome) => changes.carry_out(outcome, &mut quotas),
                        Err(fault) => {
                            changes.warnings.push(format!("skipped {workload}: {fault}"));
                            Vec::new()
                        }
                    }
                }
                _ => Vec::new(),
            });
        }

        changes.quota_use = quotas.end();
        let removed: HashSet<_> = changes.removed.iter().cloned().collect();
        for (item, created) in items.into_iter().zip(created) {
            match item {
                Item::Object(Object::Pod(pod)) if removed.contains(&pod.key) => {}
                Item::Object(object) => changes.objects.push(object),
                Item::Pod { key, .. } if removed.contains(&key) => {}
                _ => changes.objects.extend(created.into_iter().map(|pod| Object::Pod(Box::new(pod)))),
            }
        }
        changes
    }

    /// Admits the pods of the files, and returns the new ones by position. The others become objects.
    pub(super) fn admit_pods(
        &mut self,
        items: &mut [Item],
        rules: &AdmissionRules,
    ) -> BTreeMap<usize, Admitted> {
        let mut new_pods = BTreeMap::new();
        for (at, item) in items.iter_mut().enumerate() {
            let Item::Pod { key, manifest, is_new } = item else { continue };
            self.implied.extend(claims::ephemeral(key, &manifest["spec"]));
            let entries = json!({"resourceClaims": manifest["spec"]["resourceClaims"]});
            match rules.admit(key, manifest.take()) {
                Ok(mut admitted) => {
                    self.implied.extend(claims::from_templates(&mut admitted.pod, &entries, rules));
                    self.warnings.extend(admitted.doubts.unknowns.iter().cloned());
                    if *is_new {
                        self.warnings
                            .extend(admitted.doubts.forgiven.iter().map(|it| format!("Pod {key}: {it}")));
                        new_pods.insert(at, admitted);
                    } else {
                        *item = Item::Object(Object::Pod(Box::new(admitted.pod)));
                    }
                }
                Err(fault) => self.warnings.push(format!("skipped Pod {key}: {fault}")),
            }
        }
        new_pods
    }

    /// Returns the workload's pods that the server accepts.
    fn carry_out(&mut self, outcome: Outcome, quotas: &mut QuotaUsage) -> Vec<Pod> {
        let Outcome { new, kept, removed, mut outgoing, implied, warnings } = outcome;
        self.implied.extend(implied);
        self.warnings.extend(warnings);
        for old in removed {
            quotas.release(old);
            self.removed.push(old.key.clone());
        }
        if new.iter().all(|(_, pods)| pods.is_empty()) {
            self.unchanged.extend(kept.into_iter().min_by_key(|pod| pod.node.is_some()).cloned());
        }
        let mut created = Vec::new();
        for (template, pods) in new {
            for pod in pods {
                let Some(pod) = self.create(pod, &template, quotas) else { continue };
                if let Some(old) = outgoing.pop() {
                    quotas.release(old);
                    self.replaces.insert(pod.key.clone(), old.key.clone());
                }
                created.push(pod);
            }
        }
        created
    }

    /// Returns the pod if the server accepts it.
    fn create(&mut self, pod: Pod, admitted: &Admitted, quotas: &mut QuotaUsage) -> Option<Pod> {
        self.has_new_pods = true;
        match quotas.accept(admitted) {
            Ok(()) => Some(pod),
            Err(message) => {
                self.rejected.push(Rejected { pod, message });
                None
            }
        }
    }
}

fn objects(items: &[Item]) -> impl Iterator<Item = &Object> {
    items.iter().filter_map(|item| if let Item::Object(object) = item { Some(object) } else { None })
}

/// The pods of the files that are not new, and those of the cluster that they do not replace.
fn existing_pods<'a>(items: &'a [Item], planner: &'a Planner) -> Vec<&'a Pod> {
    let of_files =
        objects(items).filter_map(|it| if let Object::Pod(pod) = it { Some(&**pod) } else { None });
    let pods = planner.cluster().pods().map(|pod| &**pod).chain(of_files);
    pods.map(|pod| (&pod.key, pod)).collect::<HashMap<_, _>>().into_values().collect()
}

/// The nodes of the cluster and of the files, in order of name.
fn nodes<'a>(items: &'a [Item], planner: &'a Planner) -> Vec<&'a Node> {
    let of_files =
        objects(items).filter_map(|it| if let Object::Node(node) = it { Some(&**node) } else { None });
    let cluster = planner.cluster();
    let nodes = cluster.nodes().iter().filter_map(|id| cluster.node(id)).chain(of_files);
    nodes.map(|node| (&node.name, node)).collect::<BTreeMap<_, _>>().into_values().collect()
}
