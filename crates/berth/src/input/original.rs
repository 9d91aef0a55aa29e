//! Reads a file as something to make copies of: its pods, and one replica or one run of each workload.

use std::collections::HashSet;

use berth_engine::Planner;
use berth_model::{Object, Pod, tree::Fault};

use super::{
    admission::{AdmissionRules, Admitted, QuotaUsage, QuotaUse},
    creation::{Changes, Item},
    workloads::{LivePods, Size, Surroundings},
};

pub(crate) struct Original<'a> {
    /// Each admitted template, with the pods that one copy has of it.
    templates: Vec<(Admitted, Vec<Pod>)>,
    quotas: QuotaUsage<'a>,
    /// As in [`Changes`], but there is no pod among them.
    pub(crate) implied: Vec<Object>,
    pub(crate) objects: Vec<Object>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Original<'a> {
    /// The pods that a workload has already do not matter here, so none is kept, updated or removed.
    pub(super) fn of(
        mut items: Vec<Item>,
        planner: &Planner,
        rules: &'a AdmissionRules,
        used: &QuotaUse,
    ) -> Result<Self, Fault> {
        let mut changes = Changes::default();
        let mut new_pods = changes.admit_pods(&mut items, rules);
        let Changes { mut implied, mut warnings, .. } = changes;
        let (mut templates, mut objects, mut workloads) = (Vec::new(), Vec::new(), Vec::new());
        for (at, item) in items.into_iter().enumerate() {
            let admitted = match item {
                Item::Object(Object::Pod(pod)) => Some(Admitted::before(*pod)),
                Item::Pod { .. } => new_pods.remove(&at),
                Item::Object(object) => {
                    objects.push(object);
                    continue;
                }
                Item::Workload { mut workload, .. } => {
                    workload.reduce_to_one(planner)?;
                    workloads.push(workload);
                    continue;
                }
            };
            if let Some(admitted) = admitted {
                let pods = vec![admitted.pod.clone()];
                templates.push((admitted, pods));
            }
        }
        let taken: HashSet<_> = templates.iter().map(|(admitted, _)| admitted.pod.key.clone()).collect();
        let (pods, nodes, size) = (LivePods::default(), Vec::new(), Size::default());
        let mut around = Surroundings { planner, rules, pods, nodes, taken, size };
        for workload in &workloads {
            let outcome = workload.reconcile(&mut around, false)?;
            templates.extend(outcome.new);
            implied.extend(outcome.implied);
            warnings.extend(outcome.warnings);
        }
        let existing: Vec<_> = planner.cluster().pods().map(|pod| &**pod).collect();
        let quotas = QuotaUsage::new(rules, &existing).continuing(used);
        Ok(Self { templates, quotas, implied, objects, warnings })
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.templates.iter().flat_map(|(_, pods)| pods)
    }

    /// Pods that ask for nothing may never fill a cluster, so copies have the limits of workloads.
    pub(crate) fn most_copies(&self) -> usize {
        Size::of(self.pods()).most_copies()
    }

    /// Charges one more copy to the quotas. The error says why the API server would not create one of its pods.
    pub(crate) fn charge(&mut self) -> Result<(), String> {
        let mut pods = self.templates.iter().flat_map(|(admitted, pods)| pods.iter().map(move |_| admitted));
        pods.try_for_each(|admitted| self.quotas.accept(admitted))
    }
}
