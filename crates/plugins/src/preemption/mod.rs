//! DefaultPreemption: lets pods preempt, and tells the engine which pods disruption budgets protect.

mod budgets;
pub(crate) mod defragment;
#[cfg(test)]
mod tests;

use berth_engine::{
    Affects, Cluster, Disruption, ExtensionPoints, Plugin, PreemptionMode, PreemptionSettings, Watch,
};
use berth_model::{Key, Kind, OtherObject, Pod};
pub use budgets::BUDGET as DISRUPTION_BUDGET;
use budgets::{BUDGET, Budgets, Reader};
use jiff::SignedDuration;
use serde::Deserialize;

use crate::config::{Args, Built, per_profile};

const NAME: &str = "DefaultPreemption";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    report_only: bool,
    min_runtime_seconds: u32,
    min_candidate_nodes_percentage: Option<u8>,
    min_candidate_nodes_absolute: Option<u32>,
}

#[derive(Default)]
struct DefaultPreemption {
    /// By profile.
    settings: Vec<PreemptionSettings>,
    budgets: Budgets,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let settings = |args: &Args| {
        let settings: Settings = args.read(NAME)?;
        if settings.min_candidate_nodes_percentage.is_some_and(|it| it != 10)
            || settings.min_candidate_nodes_absolute.is_some_and(|it| it != 100)
        {
            let cause =
                "minCandidateNodes is ignored: the search ends at 100 candidates, or a tenth of the nodes";
            args.warn(args.locate(NAME, berth_model::tree::Fault::new(cause)));
        }
        Ok(PreemptionSettings {
            mode: if settings.report_only { PreemptionMode::Report } else { PreemptionMode::Evict },
            min_runtime: SignedDuration::from_secs(settings.min_runtime_seconds.into()),
        })
    };
    Ok(Box::new(DefaultPreemption { settings: per_profile(args, settings)?, ..Default::default() }))
}

impl Plugin for DefaultPreemption {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { disruption: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch { kind: BUDGET, namespace: None }]
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        budget: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind == BUDGET {
            self.budgets.set(key, budget)?;
        }
        // A budget changes which pods are evicted, never whether preemption is possible, so no pod is retried.
        Ok(Affects::Nothing)
    }
}

impl Disruption for DefaultPreemption {
    fn settings(&self, profile: usize) -> PreemptionSettings {
        self.settings[profile]
    }

    fn protect(&self, pods: &[&Pod], protected: &mut [bool]) {
        self.budgets.protect(Reader::Preemption, pods, protected);
    }
}
