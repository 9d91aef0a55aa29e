//! The objects that define teams, each reduced to a [`Definition`].

use berth_engine::Team;
use berth_model::{Key, Kind, OtherObject, Resources, Text, tree::Fault};
use serde::Deserialize;

use super::definition::{Definition, State, check_size};

pub(super) const ELASTIC_QUOTA: Kind =
    Kind::grouped("scheduling.x-k8s.io", "ElasticQuota", "elasticquotas").at(&["v1alpha1"]).optional();
pub(super) const QUEUE: Kind =
    Kind::grouped("scheduling.volcano.sh", "Queue", "queues").at(&["v1beta1"]).cluster_wide().optional();

/// The parent of Volcano's top queues. It stands for the cluster, and is no team.
pub(super) const ROOT_QUEUE: &str = "root";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    spec: Spec,
    status: Status,
}

/// The fields of an ElasticQuota and of a Queue. No two have one name.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    min: Resources,
    max: Resources,
    deserved: Resources,
    guarantee: Guarantee,
    capability: Resources,
    weight: i64,
    parent: Text,
    reclaimable: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Guarantee {
    resource: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    state: Text,
}

/// `None` for the mark of a kind that Berth may not list.
pub(super) fn read(object: &OtherObject) -> Option<Definition> {
    let (key, is_queue) = (Some(&object.key).filter(|&key| *key != Key::FORBIDDEN)?, object.kind == QUEUE);
    let source = format!("{} {key}", object.kind.name);
    let decoded = object.decode().and_then(|Object { mut spec, status }| {
        spec.min.raise_to(&spec.deserved);
        spec.min.raise_to(&spec.guarantee.resource);
        spec.max.fill_from(&spec.capability);
        check_size(&spec.min).and(check_size(&spec.max)).map_err(|fault: Fault| fault.under("spec"))?;
        Ok((
            spec,
            if matches!(&*status.state, "Closed" | "Closing") {
                State::Closed(key.name.clone())
            } else {
                State::Open
            },
        ))
    });
    let (spec, state) = decoded
        .unwrap_or_else(|fault| (Spec::default(), State::Unreadable(source.clone(), fault.to_string())));
    let team = Team {
        name: if is_queue { key.name.clone() } else { key.namespace.clone() },
        source,
        parent: None,
        guarantee: spec.min,
        max: spec.max,
        weight: spec.weight.max(1).try_into().unwrap_or(u32::MAX),
        is_reclaimable: spec.reclaimable != Some(false),
    };
    let parent = Some(spec.parent).filter(|parent| !parent.is_empty() && parent != ROOT_QUEUE);
    Some(Definition { team, parent, state })
}

/// The queue that one of Volcano's PodGroups names.
pub(super) fn queue_of_group(group: &OtherObject) -> Option<Text> {
    #[derive(Deserialize)]
    struct Group {
        spec: GroupSpec,
    }
    #[derive(Deserialize)]
    struct GroupSpec {
        queue: Text,
    }
    group.decode().ok().map(|Group { spec }| spec.queue).filter(|queue| !queue.is_empty())
}
