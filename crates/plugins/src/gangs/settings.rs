//! The arguments of `Coscheduling`.

use std::num::NonZeroU32;

use berth_engine::GangSettings;
use berth_model::tree::Fault;
use jiff::SignedDuration;
use serde::{Deserialize, de::IgnoredAny};

use crate::config::Args;

const NAME: &str = "Coscheduling";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Settings {
    hold_after_seconds: Option<NonZeroU32>,
    release_after_seconds: Option<NonZeroU32>,
    pub(super) disruption_mode: DisruptionMode,
    // The arguments of scheduler-plugins, of every release, are accepted and ignored.
    permit_waiting_time_seconds: Option<IgnoredAny>,
    pod_group_backoff_seconds: Option<IgnoredAny>,
    pod_group_reject_percentage: Option<IgnoredAny>,
    #[serde(rename = "deniedPGExpirationTimeSeconds")]
    denied_pg_expiration_time_seconds: Option<IgnoredAny>,
    kube_master: Option<IgnoredAny>,
    kube_config_path: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(super) enum DisruptionMode {
    #[default]
    Single,
    All,
}

impl Settings {
    pub(super) fn read(args: &Args) -> Result<Self, Fault> {
        let settings: Self = args.read(NAME)?;
        settings.ignored().for_each(|warning| args.warn(args.locate(NAME, warning)));
        Ok(settings)
    }

    pub(super) fn waits(&self) -> GangSettings {
        let duration = |seconds: NonZeroU32| SignedDuration::from_secs(seconds.get().into());
        GangSettings {
            holds_after: self.hold_after_seconds.map(duration),
            releases_after: self.release_after_seconds.map(duration),
        }
    }

    /// A warning for each argument that is given and has no effect.
    fn ignored(&self) -> impl Iterator<Item = Fault> {
        const BOOKS_NOTHING: &str = "a gang books nothing until it fits";
        const ONE_CONNECTION: &str = "all plugins use the scheduler's connection";
        let arguments = [
            ("permitWaitingTimeSeconds", self.permit_waiting_time_seconds, BOOKS_NOTHING),
            ("podGroupBackoffSeconds", self.pod_group_backoff_seconds, BOOKS_NOTHING),
            ("podGroupRejectPercentage", self.pod_group_reject_percentage, BOOKS_NOTHING),
            ("deniedPGExpirationTimeSeconds", self.denied_pg_expiration_time_seconds, BOOKS_NOTHING),
            ("kubeMaster", self.kube_master, ONE_CONNECTION),
            ("kubeConfigPath", self.kube_config_path, ONE_CONNECTION),
        ];
        let given = arguments.into_iter().filter(|(_, value, _)| value.is_some());
        given.map(|(key, _, why)| Fault::new(format_args!("{key} is ignored: {why}")))
    }
}
