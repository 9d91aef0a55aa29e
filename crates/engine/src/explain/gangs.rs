//! Decides and diagnoses each gang once, however many of its members are explained.

use std::sync::Arc;

use berth_model::{Key, Owner, Pod, Text};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::diagnose::{Diagnosis, Scope, diagnose};
use crate::{
    plan::{Decision, Group, PendingGang, Refusal, decide_without_extenders},
    state::State,
};

/// It must be cleared whenever the cluster changes.
#[derive(Default)]
pub(crate) struct GangVerdicts(FxHashMap<Question, GangVerdict>);

/// Whether a gang has started can differ by a member's owner and scheduler.
type Question = (Key, Option<Arc<Owner>>, Text, Timestamp);

#[derive(Default)]
struct GangVerdict {
    is_pending: bool,
    refusal: Option<Refusal>,
    diagnosis: Option<Diagnosis>,
}

impl GangVerdicts {
    /// The refusal of the pod's gang, if that cannot start.
    pub(crate) fn refusal(&mut self, state: &mut State, pod: &Arc<Pod>, now: Timestamp) -> Option<Refusal> {
        self.of(state, pod, now)?.refusal.clone()
    }

    /// Diagnoses the pod's gang if that cannot start, and otherwise the pod.
    pub(crate) fn diagnose(
        &mut self,
        state: &mut State,
        pod: &Arc<Pod>,
        refusal: &Refusal,
        now: Timestamp,
    ) -> Diagnosis {
        match self.of(state, pod, now) {
            Some(GangVerdict { refusal: Some(_), diagnosis, .. }) => {
                diagnosis.get_or_insert_with(|| diagnose(state, pod, refusal, Scope::Gang, now)).clone()
            }
            Some(GangVerdict { is_pending: true, .. }) => {
                diagnose(state, pod, refusal, Scope::SpareMember, now)
            }
            _ => diagnose(state, pod, refusal, Scope::Pod, now),
        }
    }

    fn of(&mut self, state: &mut State, pod: &Arc<Pod>, now: Timestamp) -> Option<&mut GangVerdict> {
        let gang = state.cluster.gang_of(&pod.key)?.clone();
        let decide = || {
            let is_pending = PendingGang::of(state, pod).is_some();
            let mut verdict = GangVerdict { is_pending, ..GangVerdict::default() };
            if let gang @ Group::Gang(_) = Group::of(state, pod)
                && !gang.pods().is_empty()
                && let Decision::Refuse(refusal) = decide_without_extenders(state, &gang, now)
            {
                verdict.refusal = Some(refusal);
            }
            verdict
        };
        Some(self.0.entry((gang, pod.owner.clone(), pod.scheduler.clone(), now)).or_insert_with(decide))
    }
}
