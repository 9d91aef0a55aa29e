//! A device as a selector sees it.

use std::collections::{BTreeMap, HashMap};

use berth_model::{Quantity, Text};
use cel::{
    ExecutionError,
    common::{
        traits::{Container, Indexer, Iterable, Sizer},
        types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type},
        value::{CowVal, Val},
    },
};
use serde::Deserialize;

use super::{quantity, version::Version};

pub(super) const VARIABLE: &str = "device";

/// The keys of `attributes` and `capacity` are `<domain>/<name>`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Device {
    pub driver: Text,
    pub attributes: BTreeMap<Text, Attribute>,
    pub capacity: BTreeMap<Text, Quantity>,
    pub allow_multiple_allocations: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "WireAttribute")]
pub(crate) enum Attribute {
    Int(i64),
    Bool(bool),
    String(Text),
    Version(Text),
    /// Of a newer type, such as a list. The device's other attributes can still be read.
    Unsupported,
}

#[derive(Deserialize)]
struct WireAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Text>,
    version: Option<Text>,
}

impl From<WireAttribute> for Attribute {
    fn from(wire: WireAttribute) -> Self {
        let known = wire.int.map(Self::Int).or(wire.bool.map(Self::Bool));
        known
            .or(wire.string.map(Self::String))
            .or(wire.version.map(Self::Version))
            .unwrap_or(Self::Unsupported)
    }
}

type Boxed<'a> = Box<dyn Val + 'a>;
type Entries<'a> = HashMap<CelMapKey<'a>, Boxed<'a>>;

impl Device {
    /// Their names, without the domain.
    pub(super) fn unsupported_attributes(&self) -> impl Iterator<Item = &str> {
        let unsupported = self.attributes.iter().filter(|(_, value)| **value == Attribute::Unsupported);
        unsupported.map(|(key, _)| self.split(key).1)
    }

    pub(super) fn as_value(&self) -> Result<Boxed<'_>, String> {
        let mut attributes = Vec::with_capacity(self.attributes.len());
        for (key, attribute) in &self.attributes {
            let value: Boxed = match attribute {
                Attribute::Int(number) => Box::new(CelInt::from(*number)),
                Attribute::Bool(flag) => Box::new(CelBool::from(*flag)),
                Attribute::String(text) => Box::new(CelString::from(text.as_str())),
                Attribute::Version(text) => {
                    Box::new(Version::parse(text).map_err(|why| format!("attribute {key}: {why}"))?)
                }
                Attribute::Unsupported => continue,
            };
            attributes.push((key, value));
        }
        let capacity = self.capacity.iter();
        let capacity =
            capacity.map(|(key, &amount)| (key, Box::new(quantity::Quantity::from(amount)) as Boxed));
        let fields: [(_, Boxed); 4] = [
            ("driver".into(), Box::new(CelString::from(self.driver.as_str()))),
            ("attributes".into(), Box::new(self.by_domain(attributes))),
            ("capacity".into(), Box::new(self.by_domain(capacity))),
            ("allowMultipleAllocations".into(), Box::new(CelBool::from(self.allow_multiple_allocations))),
        ];
        Ok(Box::new(CelMap::from(Entries::from(fields))))
    }

    fn split<'a>(&'a self, key: &'a str) -> (&'a str, &'a str) {
        key.split_once('/').unwrap_or((&self.driver, key))
    }

    fn by_domain<'a>(&'a self, values: impl IntoIterator<Item = (&'a Text, Boxed<'a>)>) -> Domains<'a> {
        let mut domains = BTreeMap::<&str, Entries>::new();
        for (key, value) in values {
            let (domain, name) = self.split(key);
            domains.entry(domain).or_default().insert(name.into(), value);
        }
        let domains = domains
            .into_iter()
            .map(|(domain, names)| (domain.into(), Box::new(CelMap::from(names)) as Boxed));
        Domains(CelMap::from(domains.collect::<Entries>()))
    }
}

/// A map in which an unknown domain reads as an empty map, although `in` denies it.
#[derive(Clone, Debug)]
struct Domains<'a>(CelMap<'a>);

impl Val for Domains<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.0)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(&self.0)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.0)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        self.0.equals(other)
    }

    fn clone_as_boxed<'v>(&self) -> Boxed<'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }
}

impl Indexer for Domains<'_> {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match Indexer::get(&self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(CelMap::default())),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Boxed<'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(domain).map(CowVal::into_owned)
    }
}
