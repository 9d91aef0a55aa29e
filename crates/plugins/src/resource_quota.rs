//! ResourceQuotas, and the pods that their scopes cover.

use std::collections::BTreeMap;

use berth_model::{Key, Kind, PodAffinityTerm, PodSpec, Resources, Text};
use serde::Deserialize;

pub(crate) const RESOURCE_QUOTA: Kind = Kind::core("ResourceQuota", "resourcequotas");

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ResourceQuota {
    pub(crate) spec: QuotaSpec,
    pub(crate) status: QuotaStatus,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QuotaSpec {
    pub(crate) hard: Resources,
    scopes: Vec<Text>,
    scope_selector: Option<ScopeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct QuotaStatus {
    /// Empty until the quota controller has counted, and in a manifest.
    pub(crate) used: Resources,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeRequirement>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeRequirement {
    scope_name: Text,
    operator: Operator,
    #[serde(default)]
    values: Vec<Text>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl QuotaSpec {
    /// Whether the quota counts such a pod: every scope and every expression must match.
    pub(crate) fn covers(&self, pod: &PodScopes) -> bool {
        let mut expressions = self.scope_selector.iter().flat_map(|it| &it.match_expressions);
        self.scopes.iter().all(|scope| pod.matches(scope, Operator::Exists, &[]))
            && expressions.all(|it| pod.matches(&it.scope_name, it.operator, &it.values))
    }
}

/// All that decides which quotas of its namespace count a pod.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodScopes {
    priority_class: Text,
    has_deadline: bool,
    is_best_effort: bool,
    has_cross_namespace_affinity: bool,
}

impl PodScopes {
    pub(crate) fn of(spec: &PodSpec) -> Self {
        let mut terms = [&spec.affinity.near, &spec.affinity.apart]
            .into_iter()
            .flat_map(|rules| rules.required.iter().chain(rules.preferred.iter().map(|it| &it.term)));
        let crosses = |it: &PodAffinityTerm| !it.namespaces.is_empty() || it.namespace_selector.is_some();
        Self {
            priority_class: spec.priority_class.clone(),
            has_deadline: spec.has_deadline,
            is_best_effort: spec.is_best_effort,
            has_cross_namespace_affinity: terms.any(crosses),
        }
    }

    /// As in the API server, only `PriorityClass` reads the operator, and a scope of another kind matches no pod.
    fn matches(&self, scope: &str, operator: Operator, values: &[Text]) -> bool {
        let has_class = !self.priority_class.is_empty();
        let is_listed = || has_class && values.contains(&self.priority_class);
        match (scope, operator) {
            ("Terminating", _) => self.has_deadline,
            ("NotTerminating", _) => !self.has_deadline,
            ("BestEffort", _) => self.is_best_effort,
            ("NotBestEffort", _) => !self.is_best_effort,
            ("CrossNamespacePodAffinity", _) => self.has_cross_namespace_affinity,
            ("PriorityClass", Operator::In) => is_listed(),
            ("PriorityClass", Operator::NotIn) => !is_listed(),
            ("PriorityClass", Operator::Exists) => has_class,
            ("PriorityClass", Operator::DoesNotExist) => !has_class,
            _ => false,
        }
    }
}

/// The entries of one namespace.
pub(crate) fn in_namespace<'a, V>(
    map: &'a BTreeMap<Key, V>,
    namespace: &'a Text,
) -> impl Iterator<Item = (&'a Key, &'a V)> {
    map.range(Key::new(namespace.clone(), "")..).take_while(move |(key, _)| key.namespace == *namespace)
}
