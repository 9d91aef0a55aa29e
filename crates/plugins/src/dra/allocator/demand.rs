//! The unallocated claims of one pod, resolved against their classes. They are solved together.

use std::{collections::BTreeSet, ops::Range, rc::Rc};

use berth_engine::Reason;
use berth_model::Text;

use crate::{
    dra::{
        catalog::Catalog,
        objects::{ClaimSpec, Class, Constraint, ExactRequest},
        selectors::Selector,
    },
    limits,
};

/// The API server's limit on an allocation's results.
pub(super) const MOST_DEVICES_OF_A_CLAIM: usize = 32;
pub(super) const MOST_DEVICES_OF_A_POD: usize = 1024;
const MOST_REQUESTS_OF_A_POD: usize = 256;
const MOST_SELECTORS_OF_A_POD: usize = 64;
const MOST_SELECTOR_BYTES_OF_A_POD: usize = 20 * 1024;

/// A claim's name and spec.
pub(crate) type Unallocated = (Text, Rc<ClaimSpec>);

pub(crate) struct Demand {
    pub(super) specs: Vec<Rc<ClaimSpec>>,
    /// Each request of each claim, as the range of `wants` that could serve it.
    pub(super) requests: Vec<Range<usize>>,
    pub(super) wants: Vec<Want>,
    pub(super) constraints: Vec<Constraint>,
}

/// One way to serve a request.
pub(super) struct Want {
    pub(super) claim: usize,
    pub(super) request: Rc<ExactRequest>,
    pub(super) class: Rc<Class>,
    /// The class's, and then the request's.
    pub(super) selectors: Vec<Rc<Selector>>,
    /// The indexes of those that cover it.
    pub(super) constraints: Vec<usize>,
}

impl Want {
    pub(super) fn class_selectors(&self) -> &[Rc<Selector>] {
        &self.selectors[..self.class.selectors.len()]
    }
}

impl Demand {
    /// Refuses claims that no node could serve, whatever its devices.
    pub(crate) fn check(claims: &[Unallocated], catalog: &Catalog) -> Result<(), Reason> {
        let requests = claims.iter().map(|(_, spec)| spec.exact_requests().count()).sum();
        limits::check("device requests", requests, MOST_REQUESTS_OF_A_POD)?;
        let requests = claims.iter().flat_map(|(_, spec)| spec.exact_requests());
        let selectors: BTreeSet<_> = requests.flat_map(|request| &request.selectors).collect();
        limits::check("device selectors", selectors.len(), MOST_SELECTORS_OF_A_POD)?;
        let bytes = selectors.iter().map(|text| text.len()).sum();
        limits::check("bytes of device selectors", bytes, MOST_SELECTOR_BYTES_OF_A_POD)?;
        let mut devices = 0;
        for (name, spec) in claims {
            if let Some(it) = spec.exact_requests().find(|it| !catalog.classes.contains_key(&it.class)) {
                let known = match catalog.classes.is_empty() {
                    true => "the cluster has no DeviceClass".into(),
                    false => format!("the classes are {}", crate::words::some_of(catalog.classes.keys())),
                };
                return Err(Reason::new(format!("device class {} does not exist", it.class))
                    .detail(format!("Request {} of claim {name} names it; {known}", it.name)));
            }
            let least =
                spec.requests.iter().filter_map(|it| it.0.iter().map(|it| it.count.unwrap_or(1)).min());
            let least = least.fold(0, usize::saturating_add);
            if least > MOST_DEVICES_OF_A_CLAIM {
                return Err(Reason::new(format!("resourceclaim {name:?} asks for too many devices")).detail(
                    format!("It needs {least} devices; one claim can hold {MOST_DEVICES_OF_A_CLAIM}"),
                ));
            }
            devices += least;
        }
        limits::check("devices", devices, MOST_DEVICES_OF_A_POD)
    }

    /// `None` if a class is missing.
    pub(super) fn new(claims: &[Unallocated], catalog: &Catalog) -> Option<Self> {
        let specs = claims.iter().map(|(_, spec)| spec.clone()).collect();
        let mut demand = Self { specs, requests: Vec::new(), wants: Vec::new(), constraints: Vec::new() };
        for (claim, (_, spec)) in claims.iter().enumerate() {
            let first_constraint = demand.constraints.len();
            demand.constraints.extend_from_slice(&spec.constraints);
            for request in &spec.requests {
                demand.requests.push(demand.wants.len()..demand.wants.len() + request.0.len());
                for request in request.0.iter().cloned() {
                    let class = catalog.classes.get(&request.class)?.clone();
                    let texts = class.selectors.iter().chain(&request.selectors);
                    let selectors = texts.map(|text| catalog.selectors.get(text)).collect();
                    let constraints = (first_constraint..demand.constraints.len())
                        .filter(|&at| request.is_among(&demand.constraints[at].requests))
                        .collect();
                    demand.wants.push(Want { claim, request, class, selectors, constraints });
                }
            }
        }
        Some(demand)
    }

    pub(super) fn is_of(&self, claims: &[Unallocated]) -> bool {
        self.specs.iter().eq(claims.iter().map(|(_, spec)| spec))
    }
}
