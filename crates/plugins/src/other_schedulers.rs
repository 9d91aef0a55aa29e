//! The requests that only another scheduler can honour. Bound as a plain pod, such a pod would lack its devices, its
//! gang or its place.
//!
//! Queue labels, preferences and resources that are plain counts are not here. Nor are those that an extender serves.

use berth_engine::CycleContext;

enum Written {
    Resources(&'static [&'static str]),
    /// With any value but an empty one.
    Annotations(&'static [&'static str]),
    /// A key so short that people also use it as a note. It is no request on a pod that asks for cards by resource.
    LoneAnnotation(&'static str),
    /// An annotation that Berth can honour only for the member of a gang.
    OutsideGang(&'static str),
    AnnotationIn(&'static str, &'static [&'static str]),
    Label(&'static str),
    LabelIn(&'static str, &'static [&'static str]),
}

use Written::{AnnotationIn, Annotations, Label, LabelIn, LoneAnnotation, OutsideGang, Resources};

const KAI_SLICE: &str = "a GPU fraction of KAI or Run:ai";

/// What the request is, as words for a message, and how a pod writes it.
const REQUESTS: &[(&str, Written)] = &[
    ("scheduler-plugins' older PodGroup", Label("pod-group.scheduling.sigs.k8s.io")),
    ("a Volcano gang without its PodGroup", OutsideGang("scheduling.volcano.sh/group-min-member")),
    ("a group of Koordinator gangs", Annotations(&["gang.scheduling.koordinator.sh/groups"])),
    (
        "a YuniKorn gang",
        Annotations(&["yunikorn.apache.org/task-group-name", "yunikorn.apache.org/task-groups"]),
    ),
    ("a gang of KAI or Run:ai", Annotations(&["pod-group-name", "kai.scheduler/batch-min-member"])),
    ("a gang of KAI or Run:ai", Label("kai.scheduler/subgroup-name")),
    ("a Godel gang", Annotations(&["godel.bytedance.com/pod-group-name"])),
    (
        "Volcano's GPU sharing",
        Resources(&[
            "volcano.sh/vgpu-number",
            "volcano.sh/vgpu-memory",
            "volcano.sh/vgpu-memory-percentage",
            "volcano.sh/vgpu-cores",
            "volcano.sh/gpu-memory",
            "volcano.sh/gpu-number",
        ]),
    ),
    (
        "Koordinator's device sharing",
        Resources(&[
            "koordinator.sh/gpu",
            "koordinator.sh/gpu.shared",
            "koordinator.sh/gpu-core",
            "koordinator.sh/gpu-memory",
            "koordinator.sh/gpu-memory-ratio",
            "koordinator.sh/rdma",
            "koordinator.sh/fpga",
            "kubernetes.io/gpu",
            "kubernetes.io/gpu-core",
            "kubernetes.io/gpu-memory",
            "kubernetes.io/gpu-memory-ratio",
        ]),
    ),
    (
        "Koordinator's choice of devices",
        Annotations(&[
            "scheduling.koordinator.sh/device-allocate-hint",
            "scheduling.koordinator.sh/device-joint-allocate",
            "scheduling.koordinator.sh/gpu-partition-spec",
        ]),
    ),
    (KAI_SLICE, Annotations(&["gpu-fraction"])),
    (KAI_SLICE, LoneAnnotation("gpu-memory")),
    ("a Koordinator reservation", Annotations(&["scheduling.koordinator.sh/reservation-affinity"])),
    ("Koordinator's NUMA policy", Annotations(&["scheduling.koordinator.sh/numa-topology-spec"])),
    ("Koordinator's exclusive CPUs", LabelIn("koordinator.sh/qosClass", &["LSE", "LSR"])),
    (
        "Volcano's NUMA policy",
        AnnotationIn("volcano.sh/numa-topology-policy", &["restricted", "single-numa-node"]),
    ),
    ("Volcano's network topology", AnnotationIn("volcano.sh/network-topology-mode", &["hard"])),
    ("KAI's required topology without a gang", OutsideGang("kai.scheduler/topology-required-placement")),
    ("KAI's topology of segments", Annotations(&["kai.scheduler/segment-topology-required-placement"])),
];

impl Written {
    /// The key by which the pod makes this request.
    fn key_in(&self, cycle: &CycleContext) -> Option<&'static str> {
        let pod = cycle.pod;
        let is_annotated = |key: &str| pod.annotations.get(key).is_some_and(|value| !value.is_empty());
        let is_among = |value: Option<&str>, values: &[&str]| value.is_some_and(|it| values.contains(&it));
        match *self {
            Resources(names) => names.iter().copied().find(|name| pod.spec.requests.amount(name) > 0),
            Annotations(keys) => keys.iter().copied().find(|key| is_annotated(key)),
            LoneAnnotation(key) => (is_annotated(key) && !cycle.class.picks_devices).then_some(key),
            OutsideGang(key) => {
                (is_annotated(key) && cycle.cluster.gang_of(&pod.key).is_none()).then_some(key)
            }
            AnnotationIn(key, values) => is_among(pod.annotations.get(key), values).then_some(key),
            Label(key) => pod.labels.has(key).then_some(key),
            LabelIn(key, values) => is_among(pod.labels.get(key), values).then_some(key),
        }
    }
}

/// The first such request of the pod, as words with its key.
pub(crate) fn request_in(cycle: &CycleContext) -> Option<String> {
    REQUESTS.iter().find_map(|(what, written)| Some(format!("{what} ({})", written.key_in(cycle)?)))
}

pub(crate) fn reads_annotation(key: &str) -> bool {
    REQUESTS.iter().any(|(_, written)| match *written {
        Annotations(keys) => keys.contains(&key),
        LoneAnnotation(own) | OutsideGang(own) | AnnotationIn(own, _) => own == key,
        Resources(_) | Label(_) | LabelIn(..) => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{World, node, pod};

    #[test]
    fn each_request_is_refused_by_its_key_even_where_a_node_lists_it() {
        for (what, written) in REQUESTS {
            let pods: Vec<_> = match *written {
                Resources(names) => names.iter().map(|&it| (it, pod("a").resource(it, "1"))).collect(),
                Annotations(keys) => keys.iter().map(|&it| (it, pod("a").annotation(it, "1"))).collect(),
                LoneAnnotation(key) | OutsideGang(key) => vec![(key, pod("a").annotation(key, "4096"))],
                AnnotationIn(key, values) => vec![(key, pod("a").annotation(key, values[0]))],
                Label(key) => vec![(key, pod("a").label(key, "job"))],
                LabelIn(key, values) => vec![(key, pod("a").label(key, values[0]))],
            };
            for (key, pod) in pods {
                let message = World::new([node("n1").resource(key, "8")]).refusal(pod);
                assert!(message.contains(&format!("pod uses {what} ({key})")), "{message}");
            }
        }
    }

    #[test]
    fn what_needs_no_other_scheduler_is_placed() {
        let node = node("n1").resource("nvidia.com/gpu", "1").resource("kubernetes.io/batch-cpu", "1000");
        let mut world = World::new([node]);
        for pod in [
            pod("a")
                .label("kai.scheduler/queue", "team")
                .annotation("yunikorn.apache.org/queue", "root.team"),
            pod("a").label("koordinator.sh/qosClass", "BE").resource("kubernetes.io/batch-cpu", "500"),
            pod("a").annotation("volcano.sh/network-topology-mode", "soft"),
            pod("a").annotation("gpu-fraction", "").resource("volcano.sh/vgpu-number", "0"),
            pod("a").annotation("gpu-memory", "16GB").resource("nvidia.com/gpu", "1"),
        ] {
            assert!(world.fits(pod.clone()), "{pod:?}");
        }
    }
}
