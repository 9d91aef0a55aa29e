//! The requests and limits of a container or a pod.

use berth_model::{
    Pod, Quantity, Resources, Text, is_extended, show_amount,
    tree::{self, Fault},
};
use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    /// `the pod`, or `container "name"`.
    #[serde(skip)]
    pub(super) of: String,
    pub(super) requests: Resources,
    pub(super) limits: Resources,
}

impl Requirements {
    /// Reads the `resources` of a container or of a pod's spec.
    pub(super) fn of(part: &Value, of: String) -> Result<Self, Fault> {
        let Self { mut requests, limits, .. } =
            tree::read::<Option<Self>>(&part["resources"])?.unwrap_or_default();
        requests.fill_from(&limits);
        Ok(Self { of, requests, limits })
    }

    /// What a LimitRange takes as the pod's total. Unlike the scheduler and the quotas, it leaves out the overhead.
    pub(super) fn total(pod: &Pod, containers: &[Self], own: &Self) -> Self {
        let peak = |list: fn(&Self) -> &Resources| {
            berth_model::peak(
                pod.spec.containers.iter().zip(containers).map(|(it, stated)| (it.role, list(stated))),
            )
        };
        let (mut requests, mut limits) = (own.requests.clone(), own.limits.clone());
        requests.fill_from(&peak(|it| &it.requests));
        limits.fill_from(&peak(|it| &it.limits));
        Self { of: own.of.clone(), requests, limits }
    }

    /// The server's validation of a container. `default_of` names the LimitRange that a limit may have come from.
    pub(super) fn check<'a>(&self, default_of: impl Fn(&str) -> Option<&'a Text>) -> Result<(), String> {
        for (resource, request) in self.requests.quantities() {
            let Some(limit) = self.limits.get(resource) else { continue };
            if request > limit || (request != limit && cannot_overcommit(resource)) {
                let [request, limit] = [&self.requests, &self.limits].map(|it| shown(it, resource));
                let origin = default_of(resource).map(|name| format!(", the default of LimitRange {name}"));
                return Err(format!(
                    "{} requests {request} {resource}, and its limit is {limit}{}. Set its limit to {request}",
                    self.of,
                    origin.unwrap_or_default()
                ));
            }
        }
        Ok(())
    }

    pub(super) fn missing_limit(&self) -> Option<String> {
        let resource =
            self.requests.names().find(|it| cannot_overcommit(it) && self.limits.get(it).is_none())?;
        Some(format!("the API server would reject it until {} has {resource} under limits too", self.of))
    }
}

fn cannot_overcommit(resource: &str) -> bool {
    is_extended(resource) || resource.starts_with("hugepages-")
}

pub(super) fn shown(resources: &Resources, resource: &str) -> String {
    show_amount(resource, resources.amount(resource))
}

/// The server keeps the quantities of a pod to a thousandth.
pub(super) fn quantity_text(quantity: Quantity) -> Value {
    if quantity.is_whole() { quantity.units().to_string() } else { format!("{}m", quantity.millis()) }.into()
}
