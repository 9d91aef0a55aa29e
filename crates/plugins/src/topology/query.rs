//! The pods that an affinity term or a spread constraint selects: by labels and by namespace.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use berth_model::{LabelSelector, Labels, Pod, PodAffinityTerm, Text};
use rustc_hash::{FxHashMap, FxHasher};

/// The labels of each namespace.
#[derive(Default)]
pub(super) struct Namespaces(FxHashMap<Text, Labels>);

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
#[derive(Clone, PartialEq)]
pub(super) struct PodQuery {
    clauses: Vec<Clause>,
    with_terminating: bool,
    pub(super) keys: QueryKeys,
    /// The hash of the values that the query requires for `keys`. Every matching pod has the same hash.
    pub(super) value_hash: u64,
}

#[derive(Clone, PartialEq)]
struct Clause {
    selector: LabelSelector,
    namespaces: Vec<Text>,
    namespace_selector: Option<LabelSelector>,
}

/// The label keys for which a query requires one exact value, and whether it requires one namespace. Many queries
/// share the same keys, so indexes group by them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct QueryKeys {
    namespace: bool,
    labels: Vec<Text>,
}

impl QueryKeys {
    /// Hashes the pod's values for these keys. `None` if it lacks a label, and so matches no query with these keys.
    pub(super) fn value_hash(&self, pod: &Pod) -> Option<u64> {
        self.hash_of(&pod.key.namespace, |key| pod.labels.get(key))
    }

    fn hash_of<'a>(&self, namespace: &str, value: impl Fn(&str) -> Option<&'a str>) -> Option<u64> {
        let mut hasher = FxHasher::default();
        for key in &self.labels {
            value(key)?.hash(&mut hasher);
        }
        self.namespace.then_some(namespace).hash(&mut hasher);
        Some(hasher.finish())
    }
}

impl PodQuery {
    /// The pods of one namespace that are not terminating.
    pub(super) fn non_terminating(namespace: &Text, selector: LabelSelector) -> Self {
        let clause = Clause { selector, namespaces: vec![namespace.clone()], namespace_selector: None };
        Self::new(vec![clause], false)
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
            Some(Clause { selector, namespaces, namespace_selector: term.namespace_selector.clone() })
        };
        Some(Self::new(terms.iter().map(clause).collect::<Option<_>>()?, true))
    }

    fn new(clauses: Vec<Clause>, with_terminating: bool) -> Self {
        let namespace =
            clauses.iter().find_map(|clause| match (&*clause.namespaces, &clause.namespace_selector) {
                ([only], None) => Some(only.as_str()),
                _ => None,
            });
        let choices = clauses.iter().flat_map(|clause| clause.selector.choices());
        let fixed: Vec<_> = choices.filter(|(_, values)| values.len() == 1).collect();
        let mut labels: Vec<_> = fixed.iter().map(|&(key, _)| key.clone()).collect();
        labels.sort_unstable();
        labels.dedup();
        let keys = QueryKeys { namespace: namespace.is_some(), labels };
        let value = |key: &str| Some(fixed.iter().find(|(other, _)| *other == key)?.1.first()?.as_str());
        let value_hash = keys.hash_of(namespace.unwrap_or_default(), value).unwrap_or_default();
        Self { clauses, with_terminating, keys, value_hash }
    }

    pub(super) fn matches(&self, pod: &Pod, namespaces: &Namespaces) -> bool {
        let namespace = &pod.key.namespace;
        let selects =
            |selector: &LabelSelector| selector.is_empty() || selector.matches(&namespaces.labels(namespace));
        (self.with_terminating || pod.deletion.is_none())
            && self.clauses.iter().all(|clause| {
                clause.selector.matches(&pod.labels)
                    && (clause.namespaces.contains(namespace)
                        || clause.namespace_selector.as_ref().is_some_and(selects))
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
        if selector.is_empty() { f.write_str("all pods") } else { write!(f, "pods with {selector}") }
    }
}
