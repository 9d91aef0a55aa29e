//! The configuration's `leaderElection`.

use std::time::Duration;

use berth_kube::Election;
use berth_model::tree::Fault;
use jiff::SignedDuration;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

const LONGEST: Duration = Duration::from_secs(3600);

/// The settings as written. An empty or zero value means the default, as in kube-scheduler.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaderElection {
    pub(super) leader_elect: bool,
    lease_duration: Value,
    renew_deadline: Value,
    retry_period: Value,
    resource_name: String,
    resource_namespace: String,
    /// Accepted and ignored, since the lock is always a Lease.
    resource_lock: IgnoredAny,
}

impl LeaderElection {
    /// The election has a Lease for each scheduler name, so that no order or choice of profiles gives a name two
    /// leaders. `resourceName` adds a Lease and replaces none.
    pub(super) fn checked(&self, schedulers: &[String]) -> Result<Election, Fault> {
        let name = |key: &str, text: &str| match text
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        {
            true => Ok((!text.is_empty()).then(|| text.to_owned())),
            false => Err(Fault::new("use only lower-case letters, digits, dashes and dots").under(key)),
        };
        let mut names = Vec::from_iter(name("resourceName", &self.resource_name)?);
        for lease in schedulers.iter().map(|scheduler| lease_name(scheduler)) {
            if !names.contains(&lease) {
                names.push(lease);
            }
        }
        let election = Election {
            names,
            namespace: name("resourceNamespace", &self.resource_namespace)?,
            lease_duration: duration("leaseDuration", &self.lease_duration, 15)?,
            renew_deadline: duration("renewDeadline", &self.renew_deadline, 10)?,
            retry_period: duration("retryPeriod", &self.retry_period, 2)?,
        };
        let rule = "retryPeriod must be below renewDeadline, and that at least 1s below leaseDuration";
        if election.is_safe() { Ok(election) } else { Err(Fault::new(rule)) }
    }
}

/// The name of a scheduler name's Lease. An object's name has no upper case and no underscore.
pub(crate) fn lease_name(scheduler: &str) -> String {
    scheduler.to_lowercase().replace('_', "-")
}

fn duration(key: &str, value: &Value, default_seconds: u64) -> Result<Duration, Fault> {
    let is_unset = value.is_null() || value == "";
    let stated =
        if is_unset { Some(SignedDuration::ZERO) } else { value.as_str().and_then(|it| it.parse().ok()) };
    match stated.and_then(|stated| Duration::try_from(stated).ok()).filter(|stated| *stated <= LONGEST) {
        Some(Duration::ZERO) => Ok(Duration::from_secs(default_seconds)),
        Some(stated) => Ok(stated),
        None => {
            Err(Fault::new(format_args!("expected a time up to 1h, such as 15s, found {value}")).under(key))
        }
    }
}
