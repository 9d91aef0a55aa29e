//! HAMi's other vendors, whose annotations Berth does not write.
//!
//! Bound without them, a pod fails admission or takes another pod's devices. Most of these resources are
//! allocatable, so counting alone would let it through.

use berth_engine::{Candidates, ClusterEvents, CycleContext, Reason};

use super::{catalog::Catalog, invalid, registration::ASCEND_PREFIX};

/// By vendor: the names that only HAMi serves. A `*` stands for a chip's name.
const SHARED: [(&str, &[&str]); 9] = [
    ("cambricon.com/", &["vmlu", "mlu.smlu.vmemory", "mlu.smlu.vcore"]),
    ("hygon.com/", &["dcunum", "dcumem", "dcucores"]),
    ("iluvatar.ai/", &["*-vgpu", "*.vMem", "*.vCore", "vgpu", "vcuda-memory", "vcuda-core"]),
    ("mthreads.com/", &["vgpu", "sgpu-memory", "sgpu-core"]),
    ("metax-tech.com/", &["sgpu", "vmemory", "vcore"]),
    ("enflame.com/", &["drs-gcu", "gcu-memory", "gcu-core", "vgcu", "vgcu-percentage"]),
    ("kunlunxin.com/", &["vxpu", "vxpu-memory"]),
    ("amd.com/", &["gpumem", "gpucores", "gpu-memory"]),
    // Huawei's own plugin offers this only when it takes its cards from Volcano.
    ("huawei.com/", &["npu-core"]),
];

/// Whole devices, except on nodes where HAMi's plugin has left this annotation.
const SHARED_WHERE_REGISTERED: [(&str, &str); 3] = [
    ("amd.com/gpu", "hami.io/node-amd-register"),
    ("birentech.com/gpu", "hami.io/node-biren-register"),
    ("vastaitech.com/va", "hami.io/node-va-register"),
];

const UNKNOWN_CHIP: &str = "Add the chip to HAMi's device-config.yaml";

fn is_shared(resource: &str) -> bool {
    SHARED.iter().any(|(vendor, names)| {
        let matches = |name: &str, pattern: &str| {
            pattern.strip_prefix('*').map_or(name == pattern, |end| name.ends_with(end))
        };
        resource.strip_prefix(vendor).is_some_and(|name| names.iter().any(|pattern| matches(name, pattern)))
    })
}

fn unknown_resources<'a>(cycle: &'a CycleContext, catalog: &'a Catalog) -> impl Iterator<Item = &'a str> {
    let names = cycle.pod.spec.requests.amounts().map(|(name, _)| name.as_str());
    names.filter(|name| berth_model::is_extended(name) && !catalog.knows(name))
}

pub(crate) fn check(cycle: &CycleContext, catalog: &Catalog) -> Result<(), Reason> {
    unknown_resources(cycle, catalog).try_for_each(|resource| {
        let slices_ascend = resource.starts_with("huawei.com/Ascend")
            && (resource.ends_with("-memory") || resource.ends_with("-core"));
        let cure = if slices_ascend { UNKNOWN_CHIP } else { "Leave this pod to that vendor's own scheduler" };
        if slices_ascend || is_shared(resource) {
            return Err(invalid(format!("pod asks for {resource}, which Berth does not serve"), cure));
        }
        Ok(())
    })
}

pub(crate) fn filter(cycle: &CycleContext, catalog: &Catalog, candidates: &mut Candidates) {
    for resource in unknown_resources(cycle, catalog) {
        let (registration, cure) = match SHARED_WHERE_REGISTERED.iter().find(|(name, _)| *name == resource) {
            Some((_, annotation)) => ((*annotation).to_owned(), "Leave those nodes to HAMi's scheduler"),
            None if let Some(word) = resource.strip_prefix("huawei.com/") => {
                (format!("{ASCEND_PREFIX}{word}"), UNKNOWN_CHIP)
            }
            None => continue,
        };
        candidates.reject_if(
            |node| cycle.cluster.node(node).is_some_and(|node| node.annotations.has(&registration)),
            |_| {
                invalid(
                    format!("node(s) shared {resource} through a HAMi plugin that Berth does not serve"),
                    cure,
                )
                .retry_on(ClusterEvents::NODE_ANNOTATIONS)
            },
        );
    }
}
