//! The arguments of `HAMi`, `Ascend`, `GPUShare` and `GPUPacking`.

use berth_model::{Key, tree::Fault};
use serde::Deserialize;

use super::{
    cards::policy::{CardPolicy, NodePolicy, Policy},
    hami::catalog::Catalog,
};
use crate::config::Args;

const HAMI: &str = "HAMi";
const ASCEND: &str = "Ascend";
const GPU_SHARE: &str = "GPUShare";
const GPU_PACKING: &str = "GPUPacking";
pub(crate) const NAMES: &[&str] = &[HAMI, ASCEND, GPU_SHARE, GPU_PACKING];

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

/// One profile's settings.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) nvidia: bool,
    pub(super) ascend: bool,
    pub(super) gpushare: bool,
    pub(super) packs: bool,
    /// For HAMi's two vendors.
    pub(super) policy: Policy,
    pub(super) exact_models: bool,
    pub(super) multiple_containers: bool,
    /// Whether to export the gauges of HAMi's scheduler too.
    pub(super) hami_metrics: bool,
}

impl Settings {
    /// For judging what other schedulers' pods hold.
    pub(super) fn every_vendor() -> Self {
        let policy = Policy::new(Some(NodePolicy::Binpack), CardPolicy::Spread);
        Self {
            nvidia: true,
            ascend: true,
            gpushare: true,
            packs: false,
            policy,
            exact_models: false,
            multiple_containers: false,
            hami_metrics: false,
        }
    }

    pub(super) fn read(args: &Args) -> Result<Self, Fault> {
        let (hami, gpushare): (HamiArgs, GpuShareArgs) = (args.read(HAMI)?, args.read(GPU_SHARE)?);
        args.expect_none(ASCEND)?;
        args.expect_none(GPU_PACKING)?;
        let packs = args.scores_as(GPU_PACKING);
        let default = if packs { Policy::packing() } else { Self::every_vendor().policy };
        Ok(Self {
            nvidia: args.filters_as(HAMI),
            ascend: args.filters_as(ASCEND),
            gpushare: args.filters_as(GPU_SHARE),
            packs,
            policy: Policy::new(hami.node_policy.or(default.node), hami.card_policy.unwrap_or(default.card)),
            exact_models: hami.exact_models,
            multiple_containers: gpushare.multiple_containers,
            hami_metrics: hami.metrics,
        })
    }
}

/// Where `device-config.yaml` comes from. There is one ledger, so all profiles share it.
#[derive(PartialEq)]
pub(super) enum CatalogSource {
    File(Box<Catalog>),
    ConfigMap(Key),
}

impl CatalogSource {
    pub(super) fn read(profiles: &[Args]) -> Result<Self, Fault> {
        let mut chosen = None;
        for args in profiles {
            let Some(source) = Self::stated(args)? else { continue };
            if chosen.as_ref().is_some_and(|chosen| *chosen != source) {
                return Err(
                    args.locate(HAMI, Fault::new("all profiles must use the same device configuration"))
                );
            }
            chosen = Some(source);
        }
        Ok(chosen.unwrap_or_else(|| Self::ConfigMap(Key::new("kube-system", "hami-scheduler-device"))))
    }

    fn stated(args: &Args) -> Result<Option<Self>, Fault> {
        let fault =
            |key: &str, cause: &dyn std::fmt::Display| args.locate(HAMI, Fault::new(cause).under(key));
        let HamiArgs { device_config_file, device_config_map, .. } = args.read(HAMI)?;
        match (device_config_file, device_config_map) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(fault("deviceConfigMap", &"set either this or deviceConfigFile")),
            (None, Some(name)) => match name.split('/').collect::<Vec<_>>()[..] {
                [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                    Ok(Some(Self::ConfigMap(Key::new(namespace, name))))
                }
                _ => Err(fault("deviceConfigMap", &"expected namespace/name")),
            },
            (Some(path), None) => {
                let fault = |cause: &dyn std::fmt::Display| fault("deviceConfigFile", cause);
                let file = (args.read_file)(&path).map_err(|cause| fault(&cause))?;
                let file = file.ok_or_else(|| fault(&format_args!("there is no file {path}")))?;
                let catalog =
                    Catalog::read_any(&file).map_err(|cause| fault(&format_args!("{path}: {cause}")))?;
                catalog.lost_isolation().into_iter().for_each(|warning| args.warn(fault(&warning)));
                Ok(Some(Self::File(Box::new(catalog))))
            }
        }
    }
}
