//! What HAMi's webhook does to a container with Iluvatar's cards.

use super::row::{OwnRules, Written};
use crate::devices::vendors::{
    container_patch::ContainerPatch,
    vendor::{Allocation, FamilySpec},
};

/// The vendor spells it so.
const VARIABLE: &str = "SOL_CONTINER_NAME";

pub(super) struct Iluvatar;

impl OwnRules for Iluvatar {
    fn write(
        &self,
        Allocation { pod, request, .. }: &Allocation,
        _: &mut Written,
        warnings: &mut Vec<String>,
    ) {
        for container in request.containers.iter().map(|it| &pod.spec.containers[it.index]) {
            if !container.env_names.iter().any(|name| name == VARIABLE) {
                let name = &container.name;
                warnings.push(format!(
                    "HAMi's webhook would set {VARIABLE} to the name of container {name:?}, which lacks it"
                ));
            }
        }
    }

    fn admit(&self, spec: &FamilySpec, patch: &mut ContainerPatch) {
        let container = patch.original;
        if let cards @ 2.. = container.requests.amount(&spec.counts[0]) {
            patch.set_limit(&spec.cores, cards.saturating_mul(100));
        }
        if !container.env_names.iter().any(|name| name == VARIABLE) {
            patch.set_variable(VARIABLE, &container.name);
        }
    }
}
