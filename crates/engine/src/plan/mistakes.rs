//! Values in a pod that nothing in the cluster has, and the nearest ones that exist.

use std::{collections::BTreeSet, fmt};

use berth_model::{Node, Text, is_extended, some_of};

use crate::{cluster::Cluster, cycle::Cycle, framework::Vocabulary, state::State};

const MOST_MISTAKES: usize = 3;
/// How many of a pod's label requirements are checked, and the most values that one may have.
const MOST_CHECKED: usize = 16;
/// More values than this are identifiers, such as host names, among which the nearest is no likelier than another.
const MOST_VALUES: usize = 64;
/// Label keys and resource names are much the same on all nodes, so they are collected from about this many.
const SAMPLED_NODES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Resource,
    LabelKey,
    /// With the label's key.
    LabelValue(Text),
    Annotation,
}

#[derive(Clone, Debug)]
pub(crate) struct Mistake {
    pub(crate) place: Place,
    pub(crate) written: Text,
    pub(crate) meant: Option<Text>,
    known: BTreeSet<Text>,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, written, meant, known } = self;
        match (meant, place) {
            (Some(meant), _) => write!(f, "the nearest to {written:?} that exists is {meant:?}"),
            (None, Place::LabelKey) => write!(f, "no node has the label {written}"),
            (None, _) => {
                let known = some_of(known.iter().map(|value| format!("{value:?}")), 4);
                write!(f, "no node has {written:?}, only {known}")
            }
        }
    }
}

pub(crate) fn vocabulary(cycle: &Cycle, state: &State) -> Vocabulary {
    let mut vocabulary = Vocabulary::default();
    for (_, plugin) in cycle.enabled(state, |it| it.describe) {
        plugin.vocabulary(&cycle.context(state), &mut vocabulary);
    }
    vocabulary
}

pub(crate) fn mistakes(cycle: &Cycle, state: &State) -> Vec<Mistake> {
    let (cluster, spec) = (&state.cluster, &cycle.pod.spec);
    let Vocabulary { resources, unmatched, .. } = vocabulary(cycle, state);

    let terms: Vec<_> = spec.affinity.node.required.iter().flat_map(|it| it.label_terms()).collect();
    let exact = spec.node_selector.0.iter().map(|(key, value)| (key, std::slice::from_ref(value)));
    let choices = exact.chain(terms.iter().flat_map(|term| term.choices())).take(MOST_CHECKED);
    let labels = choices.filter_map(|(key, values)| in_label(cluster, key, values));

    let is_unknown = |name: &&Text| {
        is_extended(name)
            && !resources.contains(name)
            && !cycle.class.ignored_resources.contains(name)
            && nodes(cluster).all(|node| node.allocatable.get(name).is_none())
    };
    let unknown = spec.requests.amounts().map(|(name, _)| name).filter(is_unknown).take(MOST_MISTAKES);
    let resources = unknown.filter_map(|name| {
        let listed = sample(cluster).flat_map(|node| node.allocatable.names());
        let known = listed.chain(&resources).filter(|it| is_extended(it) && spec.requests.get(it).is_none());
        Some(Mistake::new(Place::Resource, name, known.cloned().collect())).filter(|it| it.meant.is_some())
    });

    let annotations = (unmatched.into_iter())
        .filter(|(_, known)| (1..=MOST_VALUES).contains(&known.len()))
        .map(|(written, known)| Mistake::new(Place::Annotation, &written, known));
    labels.chain(resources).chain(annotations).take(MOST_MISTAKES).collect()
}

fn nodes(cluster: &Cluster) -> impl Iterator<Item = &Node> {
    cluster.nodes().iter().filter_map(|node| cluster.node(node))
}

fn sample(cluster: &Cluster) -> impl Iterator<Item = &Node> {
    nodes(cluster).step_by(cluster.nodes().len() / SAMPLED_NODES + 1)
}

/// The mistake in a requirement that a label have one of `values`, if no node meets it.
fn in_label(cluster: &Cluster, key: &Text, values: &[Text]) -> Option<Mistake> {
    let mut known = BTreeSet::new();
    for value in nodes(cluster).filter_map(|node| node.labels.get(key)) {
        let is_new = known.insert(value);
        if is_new && (known.len() > MOST_VALUES || values.iter().any(|wanted| wanted == value)) {
            return None;
        }
    }
    if known.is_empty() {
        let keys = sample(cluster).flat_map(|node| node.labels.0.iter().map(|(key, _)| key));
        return Some(Mistake::new(Place::LabelKey, key, keys.cloned().collect()));
    }
    let known: BTreeSet<_> = known.into_iter().map(Text::from).collect();
    let each = values.iter().take(MOST_CHECKED);
    let each = each.map(|value| Mistake::new(Place::LabelValue(key.clone()), value, known.clone()));
    each.min_by_key(|mistake| mistake.meant.is_none())
}

impl Mistake {
    fn new(place: Place, written: &Text, known: BTreeSet<Text>) -> Self {
        let is_value = matches!(place, Place::LabelValue(_) | Place::Annotation);
        let meant = nearest(written, &known, is_value).cloned();
        Self { place, written: written.clone(), meant, known }
    }
}

/// The known name that differs only in case and punctuation, or else by a slip, or else by some added letters. A value
/// such as a model may also be written as one word of its full name.
fn nearest<'a>(written: &str, known: &'a BTreeSet<Text>, is_value: bool) -> Option<&'a Text> {
    let plain = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let (wanted, names): (_, Vec<_>) =
        (plain(written), known.iter().map(|name| (plain(name), name)).collect());
    let overlapping = |most_added: usize| {
        let added = |long: &str, short: &str| {
            (short.len() > 1 && long.contains(short)).then(|| long.len() - short.len())
        };
        let gaps = names
            .iter()
            .filter_map(|(name, full)| Some((added(name, &wanted).or(added(&wanted, name))?, *full)));
        gaps.filter(|&(gap, _)| gap <= most_added).min().map(|(_, name)| name)
    };
    let by_slip = || {
        let found = berth_model::nearest(&wanted, names.iter().map(|(name, _)| name.as_str()))?;
        names.iter().find(|(name, _)| name == found).map(|(_, full)| *full)
    };
    let by_word = || {
        let has_word = |name: &&Text| berth_model::nearest(written, name.split([' ', '-', '_'])).is_some();
        known.iter().filter(|_| is_value).find(has_word)
    };
    let most_added = if is_value { usize::MAX } else { 4 };
    overlapping(0).or_else(by_slip).or_else(|| overlapping(most_added)).or_else(by_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_value_forgives_case_punctuation_slips_and_parts() {
        let known = ["NVIDIA-Tesla T4", "NVIDIA A100-SXM4-40GB", "a10", "highmem"].map(Text::from).into();
        for (written, meant) in [
            ("Tesla-T4", Some("NVIDIA-Tesla T4")),
            ("A10", Some("a10")),
            ("high_mem", Some("highmem")),
            ("hihgmem", Some("highmem")),
            ("Telsa", Some("NVIDIA-Tesla T4")),
            ("L40S", None),
            ("", None),
        ] {
            assert_eq!(nearest(written, &known, true).map(Text::as_str), meant, "{written}");
        }
    }
}
