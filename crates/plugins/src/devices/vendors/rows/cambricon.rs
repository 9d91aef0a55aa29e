//! Cambricon's plugin is called for the memory and the cores, not for the count, and creates one instance for a pod.

use berth_engine::Reason;
use berth_model::{Amount, Role};

use super::row::{Asking, OwnRules, Written};
use crate::devices::{
    cards::{ContainerRequest, Memory},
    vendors::vendor::{Allocation, FamilySpec},
};

pub(super) const MIB_PER_UNIT: u32 = 256;
/// The plugin reads the misspelt one, and HAMi from 2.7.1 writes the other.
pub(super) const FLAGS: &[&str] = &["CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED"];
const PROFILE: &str = "CAMBRICON_DSMLU_PROFILE";

pub(super) struct Cambricon;

impl OwnRules for Cambricon {
    fn resources(&self, spec: &mut FamilySpec) {
        spec.listed_instead = Some(spec.cores.clone());
    }

    fn container(&self, asking: &Asking) -> Result<Option<ContainerRequest>, Reason> {
        let FamilySpec { counts, memory, cores, .. } = asking.spec;
        let (count, has_cores) = (&counts[0], asking.amount(cores)?.is_some());
        match asking.as_usual()? {
            None if has_cores || asking.amount(memory)?.is_some() => {
                let fix =
                    format!("Ask for 1 {count} or remove them, since the plugin is called for them anyway");
                Err(asking.refusal(format_args!("card memory or cores, and for 0 {count}"), fix))
            }
            Some(request) if request.memory == Memory::WHOLE || !has_cores => {
                let fix = "Add both to its limits, since the plugin waits for a call for each";
                Err(asking.refusal(format_args!("{count} but not for both {memory} and {cores}"), fix))
            }
            Some(request) if request.role != Role::App => Err(asking
                .refusal(format_args!("{count} as an init container"), "Ask for it in an app container")),
            request => Ok(request),
        }
    }

    fn write(&self, allocation: &Allocation, into: &mut Written, _: &mut Vec<String>) {
        into.extend(allocation.cuts().map(|(_, card, cut)| {
            let units = cut.slice.share.memory / Amount::from(MIB_PER_UNIT);
            (PROFILE, format!("{}_{}_{units}", card.index, cut.slice.share.cores))
        }));
    }
}
