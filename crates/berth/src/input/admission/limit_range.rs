//! A LimitRange's defaults for containers, and its bounds on containers and pods.

use std::slice;

use berth_model::{Quantity, Resources, Text};
use serde::Deserialize;
use serde_json::Value;

use super::requirements::{Requirements, quantity_text, shown};
use crate::json::entry;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct LimitRange {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    limits: Vec<Limit>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Limit {
    r#type: Text,
    min: Resources,
    max: Resources,
    default: Resources,
    default_request: Resources,
    max_limit_request_ratio: Resources,
}

impl LimitRange {
    /// The default requests and limits. As when the server stores a LimitRange, one that is missing is taken from
    /// the nearest figure that is given.
    fn defaults(&self) -> (Resources, Resources) {
        let (mut requests, mut limits) = (Resources::default(), Resources::default());
        for limit in self.spec.limits.iter().filter(|limit| limit.r#type == "Container") {
            [&limit.default, &limit.max].into_iter().for_each(|it| limits.fill_from(it));
            [&limit.default_request, &limits, &limit.min].into_iter().for_each(|it| requests.fill_from(it));
        }
        (requests, limits)
    }

    pub(super) fn default_limit(&self, resource: &str) -> Option<Quantity> {
        self.defaults().1.get(resource)
    }

    /// A resource that has a limit and no request is requested at that limit, and so gets no default request.
    pub(super) fn fill_in(&self, container: &mut Value) {
        let ((requests, limits), resources) = (self.defaults(), entry(container, "resources"));
        for (list, defaults) in [("requests", requests), ("limits", limits)] {
            for (resource, quantity) in defaults.quantities() {
                if [list, "limits"].iter().all(|list| resources[list][resource.as_str()].is_null()) {
                    *entry(entry(resources, list), resource) = quantity_text(quantity);
                }
            }
        }
    }

    pub(super) fn check(
        &self,
        name: &str,
        containers: &[Requirements],
        pod: &Requirements,
    ) -> Result<(), String> {
        for limit in &self.spec.limits {
            let (each, subjects) = match limit.r#type.as_str() {
                "Container" => ("container", containers),
                "Pod" => ("pod", slice::from_ref(pod)),
                _ => continue,
            };
            for subject in subjects {
                limit.check(subject).map_err(|(bound, fault)| {
                    format!("LimitRange {name} allows each {each} {bound}, and {} {fault}", subject.of)
                })?;
            }
        }
        Ok(())
    }
}

impl Limit {
    /// The error is the bound, and how `subject` breaks it.
    fn check(&self, subject: &Requirements) -> Result<(), (String, String)> {
        let Requirements { requests, limits, .. } = subject;
        let requested = |resource: &str| format!("requests {}", shown(requests, resource));
        let limited = |resource: &str| format!("has a limit of {}", shown(limits, resource));
        for (resource, min) in self.min.quantities() {
            let fault = match (requests.get(resource), limits.get(resource)) {
                (None, _) => "requests none".into(),
                (Some(request), _) if request < min => requested(resource),
                (_, Some(limit)) if limit < min => limited(resource),
                _ => continue,
            };
            return Err((format!("at least {} {resource}", shown(&self.min, resource)), fault));
        }
        for (resource, max) in self.max.quantities() {
            let fault = match (requests.get(resource), limits.get(resource)) {
                (_, None) => "has no limit".into(),
                (_, Some(limit)) if limit > max => limited(resource),
                (Some(request), _) if request > max => requested(resource),
                _ => continue,
            };
            return Err((format!("at most {} {resource}", shown(&self.max, resource)), fault));
        }
        for (resource, ratio) in self.max_limit_request_ratio.quantities() {
            let [request, limit] = [requests, limits].map(|it| i128::from(it.amount(resource)));
            let fault = match (request, limit) {
                (0, _) => "requests none".into(),
                (_, 0) => "has no limit".into(),
                _ if limit * 1000 <= request * i128::from(ratio.millis()) => continue,
                _ => format!("{} and {}", requested(resource), limited(resource)),
            };
            let ratio = ratio.millis() as f64 / 1000.0;
            return Err((format!("a {resource} limit of at most {ratio} times its request"), fault));
        }
        Ok(())
    }
}
