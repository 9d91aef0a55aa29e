//! A pod's footprint: what it is expected to use of each resource.

use berth_model::{
    Amount, CPU, Labels, MEMORY, Pod, Quantity, Resources, Text,
    tree::{self, Fault},
};
use serde::Deserialize;

pub(super) const ANNOTATION: &str = "berth.scheduler/footprint";
/// The annotation is parsed whenever its node's levels are computed. All six amounts take about a tenth of this.
const LONGEST_ANNOTATION: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Cpu,
    Memory,
    NetworkIn,
    NetworkOut,
    DiskRead,
    DiskWrite,
}

/// Amounts from a pod's annotation or the configuration. Network and disk are in bytes a second.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Usage {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
    network_in: Option<Quantity>,
    network_out: Option<Quantity>,
    disk_read: Option<Quantity>,
    disk_write: Option<Quantity>,
}

impl Usage {
    /// Reads `cpu=500m,networkIn=2Mi`.
    fn annotated(pod: &Pod) -> Result<Self, Fault> {
        let Some(text) = pod.annotations.get(ANNOTATION) else { return Ok(Self::default()) };
        if text.len() > LONGEST_ANNOTATION {
            return Err(Fault::new(format!(
                "it has {} bytes; the limit is {LONGEST_ANNOTATION}",
                text.len()
            )));
        }
        let entries = text.split(',').filter(|entry| !entry.trim().is_empty()).map(|entry| {
            let (name, amount) =
                entry.split_once('=').ok_or_else(|| Fault::new("expected name=amount,..."))?;
            Ok((name.trim(), amount.trim()))
        });
        tree::read_strictly(&entries.collect::<Result<_, Fault>>()?)
    }

    /// The amounts, in the order of [`Resource`].
    fn amounts(self) -> [Option<Amount>; 6] {
        let [memory, network_in, network_out, disk_read, disk_write] =
            [self.memory, self.network_in, self.network_out, self.disk_read, self.disk_write]
                .map(|quantity| quantity.map(Quantity::units));
        [self.cpu.map(Quantity::millis), memory, network_in, network_out, disk_read, disk_write]
    }
}

/// An entry of the `footprints` argument: the usage of pods that match both its name and its labels.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FootprintRule {
    #[serde(default)]
    name_contains: Text,
    #[serde(default)]
    match_labels: Labels,
    usage: Usage,
}

/// The `footprints` argument. The first rule that matches a pod applies.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Footprints(Vec<FootprintRule>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint([Amount; 6]);

impl Footprint {
    pub(super) fn of(&self, resource: Resource) -> Amount {
        self.0[resource as usize]
    }
}

impl Footprints {
    /// The footprint for estimates. A pod without requests gets the default scoring requests, so that a burst of
    /// such pods still raises a node's level.
    pub(super) fn expected(&self, pod: &Pod) -> Footprint {
        self.or_requests(pod, &pod.spec.scoring_requests)
    }

    /// The footprint for filtering. It has no default requests, since a guess must not reject a pod.
    pub(super) fn stated(&self, pod: &Pod) -> Footprint {
        self.or_requests(pod, &pod.spec.requests)
    }

    /// Takes each resource from the annotation, else from the first matching rule, else from `requests`.
    fn or_requests(&self, pod: &Pod, requests: &Resources) -> Footprint {
        let matches = |it: &&FootprintRule| {
            pod.key.name.contains(&*it.name_contains) && pod.labels.contains_all(&it.match_labels)
        };
        let sources = [
            Usage::annotated(pod).unwrap_or_default(),
            self.0.iter().find(matches).map(|profile| profile.usage).unwrap_or_default(),
            Usage { cpu: requests.get(CPU), memory: requests.get(MEMORY), ..Usage::default() },
        ]
        .map(Usage::amounts);
        Footprint(std::array::from_fn(|at| sources.iter().find_map(|amounts| amounts[at]).unwrap_or(0)))
    }
}

/// A warning if the pod's footprint annotation cannot be read.
pub(super) fn annotation_warning(pod: &Pod) -> Option<String> {
    Usage::annotated(pod).err().map(|fault| format!("The annotation {ANNOTATION} is ignored: {fault}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pod;

    #[test]
    fn each_resource_comes_from_the_annotation_else_the_first_matching_profile_else_the_requests() {
        let footprints: Footprints = tree::read_strictly(&json!([
            {"nameContains": "video", "matchLabels": {"size": "big"}, "usage": {"cpu": 9}},
            {"nameContains": "video", "usage": {"cpu": "2", "diskWrite": "1Ki"}},
        ]))
        .unwrap();
        let of = |pod: crate::testing::Manifest| footprints.stated(&pod.cpu("1").memory("5").to_pod()).0;
        assert_eq!(of(pod("other")), [1000, 5, 0, 0, 0, 0]);
        assert_eq!(of(pod("a-video-1")), [2000, 5, 0, 0, 0, 1024]);
        assert_eq!(of(pod("video").label("size", "big")), [9000, 5, 0, 0, 0, 0]);
        assert_eq!(
            of(pod("video").annotation(ANNOTATION, "cpu=0, networkOut = 3k,")),
            [0, 5, 0, 3000, 0, 1024]
        );
    }

    #[test]
    fn a_garbled_annotation_is_ignored_with_a_warning() {
        let long = "cpu=2,".repeat(200);
        for (text, cause) in [
            (&*long, "1200 bytes; the limit is 1024"),
            ("cpu", "name=amount"),
            ("cpus=1", "did you mean \"cpu\""),
            ("cpu=-1", "cpu: "),
        ] {
            let pod = pod("a").cpu("1").annotation(ANNOTATION, text).to_pod();
            assert_eq!(Footprints::default().stated(&pod).of(Resource::Cpu), 1000);
            assert!(annotation_warning(&pod).unwrap().contains(cause), "{:?}", annotation_warning(&pod));
        }
    }
}
