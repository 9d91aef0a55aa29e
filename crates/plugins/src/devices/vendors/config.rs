//! Reads the arguments of the device plugins in a profile, and HAMi's `device-config.yaml`.

use std::fmt;

use berth_model::{Key, tree::Fault, yaml};
use serde::Deserialize;
use serde_json::Value;

use super::{
    ascend, gpushare, nvidia,
    settings::Settings,
    table::{VENDORS, Vendors},
};
use crate::{
    config::Args,
    devices::cards::{CardPolicy, NodePolicy, Policy},
};

const HAMI: &str = nvidia::SPEC.name;
const GPU_SHARE: &str = gpushare::SPEC.name;
const GPU_PACKING: &str = "GPUPacking";
/// The names that the devices plugin has in a profile.
pub(crate) const NAMES: &[&str] = &[HAMI, ascend::SPEC.name, GPU_SHARE, GPU_PACKING];

/// The scheduler extenders that the devices plugin replaces, as words for a message.
pub(crate) const REPLACED_EXTENDERS: &str = "HAMi's or gpushare's";

/// The keys of HAMi's ConfigMap: since 2.4.1, and in 2.4.0.
const CONFIG_MAP_KEYS: [&str; 2] = ["device-config.yaml", "ascend-config.yaml"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HamiArgs {
    device_config_file: Option<String>,
    device_config_map: Option<String>,
    node_policy: Option<NodePolicy>,
    card_policy: Option<CardPolicy>,
    exact_models: bool,
    metrics: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GpuShareArgs {
    multiple_containers: bool,
}

pub(crate) fn read_settings(args: &Args) -> Result<Settings, Fault> {
    let (hami, gpushare): (HamiArgs, GpuShareArgs) = (args.read(HAMI)?, args.read(GPU_SHARE)?);
    for name in NAMES.iter().filter(|name| ![HAMI, GPU_SHARE].contains(name)) {
        args.expect_none(name)?;
    }
    let packs = args.scores_as(GPU_PACKING);
    let default = if packs { Policy::packing() } else { Policy::default() };
    Ok(Settings {
        disabled: VENDORS.iter().enumerate().map(|(at, it)| u64::from(!args.filters_as(it.name)) << at).sum(),
        packs,
        avoids_busy_cards: crate::load::scores_by_load(args),
        policy: Policy::new(hami.node_policy.or(default.node), hami.card_policy.unwrap_or(default.card)),
        exact_models: hami.exact_models,
        multiple_containers: gpushare.multiple_containers,
        hami_metrics: hami.metrics,
    })
}

pub(crate) fn holds_device_config(config_map: &Value) -> bool {
    CONFIG_MAP_KEYS.iter().any(|&key| config_map["data"][key].is_string())
}

/// Reads `device-config.yaml`, or a ConfigMap that holds it. Unknown keys and vendors are ignored.
pub(crate) fn read_device_config(value: &Value) -> Result<Vendors, Fault> {
    if value.get("data").is_none() && value["kind"] != "ConfigMap" {
        let sections = || VENDORS.iter().filter_map(|spec| spec.hami_section);
        if sections().any(|key| value.get(key).is_some()) {
            return Vendors::build(value);
        }
        let keys: Vec<_> = sections().take(2).map(|key| format!("{key:?}")).collect();
        return Err(Fault::new(format_args!("expected a vendor's key, such as {}", keys.join(" or "))));
    }
    let found = CONFIG_MAP_KEYS.into_iter().find_map(|key| Some((key, value["data"][key].as_str()?)));
    let (key, text) =
        found.ok_or_else(|| Fault::new(format_args!("the key {:?} is missing", CONFIG_MAP_KEYS[0])))?;
    let config = yaml::documents(text).map_err(Fault::new).and_then(|documents| {
        read_device_config(&documents.into_iter().find(|document| !document.is_null()).unwrap_or_default())
    });
    config.map_err(|fault| fault.under(key).under("data"))
}

/// Where `device-config.yaml` comes from. There is one ledger, so all profiles must agree.
#[derive(Clone, PartialEq)]
pub(crate) enum ConfigSource {
    File(String),
    ConfigMap(Key, Found),
}

/// What has been seen of the ConfigMap.
#[derive(Clone, PartialEq)]
pub(crate) enum Found {
    Absent,
    /// The last version that could be read is in use.
    Read,
    /// It exists, and no version of it could be read.
    Malformed(String),
}

impl Default for ConfigSource {
    fn default() -> Self {
        Self::ConfigMap(Key::new("kube-system", "hami-scheduler-device"), Found::Absent)
    }
}

/// Says which configuration is in use.
impl fmt::Display for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Device configuration: ")?;
        match self {
            Self::File(path) => write!(f, "the file {path}"),
            Self::ConfigMap(key, Found::Read) => write!(f, "ConfigMap {key}"),
            Self::ConfigMap(key, Found::Absent) => {
                write!(f, "the built-in defaults, since there is no ConfigMap {key}")
            }
            Self::ConfigMap(key, Found::Malformed(_)) => {
                write!(f, "none, since ConfigMap {key} is malformed")
            }
        }
    }
}

