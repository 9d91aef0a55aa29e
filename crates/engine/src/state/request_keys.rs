//! Finds the labels and annotations that were meant as requests, and that no plugin reads: those that are mistyped,
//! of the wrong sort, or on a workload instead of its pod template.

use berth_model::{Key, Kind, Labels, Metadata, OtherObject, Pod, Text};
use rustc_hash::FxHashMap;

use crate::framework::{NamedPlugin, Place, RequestKey};

/// An object with more labels, or more annotations, is not checked.
const MOST_KEYS: usize = 200;
/// A shorter name, such as `name`, is too common to say what was meant by itself.
const SHORTEST_DISTINCT_NAME: usize = 7;

#[derive(Default)]
pub(crate) struct RequestKeys {
    /// By the part before the slash, each with the part after it. All parts are [`normalized`].
    by_prefix: FxHashMap<Text, Vec<(Text, RequestKey)>>,
    /// The keys with a distinct name, by that name, each with its prefix.
    by_name: FxHashMap<Text, Vec<(Text, RequestKey)>>,
}

/// A key as it was written, and the key that it stands for.
pub(crate) type Written = (RequestKey, RequestKey);

/// Lower-case letters and digits only, so that `use-gpu-type` equals `use_GPUtype`.
fn normalized(part: &str) -> Text {
    part.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn prefix_and_name(key: &str) -> (Text, Text) {
    let (prefix, name) = key.split_once('/').unwrap_or(("", key));
    (normalized(prefix), normalized(name))
}

/// The entry whose text is nearest to `part`.
fn nearest<'a>(part: &str, entries: &'a [(Text, RequestKey)]) -> Option<&'a RequestKey> {
    let nearest = berth_model::nearest(part, entries.iter().map(|(text, _)| text.as_str()))?;
    entries.iter().find(|(text, _)| text == nearest).map(|(_, key)| key)
}

impl RequestKeys {
    pub(crate) fn of(plugins: &[NamedPlugin]) -> Self {
        let mut index = Self::default();
        for key in plugins.iter().flat_map(|named| named.plugin.request_keys()) {
            let (prefix, name) = prefix_and_name(&key.key);
            if name.len() >= SHORTEST_DISTINCT_NAME && key.place != Place::Resource {
                index.by_name.entry(name.clone()).or_default().push((prefix.clone(), key.clone()));
            }
            index.by_prefix.entry(prefix).or_default().push((name, key));
        }
        index
    }

    /// The request key that `key` is, or most likely stands for. Its prefix or its name must be right.
    pub(crate) fn meant_by(&self, key: &str) -> Option<&RequestKey> {
        let (prefix, name) = prefix_and_name(key);
        let siblings = self.by_prefix.get(&prefix).map_or(&[][..], Vec::as_slice);
        let exact = || siblings.iter().find(|(_, known)| known.key == key).map(|(_, known)| known);
        let namesake = || {
            let namesakes = self.by_name.get(&name)?;
            let own = namesakes.iter().find(|(known, _)| *known == prefix).map(|(_, known)| known);
            own.or_else(|| nearest(&prefix, namesakes)).or(namesakes.first().map(|(_, known)| known))
        };
        let longer = || {
            let ends_with_name = siblings.iter().filter(|(known, _)| known.ends_with(name.as_str()));
            let shortest = ends_with_name.min_by_key(|(known, _)| known.len());
            shortest.filter(|_| name.len() >= SHORTEST_DISTINCT_NAME).map(|(_, known)| known)
        };
        exact().or_else(|| nearest(&name, siblings)).or_else(namesake).or_else(longer)
    }

    pub(crate) fn checks(keys: &Labels) -> bool {
        keys.0.len() <= MOST_KEYS
    }

    /// The labels and annotations that are request keys, or resemble one.
    pub(crate) fn written_in(&self, labels: &Labels, annotations: &Labels) -> Vec<Written> {
        let lists = [(Place::Annotation, annotations), (Place::Label, labels)];
        let keys = (lists.into_iter().filter(|(_, keys)| Self::checks(keys)))
            .flat_map(|(place, keys)| keys.iter().map(move |(key, _)| (place, key)));
        keys.filter_map(|(place, key)| self.meant_by(key).map(|meant| (place.key(key), meant.clone())))
            .collect()
    }
}

fn has(pod: &Pod, RequestKey { place, key }: &RequestKey) -> bool {
    match place {
        Place::Annotation => pod.annotations.has(key),
        Place::Label => pod.labels.has(key),
        Place::Resource => pod.spec.requests.get(key).is_some(),
    }
}

/// A warning for each of the pod's own keys that stands for a request which the pod does not make.
pub(crate) fn mistyped(written: &[Written], pod: &Pod) -> impl Iterator<Item = String> {
    (written.iter().filter(|(_, meant)| !has(pod, meant)))
        .map(|(written, meant)| format!("The {written} has no effect; did you mean the {meant}?"))
}

/// A warning for each of a workload's own keys that its pod lacks.
pub(crate) fn misplaced(workload: &str, written: &[Written], pod: &Pod) -> impl Iterator<Item = String> {
    written.iter().filter(|(_, meant)| !has(pod, meant)).map(move |(written, meant)| {
        let spelling = if written == meant { String::new() } else { format!(", as the {meant}") };
        format!(
            "The {written} has no effect on the metadata of {workload}; move it to the pod template{spelling}."
        )
    })
}

/// The request keys on the workloads that are watched. A Deployment copies its annotations to its ReplicaSets.
#[derive(Default)]
pub(crate) struct WorkloadKeys(FxHashMap<(Kind, Key), Vec<Written>>);

impl WorkloadKeys {
    const KINDS: [Kind; 2] = [Kind::REPLICA_SET, Kind::STATEFUL_SET];

    pub(crate) fn set(&mut self, kind: Kind, key: &Key, object: Option<&OtherObject>, known: &RequestKeys) {
        if !Self::KINDS.contains(&kind) {
            return;
        }
        let written = match object.and_then(OtherObject::metadata) {
            // A Deployment's ReplicaSet has the labels of its pods.
            Some(it) if it.controller().is_some() => known.written_in(&Labels::default(), &it.annotations),
            Some(Metadata { labels, annotations, .. }) => known.written_in(&labels, &annotations),
            None => Vec::new(),
        };
        if written.is_empty() {
            self.0.remove(&(kind, key.clone()));
        } else {
            self.0.insert((kind, key.clone()), written);
        }
    }

    pub(crate) fn warnings(&self, pod: &Pod) -> Option<Vec<String>> {
        let owner = pod.owner.as_ref().filter(|_| !self.0.is_empty())?;
        let kind = Self::KINDS.into_iter().find(|kind| kind.name == owner.kind)?;
        let written = self.0.get(&(kind, Key::new(pod.key.namespace.clone(), owner.name.clone())))?;
        let (kind, name) = pod.rollout().map_or((kind.name, &*owner.name), |(name, _)| ("Deployment", name));
        Some(misplaced(&format!("{kind} {name}"), written, pod).collect())
    }
}
