//! Decides each gang once, however many of its members are explained.

use std::sync::Arc;

use berth_model::{Key, Owner, Pod, Text};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use crate::{
    plan::{Decision, Group, PendingGang, Refusal, decide_without_extenders},
    state::State,
};

/// It must be cleared whenever the cluster changes.
#[derive(Default)]
pub(crate) struct GangVerdicts(FxHashMap<Question, GangVerdict>);

/// Whether a gang has started can differ by a member's owner and scheduler.
type Question = (Key, Option<Arc<Owner>>, Text, Timestamp);

#[derive(Clone, Default)]
pub(crate) struct GangVerdict {
    pub(crate) is_pending: bool,
    pub(crate) refusal: Option<Refusal>,
}

impl GangVerdicts {
    pub(crate) fn of(&mut self, state: &mut State, pod: &Arc<Pod>, now: Timestamp) -> GangVerdict {
        let Some(gang) = state.cluster.gang_of(&pod.key).cloned() else { return GangVerdict::default() };
        let decide = || {
            let mut verdict =
                GangVerdict { is_pending: PendingGang::of(state, pod).is_some(), refusal: None };
            if let gang @ Group::Gang(_) = Group::of(state, pod)
                && !gang.pods().is_empty()
                && let Decision::Refuse(refusal) = decide_without_extenders(state, &gang, now)
            {
                verdict.refusal = Some(refusal);
            }
            verdict
        };
        self.0.entry((gang, pod.owner.clone(), pod.scheduler.clone(), now)).or_insert_with(decide).clone()
    }
}