impl ConfigSource {
    /// Returns the source, and the vendors to start with.
    pub(crate) fn read(profiles: &[Args]) -> Result<(Self, Vendors), Fault> {
        let mut chosen: Option<(Self, Vendors)> = None;
        for args in profiles {
            let Some((source, vendors)) = Self::stated(args)? else { continue };
            if chosen.as_ref().is_some_and(|it| (it.0.config_map(), &it.1) != (source.config_map(), &vendors))
            {
                let fault = Fault::new("all profiles must use the same device configuration");
                return Err(args.locate(HAMI, fault));
            }
            chosen = Some((source, vendors));
        }
        Ok(chosen.unwrap_or_default())
    }

    pub(crate) fn config_map(&self) -> Option<&Key> {
        if let Self::ConfigMap(key, _) = self { Some(key) } else { None }
    }

    /// Reads a new version of the ConfigMap, or the defaults for `None`. After an error the last good one stays.
    pub(crate) fn update(&mut self, config_map: Option<&Value>) -> Result<Vendors, String> {
        let vendors = config_map.map(read_device_config).transpose();
        let Self::ConfigMap(_, found) = self else { return Err("the device configuration is a file".into()) };
        match vendors {
            Ok(vendors) => {
                *found = if vendors.is_some() { Found::Read } else { Found::Absent };
                Ok(vendors.unwrap_or_default())
            }
            Err(fault) if *found == Found::Read => {
                Err(format!("{fault}; keeping the device configuration that was in force"))
            }
            Err(fault) => {
                *found = Found::Malformed(fault.to_string());
                Err(format!(
                    "{fault}; pods that need the device configuration are refused until it is corrected"
                ))
            }
        }
    }

    /// Why there is no configuration. The defaults cannot stand in for one: its units and names may be others.
    pub(crate) fn fault(&self) -> Option<String> {
        let Self::ConfigMap(key, Found::Malformed(cause)) = self else { return None };
        Some(format!("Correct ConfigMap {key}: {cause}"))
    }

    /// A warning if this is a ConfigMap of HAMi's that is not the one to read. Its chart puts the release's name first.
    pub(crate) fn check_other(&self, other: &Key) -> Result<(), String> {
        match self.config_map() {
            Some(key) if other.name.ends_with("hami-scheduler-device") => Err(format!(
                "it is not in use, since Berth reads {key}. Give the plugin HAMi the argument deviceConfigMap: {other}"
            )),
            _ => Ok(()),
        }
    }

    fn stated(args: &Args) -> Result<Option<(Self, Vendors)>, Fault> {
        let fault = |key: &str, cause: &dyn fmt::Display| args.locate(HAMI, Fault::new(cause).under(key));
        let HamiArgs { device_config_file, device_config_map, .. } = args.read(HAMI)?;
        match (device_config_file, device_config_map) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(fault("deviceConfigMap", &"set either this or deviceConfigFile")),
            (None, Some(name)) => match name.split('/').collect::<Vec<_>>()[..] {
                [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                    Ok(Some((Self::ConfigMap(Key::new(namespace, name), Found::Absent), Vendors::default())))
                }
                _ => Err(fault("deviceConfigMap", &"expected namespace/name")),
            },
            (Some(path), None) => {
                let fault = |cause: &dyn fmt::Display| fault("deviceConfigFile", cause);
                let file = (args.read_file)(&path).map_err(|cause| fault(&cause))?;
                let file = file.ok_or_else(|| fault(&format_args!("there is no file {path}")))?;
                let vendors =
                    read_device_config(&file).map_err(|cause| fault(&format_args!("{path}: {cause}")))?;
                if let Some(warning) = vendors.isolation_warning() {
                    args.warn(fault(&warning));
                }
                Ok(Some((Self::File(path), vendors)))
            }
        }
    }
}
