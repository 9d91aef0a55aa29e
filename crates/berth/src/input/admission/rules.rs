//! The objects that admission reads, and the order in which it applies them.

use std::collections::BTreeMap;

use berth_model::{
    Key, Kind, OtherObject, Pod,
    tree::{self, Fault},
};
use berth_plugins::{RESOURCE_CLAIM_TEMPLATE, RESOURCE_QUOTA, ResourceQuota, in_namespace};
use serde_json::{Value, json};

use super::{
    classes::{Classes, Doubts, PriorityClass, RuntimeClass},
    limit_range::LimitRange,
    requirements::Requirements,
};
use crate::{
    input::runtimes::Runtimes,
    json::{entry, items, push, text},
};

const LIMIT_RANGE: Kind = Kind::core("LimitRange", "limitranges");
const PRIORITY_CLASS: Kind =
    Kind::grouped("scheduling.k8s.io", "PriorityClass", "priorityclasses").cluster_wide();
const RUNTIME_CLASS: Kind = Kind::grouped("node.k8s.io", "RuntimeClass", "runtimeclasses").cluster_wide();

/// The `NoExecute` taints that every pod tolerates for a while.
pub(in crate::input) const TOLERATED: [&str; 2] =
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// The objects of a cluster that admission reads.
#[derive(Default)]
pub(crate) struct AdmissionRules {
    limit_ranges: BTreeMap<Key, LimitRange>,
    priority_classes: Classes<PriorityClass>,
    runtime_classes: Classes<RuntimeClass>,
    pub(super) quotas: BTreeMap<Key, ResourceQuota>,
    /// The claim controller reads these, just after admission.
    pub(in crate::input) claim_templates: BTreeMap<Key, Value>,
    /// Kubeflow Trainer reads these. They are known only from files.
    pub(in crate::input) runtimes: Runtimes,
}

/// A pod or a template after admission. It still has to pass the quotas, which depend on the pods before it.
pub(in crate::input) struct Admitted {
    pub(in crate::input) pod: Pod,
    /// Why it is rejected, and the cure.
    pub(in crate::input) rejection: Option<String>,
    pub(in crate::input) doubts: Doubts,
    /// Each container's resources, which a quota demands. Empty if the pod states its own.
    pub(super) stated: Vec<Requirements>,
}

impl Admitted {
    /// For a pod that a server has admitted.
    pub(in crate::input) fn before(pod: Pod) -> Self {
        Self { pod, rejection: None, doubts: Doubts::default(), stated: Vec::new() }
    }
}

impl AdmissionRules {
    /// The kinds that matter only for new pods. Scheduling reads the quotas too.
    pub(crate) const KINDS: [Kind; 4] = [LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS, RESOURCE_CLAIM_TEMPLATE];

    /// Adds or replaces an object. One of another kind is ignored.
    pub(crate) fn add(&mut self, object: &OtherObject) -> Result<(), Fault> {
        let key = object.key.clone();
        match object.kind {
            LIMIT_RANGE => _ = self.limit_ranges.insert(key, object.decode()?),
            PRIORITY_CLASS => _ = self.priority_classes.by_name.insert(key.name, object.decode()?),
            RUNTIME_CLASS => _ = self.runtime_classes.by_name.insert(key.name, object.decode()?),
            RESOURCE_QUOTA => _ = self.quotas.insert(key, object.decode()?),
            RESOURCE_CLAIM_TEMPLATE => _ = self.claim_templates.insert(key, object.decode()?),
            _ => {}
        }
        Ok(())
    }

    /// Records that every object of this kind has been added, or will be.
    pub(crate) fn mark_complete(&mut self, kind: Kind) {
        self.priority_classes.is_complete |= kind == PRIORITY_CLASS;
        self.runtime_classes.is_complete |= kind == RUNTIME_CLASS;
    }

    /// Admits the manifest of a pod, or a pod template, in the server's order: first every change, then the checks.
    pub(in crate::input) fn admit(&self, key: &Key, mut manifest: Value) -> Result<Admitted, Fault> {
        let (spec, mut doubts) = (entry(&mut manifest, "spec"), Doubts::default());
        let ranges = || in_namespace(&self.limit_ranges, &key.namespace);
        for list in ["initContainers", "containers"] {
            for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                ranges().for_each(|(_, range)| range.fill_in(container));
            }
        }
        let classes =
            [self.priority_classes.apply(spec, &mut doubts), self.runtime_classes.apply(spec, &mut doubts)];
        tolerate_outages(spec);

        let containers = items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
        let containers =
            containers.map(|it| Requirements::of(it, format!("container {:?}", text(&it["name"]))));
        let containers = containers.collect::<Result<Vec<_>, _>>()?;
        let own = Requirements::of(spec, "the pod".into())?;
        let mut pod: Pod = tree::read(&manifest)?;
        pod.key = key.clone();

        doubts.forgiven.extend(containers.iter().find_map(Requirements::missing_limit));
        let invalid = |container: &Requirements| {
            container.check(|resource| {
                let fills = |(_, range): &(_, &LimitRange)| {
                    range.default_limit(resource) == container.limits.get(resource)
                };
                ranges().find(fills).map(|(key, _)| &key.name)
            })
        };
        let total = Requirements::total(&pod, &containers, &own);
        let rejection = (classes.into_iter().find_map(Result::err))
            .or_else(|| containers.iter().find_map(|container| invalid(container).err()))
            .or_else(|| ranges().find_map(|(key, range)| range.check(&key.name, &containers, &total).err()));
        let stated = if own.requests.is_empty() && own.limits.is_empty() { containers } else { Vec::new() };
        Ok(Admitted { pod, rejection, doubts, stated })
    }
}

fn tolerate_outages(spec: &mut Value) {
    for taint in TOLERATED {
        let covers = |it: &Value| {
            [taint, ""].contains(&text(&it["key"])) && ["NoExecute", ""].contains(&text(&it["effect"]))
        };
        if !items(&spec["tolerations"]).iter().any(covers) {
            push(
                entry(spec, "tolerations"),
                json!({"key": taint, "operator": "Exists", "effect": "NoExecute"}),
            );
        }
    }
}
