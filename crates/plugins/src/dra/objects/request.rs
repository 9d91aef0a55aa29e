//! What a claim asks for.

use std::{collections::BTreeMap, rc::Rc};

use berth_model::{Quantity, Text};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::taint::{Taint, Toleration};

/// A claim's `spec.devices`.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimSpec {
    pub(crate) requests: Vec<Request>,
    pub(crate) constraints: Vec<Constraint>,
    pub(crate) config: Vec<Config>,
}

/// The ways to serve a request, the preferred one first.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "WireRequest")]
pub(crate) struct Request(pub(crate) Vec<Rc<ExactRequest>>);

/// A request's `exactly`, or one of its subrequests.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ExactRequest {
    /// As an allocation records it: `<request>` or `<request>/<subrequest>`.
    pub(crate) name: Text,
    pub(crate) class: Text,
    pub(crate) selectors: Vec<Text>,
    /// `None` asks for all the devices that match.
    pub(crate) count: Option<usize>,
    pub(crate) admin_access: bool,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) capacity: BTreeMap<Text, Quantity>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WireConstraint")]
pub(crate) struct Constraint {
    pub(crate) requests: Vec<Text>,
    pub(crate) attribute: Text,
    /// Whether the devices' values must all differ. Otherwise they must be equal.
    pub(crate) is_distinct: bool,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Config {
    pub(crate) requests: Vec<Text>,
    pub(crate) opaque: Value,
}

impl ClaimSpec {
    /// A claim with these requests, each a name, a class and a count.
    pub(crate) fn of(requests: impl Iterator<Item = (Text, Text, usize)>) -> Self {
        let request = |(name, class, count)| {
            Request(vec![ExactRequest { name, class, count: Some(count), ..Default::default() }.into()])
        };
        Self { requests: requests.map(request).collect(), ..Self::default() }
    }

    pub(crate) fn exact_requests(&self) -> impl Iterator<Item = &Rc<ExactRequest>> {
        self.requests.iter().flat_map(|request| &request.0)
    }
}

impl ExactRequest {
    /// Whether a constraint or a configuration with this list of requests applies. An empty list names all.
    pub(crate) fn is_among(&self, names: &[Text]) -> bool {
        let parent = self.name.split('/').next().unwrap_or_default();
        names.is_empty() || names.iter().any(|name| *name == self.name || name == parent)
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

/// In `v1beta1` a request has the fields of `exactly` itself, as a subrequest does in every version.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireRequest {
    name: Text,
    exactly: Option<Box<WireRequest>>,
    first_available: Vec<WireRequest>,
    device_class_name: Text,
    selectors: Vec<Selector>,
    allocation_mode: Text,
    count: usize,
    admin_access: Option<bool>,
    tolerations: Vec<Toleration>,
    capacity: Option<CapacityRequests>,
    derived_attributes: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CapacityRequests {
    requests: BTreeMap<Text, Quantity>,
}

#[derive(Deserialize)]
pub(super) struct Selector {
    cel: Option<Cel>,
}

#[derive(Deserialize)]
struct Cel {
    expression: Text,
}

pub(super) fn expressions(selectors: Vec<Selector>) -> Result<Vec<Text>, &'static str> {
    let expression = |selector: Selector| Some(selector.cel?.expression);
    selectors.into_iter().map(expression).collect::<Option<_>>().ok_or("a selector that is not cel")
}

impl TryFrom<WireRequest> for Request {
    type Error = String;

    fn try_from(mut wire: WireRequest) -> Result<Self, String> {
        let name = wire.name.clone();
        if wire.first_available.is_empty() {
            return Ok(Self(vec![wire.exactly.take().map_or(wire, |exactly| *exactly).named(name)?]));
        }
        let subrequest = |it: WireRequest| {
            let name = format!("{name}/{}", it.name);
            it.named(name.into())
        };
        wire.first_available.into_iter().map(subrequest).collect::<Result<_, _>>().map(Self)
    }
}

impl WireRequest {
    fn named(self, name: Text) -> Result<Rc<ExactRequest>, String> {
        let unknown = |what: &str| format!("request {name} has {what}, which Berth does not support");
        if self.device_class_name.is_empty() {
            return Err(format!("request {name} has neither exactly.deviceClassName nor firstAvailable"));
        }
        if !self.derived_attributes.is_empty() {
            return Err(unknown("derivedAttributes"));
        }
        let count = match self.allocation_mode.as_str() {
            "" | "ExactCount" => Some(self.count.max(1)),
            "All" => None,
            mode => return Err(unknown(&format!("the allocationMode {mode}"))),
        };
        Ok(Rc::new(ExactRequest {
            selectors: expressions(self.selectors).map_err(unknown)?,
            name,
            class: self.device_class_name,
            count,
            admin_access: self.admin_access == Some(true),
            tolerations: self.tolerations,
            capacity: self.capacity.unwrap_or_default().requests,
        }))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireConstraint {
    requests: Vec<Text>,
    match_attribute: Option<Text>,
    distinct_attribute: Option<Text>,
}

impl TryFrom<WireConstraint> for Constraint {
    type Error = &'static str;

    fn try_from(wire: WireConstraint) -> Result<Self, Self::Error> {
        let is_distinct = wire.match_attribute.is_none();
        let attribute = wire.match_attribute.or(wire.distinct_attribute);
        let attribute = attribute.ok_or("a constraint has neither matchAttribute nor distinctAttribute")?;
        Ok(Self { requests: wire.requests, attribute, is_distinct })
    }
}
