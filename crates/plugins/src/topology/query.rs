//! The pods that an affinity term or a spread constraint selects: by labels and by namespace.

use std::fmt;

use berth_model::{LabelSelector, Labels, Pod, PodAffinityTerm, Text};
use rustc_hash::FxHashMap;

use super::anchor::{Anchor, Parts};
use crate::words::abridged;

/// An anchor pairs each value with each namespace only if one of the two lists is this short, so that its size
/// stays in step with the query's.
const LONGEST_PAIRED: usize = 8;
/// How many of a query's labels are considered as its anchor. Each may repeat the list of namespaces.
const MOST_ANCHORS: usize = 8;

/// The labels of each namespace.
#[derive(Default)]
pub(crate) struct Namespaces(FxHashMap<Text, Labels>);

impl Namespaces {
    /// Stores or removes a namespace's labels. Returns whether they changed.
    pub(super) fn set(&mut self, name: &Text, labels: Option<Labels>) -> bool {
        let before = self.labels(name);
        match labels {
            Some(labels) => self.0.insert(name.clone(), Self::implied(name).merged(&labels)),
            None => self.0.remove(name),
        };
        before != self.labels(name)
    }

    fn labels(&self, name: &Text) -> Labels {
        self.0.get(name).cloned().unwrap_or_else(|| Self::implied(name))
    }

    /// The label that the API server adds to every namespace, and that a manifest may leave out.
    fn implied(name: &str) -> Labels {
        [("kubernetes.io/metadata.name", name)].into_iter().collect()
    }
}

/// The pods that match every clause.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodQuery {
    clauses: Vec<Clause>,
    with_terminating: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Clause {
    selector: LabelSelector,
    /// Sorted.
    namespaces: Vec<Text>,
    namespace_selector: Option<LabelSelector>,
}

impl PodQuery {
    pub(crate) fn in_namespace(namespace: &Text, selector: LabelSelector) -> Self {
        let clause = Clause { selector, namespaces: vec![namespace.clone()], namespace_selector: None };
        Self { clauses: vec![clause], with_terminating: true }
    }

    /// The pods of one namespace that are not terminating.
    pub(super) fn non_terminating(namespace: &Text, selector: LabelSelector) -> Self {
        Self { with_terminating: false, ..Self::in_namespace(namespace, selector) }
    }

    /// The pods that match all these terms of `owner`. `None` if a term matches no pod.
    pub(super) fn of_terms(owner: &Pod, terms: &[PodAffinityTerm]) -> Option<Self> {
        let clause = |term: &PodAffinityTerm| {
            let mut selector = term.label_selector.clone()?;
            // Merges `matchLabelKeys` into the selector for a pod from a file. For a stored pod, which has a UID,
            // the API server did so at creation.
            if owner.uid.is_empty() {
                selector =
                    selector.relative_to(&owner.labels, &term.match_label_keys, &term.mismatch_label_keys);
            }
            let mut namespaces = term.namespaces.clone();
            if namespaces.is_empty() && term.namespace_selector.is_none() {
                namespaces.push(owner.key.namespace.clone());
            }
            namespaces.sort_unstable();
            Some(Clause { selector, namespaces, namespace_selector: term.namespace_selector.clone() })
        };
        Some(Self { clauses: terms.iter().map(clause).collect::<Option<_>>()?, with_terminating: true })
    }

    /// An anchor for each label whose values the query lists. Failing that, one for each label that must exist.
    pub(super) fn label_anchors(&self) -> Vec<Anchor> {
        let choices = self.selectors().flat_map(LabelSelector::choices);
        let mut anchors: Vec<_> =
            choices.take(MOST_ANCHORS).map(|(key, values)| self.anchor(key, Some(values))).collect();
        if anchors.is_empty() {
            anchors.extend(
                self.selectors()
                    .flat_map(LabelSelector::existing_keys)
                    .take(MOST_ANCHORS)
                    .map(|key| self.anchor(key, None)),
            );
        }
        anchors
    }

    /// The label anchor of the lowest `cost`, or else the anchor of all pods in the query's namespaces.
    pub(super) fn best_anchor(&self, cost: impl Fn(&Anchor) -> usize) -> Anchor {
        self.label_anchors()
            .into_iter()
            .min_by_key(cost)
            .unwrap_or_else(|| self.anchor(&Text::default(), None))
    }

    fn anchor(&self, key: &Text, values: Option<&[Text]>) -> Anchor {
        let any = [Text::default()];
        let lists =
            self.clauses.iter().filter(|it| it.namespace_selector.is_none()).map(|it| &*it.namespaces);
        let is_short =
            |namespaces: &&[Text]| namespaces.len().min(values.map_or(1, <[_]>::len)) <= LONGEST_PAIRED;
        let namespaces = lists.min_by_key(|namespaces| namespaces.len()).filter(is_short);
        let parts = Parts { namespace: namespaces.is_some(), value: values.is_some() };
        let mut hashes = Vec::new();
        for namespace in namespaces.unwrap_or(&any) {
            hashes.extend(values.unwrap_or(&any).iter().map(|value| parts.hash_of(namespace, value)));
        }
        Anchor { key: key.clone(), parts, hashes }
    }

    pub(super) fn matches(&self, pod: &Pod, namespaces: &Namespaces) -> bool {
        let namespace = &pod.key.namespace;
        let selects =
            |selector: &LabelSelector| selector.is_empty() || selector.matches(&namespaces.labels(namespace));
        (self.with_terminating || pod.deletion.is_none())
            && self.clauses.iter().all(|clause| {
                (clause.namespaces.binary_search(namespace).is_ok()
                    || clause.namespace_selector.as_ref().is_some_and(selects))
                    && clause.selector.matches(&pod.labels)
            })
    }

    pub(super) fn reads_namespace_labels(&self) -> bool {
        self.clauses.iter().flat_map(|clause| &clause.namespace_selector).any(|selector| !selector.is_empty())
    }

    pub(super) fn selectors(&self) -> impl Iterator<Item = &LabelSelector> {
        self.clauses.iter().map(|clause| &clause.selector)
    }
}

/// Such as "pods with app=web".
impl fmt::Display for PodQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let selector = self.selectors().fold(LabelSelector::default(), LabelSelector::and);
        if selector.is_empty() {
            f.write_str("all pods")
        } else {
            write!(f, "pods with {}", abridged(selector))
        }
    }
}
