//! A claim's `status.allocation`, in the form that kubelets and drivers read.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value, json};

use super::{
    demand::{Demand, Want},
    offers::{Offer, Source},
    search::Pick,
};
use crate::dra::objects::{ClaimSpec, Reach, show_quantity};

/// `seed` makes the ids of shares differ from those of every other claim.
pub(super) fn allocation(
    demand: &Demand,
    claim: usize,
    picks: &[Pick],
    sources: &[Source],
    node: &str,
    seed: impl Hash,
) -> Value {
    let picks = picks.iter().map(|&(want, offer)| (&demand.wants[want], offer));
    let picks: Vec<_> = picks.filter(|(want, _)| want.claim == claim).collect();
    let results =
        picks.iter().enumerate().map(|(at, (want, offer))| result(want, offer, sources, (&seed, at)));
    let mut allocation = json!({"devices": {"results": results.collect::<Value>()}});

    let mut wants: Vec<_> = picks.iter().map(|&(want, _)| want).collect();
    wants.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let config = config(&demand.specs[claim], &wants);
    if !config.is_empty() {
        allocation["devices"]["config"] = config.into();
    }
    if let Some(term) = node_selector_term(picks.iter().map(|&(_, offer)| offer), node) {
        allocation["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
    }
    allocation
}

fn result(Want { request, .. }: &Want, offer: &Offer, sources: &[Source], seed: impl Hash) -> Value {
    let (name, device) = (&sources[offer.source].pool.name, &offer.member.device);
    let mut result =
        json!({"request": request.name, "driver": name.driver, "pool": name.pool, "device": device.name});
    if request.admin_access {
        result["adminAccess"] = true.into();
    }
    if !request.tolerations.is_empty() {
        result["tolerations"] = json!(request.tolerations);
    }
    for (key, conditions) in [
        ("bindingConditions", &device.binding_conditions),
        ("bindingFailureConditions", &device.binding_failure_conditions),
    ] {
        if !conditions.is_empty() {
            result[key] = json!(conditions);
        }
    }
    if let Some(share) = &offer.share {
        result["shareID"] = uuid(seed).into();
        for ((name, _), &amount) in device.capacity.iter().zip(share) {
            result["consumedCapacity"][name.as_str()] = show_quantity(amount).into();
        }
    }
    result
}

/// The engine has no source of randomness, so this is a hash in the form of a version 4 UUID.
fn uuid(seed: impl Hash) -> String {
    let [high, low] = [0, 1].map(|half| {
        let mut hasher = DefaultHasher::new();
        (half, &seed).hash(&mut hasher);
        hasher.finish()
    });
    let (middle, version, variant) = (high >> 16 & 0xffff, high & 0xfff, low >> 50 | 0x8000);
    format!("{:08x}-{middle:04x}-4{version:03x}-{variant:04x}-{:012x}", high >> 32, low & 0xffff_ffff_ffff)
}

/// Each class's entries once, and then the claim's. A driver lets the last entry win.
fn config(spec: &ClaimSpec, served: &[&Want]) -> Vec<Value> {
    let entry =
        |source, requests: Value, opaque| json!({"source": source, "requests": requests, "opaque": opaque});
    let mut entries = Vec::new();
    for (at, want) in served.iter().enumerate() {
        let is_same = |other: &&&Want| other.request.class == want.request.class;
        if !served[..at].iter().any(|other| is_same(&other)) {
            let names = || served.iter().filter(is_same).map(|it| it.request.name.as_str()).collect();
            entries.extend(want.class.config.iter().map(|opaque| entry("FromClass", names(), opaque)));
        }
    }
    let own = spec.config.iter();
    let own = own
        .filter(|it| it.requests.is_empty() || served.iter().any(|want| want.request.is_among(&it.requests)));
    entries.extend(own.map(|it| entry("FromClaim", json!(it.requests), &it.opaque)));
    entries
}

/// `None` if every node reaches all the devices.
fn node_selector_term<'a>(offers: impl Iterator<Item = &'a Offer<'a>>, node: &str) -> Option<Value> {
    let mut term = Map::new();
    for device in offers.map(|offer| &offer.member.device) {
        match &device.reach {
            Reach::All if !device.binds_to_node => {}
            Reach::Selected(selector) if !device.binds_to_node => {
                for list in ["matchExpressions", "matchFields"] {
                    for requirement in
                        selector.1["nodeSelectorTerms"][0][list].as_array().into_iter().flatten()
                    {
                        let known = term.entry(list).or_insert(json!([])).as_array_mut();
                        if let Some(known) = known.filter(|known| !known.contains(requirement)) {
                            known.push(requirement.clone());
                        }
                    }
                }
            }
            _ => {
                return Some(
                    json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}),
                );
            }
        }
    }
    (!term.is_empty()).then(|| term.into())
}
