//! The resources for which Berth does not know what to write: those of older protocols, and of unknown chips. Their
//! pods are refused by name.
//!
//! Bound without the annotations, a pod fails admission or takes another pod's devices. Most of these resources
//! are allocatable, so `NodeResourcesFit` alone would let it through.

use berth_engine::{Candidates, ClusterEvents, CycleContext, Reason};
use berth_model::{Pod, is_extended};

use super::{settings::Settings, table::Vendors, vendor::invalid};

/// In a resource name or an annotation, a `*` stands for a chip's name.
pub(crate) struct Row {
    /// The prefix of its resource names.
    pub(crate) domain: &'static str,
    /// The resources that only HAMi serves.
    pub(crate) shared: &'static [&'static str],
    /// A resource that counts whole devices, and the annotation of the nodes where HAMi serves it instead.
    pub(crate) registered: Option<(&'static str, &'static str)>,
    /// Replaces the usual advice in a refusal.
    fix: Option<&'static str>,
}

const fn row(domain: &'static str, shared: &'static [&'static str]) -> Row {
    Row { domain, shared, registered: None, fix: None }
}

const ADD_CHIP: &str = "Add the chip to HAMi's device-config.yaml";

pub(crate) const ROWS: &[Row] = &[
    // Iluvatar's protocol through HAMi 2.7.0, Enflame's through 2.9, and a name that AMD's has given up.
    row("iluvatar.ai/", &["vgpu", "vcuda-memory", "vcuda-core"]),
    row("enflame.com/", &["vgcu", "vgcu-percentage", "shared-gcu"]),
    row("amd.com/", &["gpu-memory"]),
    // Huawei's own plugin offers these only where Volcano or Koordinator chooses the cards.
    row("huawei.com/", &["npu-core", "npu-cpu", "npu-dvpp"]),
    // Chips that are neither built in nor configured.
    Row { fix: Some(ADD_CHIP), ..row("iluvatar.ai/", &["*-vgpu", "*.vMem", "*.vCore"]) },
    Row {
        registered: Some(("*", "hami.io/node-register-*")),
        fix: Some(ADD_CHIP),
        ..row("huawei.com/", &["Ascend*-memory", "Ascend*-core"])
    },
];

impl Row {
    /// If the resource matches one of this row's names, the text that the `*` stands for.
    fn matches<'a>(&self, name: &str, resource: &'a str) -> Option<&'a str> {
        let resource = resource.strip_prefix(self.domain)?;
        match name.split_once('*') {
            Some((start, end)) => resource.strip_prefix(start)?.strip_suffix(end),
            None => (resource == name).then_some(""),
        }
    }
}

/// The pod's extended resources that belong to no family that Berth serves.
fn resources<'a>(pod: &'a Pod, vendors: &Vendors) -> impl Iterator<Item = &'a str> {
    let names = pod.spec.requests.amounts().map(|(name, _)| name.as_str());
    names.filter(|name| is_extended(name) && !vendors.serves(name, &Settings::default()))
}

/// Refuses a pod that asks for a resource which only HAMi serves, by its usual name or a configured one.
pub(crate) fn check(pod: &Pod, vendors: &Vendors) -> Result<(), Reason> {
    for resource in resources(pod, vendors) {
        let row = ROWS.iter().find(|row| row.shared.iter().any(|name| row.matches(name, resource).is_some()));
        if row.is_some() || vendors.is_unserved(resource) {
            let fix = row.and_then(|row| row.fix).unwrap_or("Leave this pod to that vendor's own scheduler");
            return Err(invalid(format!("pod asks for {resource}, which Berth does not serve"), fix));
        }
    }
    Ok(())
}

/// Rejects the nodes where HAMi serves a count that the pod asks for.
pub(crate) fn filter(cycle: &CycleContext, vendors: &Vendors, candidates: &mut Candidates) {
    let with_each_row = |resource| ROWS.iter().map(move |row| (row, resource));
    for (row, resource) in resources(cycle.pod, vendors).flat_map(with_each_row) {
        let Some((name, annotation)) = row.registered else { continue };
        let Some(chip) = row.matches(name, resource) else { continue };
        let annotation = annotation.replace('*', chip);
        candidates.reject_if(
            |node| cycle.cluster.node(node).is_some_and(|node| node.annotations.has(&annotation)),
            |_| {
                let what =
                    format!("node(s) shared {resource} through a HAMi plugin that Berth does not serve");
                invalid(what, row.fix.unwrap_or("Leave those nodes to HAMi's scheduler"))
                    .retry_on(ClusterEvents::NODE_ANNOTATIONS)
            },
        );
    }
}
