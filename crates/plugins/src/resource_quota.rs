//! ResourceQuotas, the pods that their scopes cover, and what the API server charges a pod.

use std::collections::BTreeMap;

use berth_model::{
    Amount, CPU, Key, Kind, MEMORY, PODS, Pod, PodAffinityTerm, PodSpec, Quantity, Resources, Text,
    is_extended,
};
use serde::Deserialize;

pub const RESOURCE_QUOTA: Kind = Kind::core("ResourceQuota", "resourcequotas");

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceQuota {
    pub spec: QuotaSpec,
    pub(crate) status: QuotaStatus,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    pub hard: Resources,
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

impl ResourceQuota {
    /// Whether it counts this pod of its namespace.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.spec.covers(&PodScopes::of(&pod.spec))
    }

    pub fn hard(&self, key: &str) -> Amount {
        self.spec.hard.get(key).map_or(0, |quantity| amount_under(key, quantity))
    }

    /// `None` if the quota controller has not counted this key.
    pub fn used(&self, key: &str) -> Option<Amount> {
        self.status.used.get(key).map(|quantity| amount_under(key, quantity))
    }
}

pub(crate) fn amount_under(key: &str, quantity: Quantity) -> Amount {
    if quota_resource(key) == CPU { quantity.millis() } else { quantity.units() }
}

/// The resource that a key of `spec.hard` caps.
pub fn quota_resource(key: &str) -> &str {
    key.strip_prefix("requests.").or(key.strip_prefix("limits.")).unwrap_or(key)
}

/// What the API server charges a pod under one key of `spec.hard`.
pub fn quota_charge(pod: &Pod, key: &str) -> Amount {
    let resource = quota_resource(key);
    let is_compute = [CPU, MEMORY, "ephemeral-storage"].contains(&resource);
    match key {
        "count/pods" => 1,
        _ if pod.is_finished() => 0,
        PODS => 1,
        _ if key.starts_with("limits.") && is_compute => pod.spec.limits.amount(resource),
        _ if key.starts_with("requests.") || (key == resource && !is_extended(key)) => {
            pod.spec.requests.amount(resource)
        }
        _ => 0,
    }
}

impl QuotaSpec {
    pub(crate) fn has_scopes(&self) -> bool {
        !self.scopes.is_empty()
            || self.scope_selector.as_ref().is_some_and(|it| !it.match_expressions.is_empty())
    }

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
pub fn in_namespace<'a, V>(
    map: &'a BTreeMap<Key, V>,
    namespace: &Text,
) -> impl Iterator<Item = (&'a Key, &'a V)> + use<'a, V> {
    let namespace = namespace.clone();
    map.range(Key::new(namespace.clone(), "")..).take_while(move |(key, _)| key.namespace == namespace)
}
