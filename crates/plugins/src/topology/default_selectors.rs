//! The selector of a pod's default spread constraints: that of its Services and its controller.

use berth_model::{Key, Kind, LabelSelector, Labels, OtherObject, Pod};
use rustc_hash::FxHashMap;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    query::{Namespaces, PodQuery},
    query_index::QueryIndex,
};

const SERVICE: Kind = Kind::core("Service", "services");
const REPLICATION_CONTROLLER: Kind = Kind::core("ReplicationController", "replicationcontrollers");
pub(super) const KINDS: [Kind; 4] = [SERVICE, REPLICATION_CONTROLLER, Kind::REPLICA_SET, Kind::STATEFUL_SET];

#[derive(Default)]
pub(super) struct DefaultSelectors {
    selectors: FxHashMap<(&'static str, Key), LabelSelector>,
    /// How many Services have each selector.
    services: QueryIndex<u32>,
}

fn selector_of<T: DeserializeOwned + Into<LabelSelector>>(
    object: &OtherObject,
) -> Result<LabelSelector, String> {
    #[derive(Deserialize)]
    struct Manifest<T> {
        spec: Option<Spec<T>>,
    }
    #[derive(Deserialize)]
    struct Spec<T> {
        selector: Option<T>,
    }
    let Manifest::<T> { spec } = object.decode().map_err(|fault| fault.to_string())?;
    Ok(spec.and_then(|spec| spec.selector).map(T::into).unwrap_or_default())
}

impl DefaultSelectors {
    /// Stores or removes the selector of a Service or controller. Returns whether it changed.
    pub(super) fn set(
        &mut self,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<bool, String> {
        let read = if kind.group.is_empty() { selector_of::<Labels> } else { selector_of::<LabelSelector> };
        let new = object.map(read).transpose()?.filter(|selector| !selector.is_empty());
        let old = match new.clone() {
            Some(new) => self.selectors.insert((kind.name, key.clone()), new),
            None => self.selectors.remove(&(kind.name, key.clone())),
        };
        let changed = old != new;
        if changed && kind == SERVICE {
            let [old, new] =
                [old, new].map(|selector| Some(PodQuery::non_terminating(&key.namespace, selector?)));
            if let Some(new) = new {
                *self.services.get_or_insert_with(&new, || 0) += 1;
            }
            if let Some(old) = old {
                match self.services.get_or_insert_with(&old, || 1) {
                    1 => self.services.remove(&old),
                    several => *several -= 1,
                }
            }
        }
        Ok(changed)
    }

    /// The selectors of the pod's controller and Services, combined. Empty if it has neither.
    pub(super) fn for_pod(&self, pod: &Pod) -> LabelSelector {
        let controller = pod.owner.as_ref().and_then(|owner| {
            let kind = KINDS.iter().find(|kind| kind.name == owner.kind && **kind != SERVICE)?;
            self.selectors.get(&(kind.name, Key::new(pod.key.namespace.clone(), owner.name.clone())))
        });
        let unlabelled = Namespaces::default();
        let services = self.services.matching(pod, &unlabelled).flat_map(|(query, _)| query.selectors());
        controller.into_iter().chain(services).fold(LabelSelector::default(), LabelSelector::and)
    }
}
