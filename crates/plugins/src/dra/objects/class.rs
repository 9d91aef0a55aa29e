//! DeviceClasses and DeviceTaintRules.

use berth_model::{Metadata, Text};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    request::{Config, Selector, expressions},
    slice::PoolName,
    taint::Taint,
};

#[derive(PartialEq, Deserialize)]
#[serde(try_from = "WireClass")]
pub(crate) struct Class {
    pub(crate) selectors: Vec<Text>,
    /// The `opaque` of each entry.
    pub(crate) config: Vec<Value>,
    pub(crate) extended_resource: Option<Text>,
    pub(crate) created: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireClass {
    metadata: Metadata,
    spec: ClassSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    selectors: Vec<Selector>,
    config: Vec<Config>,
    extended_resource_name: Option<Text>,
}

impl TryFrom<WireClass> for Class {
    type Error = &'static str;

    fn try_from(WireClass { metadata, spec }: WireClass) -> Result<Self, Self::Error> {
        Ok(Self {
            selectors: expressions(spec.selectors)?,
            config: spec.config.into_iter().map(|config| config.opaque).collect(),
            extended_resource: spec.extended_resource_name,
            created: metadata.creation_timestamp,
        })
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(try_from = "WireRule")]
pub(crate) struct TaintRule {
    pub(crate) taint: Taint,
    /// False for a rule without a selector, which taints no device.
    selects: bool,
    driver: Option<Text>,
    pool: Option<Text>,
    pub(crate) device: Option<Text>,
    /// A rule has a class or selectors only through Kubernetes 1.34.
    pub(crate) class: Option<Text>,
    pub(crate) selectors: Vec<Text>,
}

impl TaintRule {
    pub(crate) fn applies_in(&self, name: &PoolName) -> bool {
        self.selects
            && self.taint.repels()
            && self.driver.as_ref().is_none_or(|driver| *driver == name.driver)
            && self.pool.as_ref().is_none_or(|pool| *pool == name.pool)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireRule {
    spec: RuleSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    taint: Taint,
    device_selector: Option<RuleSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSelector {
    driver: Option<Text>,
    pool: Option<Text>,
    device: Option<Text>,
    device_class_name: Option<Text>,
    selectors: Vec<Selector>,
}

impl TryFrom<WireRule> for TaintRule {
    type Error = &'static str;

    fn try_from(WireRule { spec }: WireRule) -> Result<Self, Self::Error> {
        let selects = spec.device_selector.is_some();
        let RuleSelector { driver, pool, device, device_class_name: class, selectors } =
            spec.device_selector.unwrap_or_default();
        let selectors = expressions(selectors)?;
        Ok(Self { taint: spec.taint, selects, driver, pool, device, class, selectors })
    }
}
