//! Lists of named quantities.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Quantity, Text, sorted};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";

/// A quantity as schedulers count it: millicores for CPU, whole units for the rest. Never negative.
pub type Amount = i64;

/// Exact quantities by resource name, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Text, Quantity>")]
pub struct Resources(Vec<(Text, Quantity)>);

impl Resources {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        sorted::get(&self.0, name).copied()
    }

    /// The amount of a resource, or zero if it is not listed.
    pub fn amount(&self, name: &str) -> Amount {
        self.get(name).map_or(0, |quantity| to_amount(name, quantity))
    }

    /// The resources with an amount above zero.
    pub fn amounts(&self) -> impl Iterator<Item = (&Text, Amount)> {
        self.0
            .iter()
            .map(|(name, quantity)| (name, to_amount(name, *quantity)))
            .filter(|&(_, amount)| amount > 0)
    }

    pub fn names(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn from_sorted(quantities: Vec<(Text, Quantity)>) -> Self {
        Self(quantities)
    }

    pub fn quantities(&self) -> impl Iterator<Item = (&Text, Quantity)> {
        self.0.iter().map(|(name, quantity)| (name, *quantity))
    }

    pub(crate) fn set(&mut self, name: &Text, amount: Amount) {
        let amount = amount.unsigned_abs();
        let quantity = if name == CPU { Quantity::from_millis(amount) } else { Quantity::from_units(amount) };
        self.merge(&Self(vec![(name.clone(), quantity)]), |_, new| new);
    }

    pub fn add(&mut self, other: &Resources) {
        self.merge(other, Quantity::plus);
    }

    pub fn raise_to(&mut self, other: &Resources) {
        self.merge(other, Quantity::max);
    }

    pub fn fill_from(&mut self, other: &Resources) {
        self.merge(other, |own, _| own);
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }

    fn merge(&mut self, other: &Resources, combine: impl Fn(Quantity, Quantity) -> Quantity) {
        let own = self.0.len();
        for (name, quantity) in &other.0 {
            match self.0[..own].binary_search_by(|(key, _)| key.cmp(name)) {
                Ok(at) => self.0[at].1 = combine(self.0[at].1, *quantity),
                Err(_) => self.0.push((name.clone(), *quantity)),
            }
        }
        if self.0.len() > own {
            self.0.sort_by(|(a, _), (b, _)| a.cmp(b));
        }
    }
}

impl From<BTreeMap<Text, Quantity>> for Resources {
    fn from(map: BTreeMap<Text, Quantity>) -> Self {
        Self(map.into_iter().collect())
    }
}

fn to_amount(name: &str, quantity: Quantity) -> Amount {
    if name == CPU { quantity.millis() } else { quantity.units() }
}

/// Whether a device plugin or an operator, rather than Kubernetes itself, defines the resource.
pub fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

/// Formats an amount as a manifest would. From 100 MiB, a byte count that no unit divides is rounded down to MiB.
pub fn show_amount(name: &str, amount: Amount) -> String {
    const BYTE_UNITS: [(&str, Amount); 5] =
        [("Ti", 1 << 40), ("Gi", 1 << 30), ("G", 1_000_000_000), ("Mi", 1 << 20), ("M", 1_000_000)];
    let in_bytes = name == MEMORY || name == "ephemeral-storage" || name.starts_with("hugepages-");
    let (suffix, unit) = match name {
        CPU if amount % 1000 == 0 => ("", 1000),
        CPU => ("m", 1),
        _ if !in_bytes || amount == 0 => ("", 1),
        _ => {
            let inexact = if amount >= 100 << 20 { ("Mi", 1 << 20) } else { ("", 1) };
            BYTE_UNITS.into_iter().find(|(_, unit)| amount % unit == 0).unwrap_or(inexact)
        }
    };
    format!("{}{suffix}", amount / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_shown_as_people_write_them() {
        assert_eq!(show_amount(CPU, 2000), "2");
        assert_eq!(show_amount(CPU, 1500), "1500m");
        assert_eq!(show_amount(MEMORY, 0), "0");
        assert_eq!(show_amount(MEMORY, 1536 << 20), "1536Mi");
        assert_eq!(show_amount(MEMORY, 2_000_000_000), "2G");
        assert_eq!(show_amount(MEMORY, 7_901_236 << 10), "7716Mi");
        assert_eq!(show_amount("example.com/widget", 1 << 20), "1048576");
    }
}
