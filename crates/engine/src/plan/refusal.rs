//! Why a pod fits nowhere: the cause first, and then every node's verdict in kube-scheduler's words.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use super::{
    headline::{Headline, LONGEST_MESSAGE, clipped, statement},
    placed::{EvictionCause, Placed, Plan},
};
use crate::{
    cycle::Cycle,
    framework::{ClusterEvents, PreemptionMode, Reason, Rejection, RetryHint, TeamMax},
    nodes::{NodeId, NodeSet},
    state::State,
};

/// Displays as the pod's message.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub(super) considered: usize,
    pub(crate) rejections: Vec<Rejection>,
    pub preemption: Option<Preemption>,
    /// Empty in the refusals that a search makes for itself.
    pub(crate) headline: Headline,
    /// When to retry besides, as when moving other pods may become possible.
    pub(super) retry: RetryHint,
}

#[derive(Clone, Debug)]
pub enum Preemption {
    /// The pod's own `preemptionPolicy` forbids it.
    Forbidden,
    /// It would not make room. A node reports only the first filter that it fails, so the refusal's own reasons do not
    /// say what could change that; the hint does.
    Useless(RetryHint),
    /// The same for a gang, whose search does not try every arrangement.
    NotFound(RetryHint),
    /// The same where teams' guarantees decide who may be evicted.
    NoneAllowed(RetryHint),
    /// Moving this many pods would make room, but that is more than is left of the hour's allowance.
    TooManyMoves(usize),
    /// The plan has no evictions if it is enough to wait for pods that are terminating already.
    Possible(Plan, PreemptionMode),
    /// The pod's own old replicas are leaving, and it waits for their room until this time.
    AwaitsRollout(Timestamp),
    /// The search has not run yet, because the pod's tenant has used up its share of the scheduler's time.
    Queued,
    /// The search reached its limit of work without finding room.
    Stopped,
}

impl Refusal {
    /// Why the cycle's pod does not fit on `nodes`. Has no reason for a node on which it fits.
    pub(crate) fn among(cycle: &Cycle, state: &mut State, nodes: NodeSet) -> Self {
        let (considered, headline) = (nodes.len(), Headline::default());
        Self {
            considered,
            rejections: cycle.rejections(state, nodes),
            preemption: None,
            headline,
            retry: RetryHint::default(),
        }
    }

    /// Completes a refusal that people will read.
    #[must_use]
    pub(crate) fn with_headline(self, cycle: &Cycle, state: &State) -> Self {
        Self { headline: Headline::of(cycle, state, &self.rejections), ..self }
    }

    /// The cause, in sentences that end without a full stop. The pod's message and `explain` both open with it.
    pub fn headline(&self) -> &str {
        &self.headline.text
    }

    pub fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.rejections.iter().map(|rejection| &rejection.reason)
    }

    pub(crate) fn reasons_for(&self, node: NodeId) -> impl Iterator<Item = &Reason> {
        let covers =
            move |rejection: &&Rejection| rejection.nodes.as_ref().is_none_or(|nodes| nodes.contains(node));
        self.rejections.iter().filter(covers).map(|rejection| &rejection.reason)
    }

    /// The nodes on which removing pods could end every reason.
    pub(super) fn preemptable_nodes(&self, all: &NodeSet) -> NodeSet {
        let mut nodes = all.clone();
        for Rejection { reason, nodes: rejected } in &self.rejections {
            if reason.unpreemptable || !reason.retry_on.contains(ClusterEvents::POD_REMOVED) {
                nodes.remove_all(rejected.as_ref().unwrap_or(all));
            }
        }
        // A pod that has room somewhere, and is only held up, evicts nobody.
        if self.is_held_up() { NodeSet::default() } else { nodes }
    }

    /// The preemption to carry out.
    pub fn preemption_plan(&self) -> Option<&Plan> {
        match &self.preemption {
            Some(Preemption::Possible(plan, PreemptionMode::Evict)) => Some(plan),
            _ => None,
        }
    }

    /// Names the pods that preemption would evict from this node. Only `explain` shows it, to those who may list pods.
    pub(crate) fn victims_on(&self, node: NodeId) -> Option<String> {
        let Some(Preemption::Possible(plan, _)) = &self.preemption else { return None };
        let victims: Vec<_> = plan.evictions.iter().map(|pod| pod.key.to_string()).collect();
        (plan.placements.iter().any(|placed| placed.node == node) && !victims.is_empty())
            .then(|| format!("Preemption would evict {}", victims.join(", ")))
    }

    /// It names no victim, since a victim may be another tenant's pod.
    fn preemption_sentence(&self) -> Option<String> {
        let sentence = match self.preemption.as_ref()? {
            Preemption::Forbidden => "not eligible due to preemptionPolicy=Never".into(),
            Preemption::Useless(_) => "evicting pods of lower priority would not make room".into(),
            Preemption::NotFound(_) => {
                "no pods of lower priority were found whose eviction makes room for the whole gang".into()
            }
            Preemption::NoneAllowed(_) => {
                "evicting the pods that priorities and guarantees allow would not make room".into()
            }
            Preemption::TooManyMoves(count) => {
                format!("moving {count} pod(s) would make room, but that would exceed maxMovesPerHour")
            }
            Preemption::AwaitsRollout(_) => {
                "no pod is evicted while this Deployment's old replicas are leaving".into()
            }
            Preemption::Queued => {
                "the search for victims waits behind those of other pods in this namespace".into()
            }
            Preemption::Stopped => {
                "the search for victims reached Berth's limit on the work for one pod".into()
            }
            Preemption::Possible(plan, mode) => {
                let (Placed { pod, node_name, .. }, count) = (plan.placements.first()?, plan.evictions.len());
                let room = match plan.placements.len() {
                    1 => format!("room on {node_name}"),
                    _ => "room for the gang".into(),
                };
                let awaits_peer = plan.awaits.iter().any(|other| other.spec.priority >= pod.spec.priority);
                match (mode, plan.cause == EvictionCause::Move) {
                    (PreemptionMode::Evict, true) => {
                        format!("there will be {room} once the pods that are moving or terminating are gone")
                    }
                    (PreemptionMode::Evict, false) if plan.cause == EvictionCause::Guarantee => {
                        format!(
                            "there will be {room} once the pods that borrow its team's guarantee are gone"
                        )
                    }
                    _ if count == 0 && (awaits_peer || *mode == PreemptionMode::Report) => {
                        format!(
                            "not needed; there will be {room} once the pods that are terminating there are gone"
                        )
                    }
                    (PreemptionMode::Evict, false) => {
                        format!("there will be {room} once pods of lower priority are gone")
                    }
                    (PreemptionMode::Report, is_move) => {
                        let verb = if is_move { "moving" } else { "evicting" };
                        format!("{verb} {count} pod(s) would make {room}, but is set to report only")
                    }
                }
            }
        };
        Some(format!("preemption: {sentence}"))
    }

    pub(crate) fn retry_hint(&self) -> RetryHint {
        let of_preemption = match &self.preemption {
            Some(Preemption::Useless(hint) | Preemption::NotFound(hint) | Preemption::NoneAllowed(hint)) => {
                *hint
            }
            // A plan stops being possible when its victims' budgets or its room are taken.
            Some(Preemption::Possible(plan, _)) if plan.cause == EvictionCause::Move => RetryHint {
                retry_on: ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT,
                expires: plan.expires,
            },
            Some(Preemption::Possible(plan, _)) => RetryHint::at(plan.expires),
            Some(Preemption::AwaitsRollout(until)) => {
                RetryHint { retry_on: ClusterEvents::POD_REMOVED, expires: Some(*until) }
            }
            Some(
                Preemption::Forbidden
                | Preemption::Queued
                | Preemption::Stopped
                | Preemption::TooManyMoves(_),
            )
            | None => RetryHint::default(),
        };
        let always = RetryHint::on(ClusterEvents::NODE).or(of_preemption).or(self.retry);
        self.reasons().map(Reason::retry_hint).fold(always, RetryHint::or)
    }

    /// Whether the pod has room somewhere and is only being held up.
    pub(crate) fn is_wait(&self) -> bool {
        self.reasons().any(|reason| reason.is_wait)
    }

    /// Whether other pods' leaving may be all that it needs, and none is being evicted for it.
    pub(crate) fn lacks_room(&self) -> bool {
        !self.is_wait()
            && self.preemption_plan().is_none()
            && self.reasons().any(Reason::may_end_by_departure)
    }

    /// Whether it waits for something that no eviction can hasten. At its team's max, it may displace the team's own pods.
    pub(super) fn is_held_up(&self) -> bool {
        self.reasons().any(|reason| reason.is_wait && reason.over_max.is_none())
    }

    /// A max that the pod would pass.
    pub(super) fn over_max(&self) -> Option<&TeamMax> {
        self.reasons().find_map(|reason| reason.over_max.as_deref())
    }

    /// The last filter that rejected a node.
    pub(crate) fn last_plugin(&self) -> &'static str {
        self.reasons().last().map_or("", |reason| reason.plugin)
    }

    /// The message without its numbers. When this changes, the message is rewritten at once.
    pub(crate) fn fingerprint(&self) -> String {
        let nearest = self.headline.misses.iter().flat_map(|miss| &miss.reasons);
        (self.reasons().chain(nearest))
            .map(|reason| reason.summary.clone() + &reason.fingerprint)
            .chain(self.preemption_sentence())
            .collect()
    }

    /// Every reason with its figures, for a refusal by one node.
    pub(crate) fn causes(&self) -> String {
        statement(self.reasons(), "the node", 1).0
    }

    /// kube-scheduler's list of how many nodes each reason rejected, in at most `room` bytes.
    fn tally(&self, room: usize) -> Option<String> {
        const FOR_THE_REST: usize = " and 99999 other reasons".len();
        let mut counts = BTreeMap::<&str, usize>::new();
        for Rejection { reason, nodes } in &self.rejections {
            if let count @ 1.. = nodes.as_ref().map_or(0, NodeSet::len) {
                *counts.entry(&reason.summary).or_default() += count;
            }
        }
        // kube-scheduler sorts the finished entries, so "10 ..." comes before "2 ...".
        let mut entries: Vec<_> =
            counts.iter().map(|(summary, count)| format!("{count} {summary}")).collect();
        entries.sort();
        let mut text = String::from("All nodes:");
        for (at, entry) in entries.iter().enumerate() {
            let reserve = if at + 1 < entries.len() { FOR_THE_REST } else { 0 };
            if text.len() + entry.len() + reserve + 2 > room {
                return (at > 0).then(|| format!("{text} and {} other reasons", entries.len() - at));
            }
            text += if at == 0 { " " } else { ", " };
            text += entry;
        }
        (!entries.is_empty()).then_some(text)
    }
}

impl fmt::Display for Refusal {
    /// The tally is cut to what the rest leaves of [`LONGEST_MESSAGE`].
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.considered == 0 {
            return f.write_str("no nodes available to schedule pods");
        }
        let opening = format!("0/{} nodes are available: {}", self.considered, self.headline());
        let ending = self.preemption_sentence().map_or(".".into(), |sentence| format!(". {sentence}."));
        let tally = self.tally(LONGEST_MESSAGE.saturating_sub(opening.len() + ending.len() + 2));
        let tally = tally.map(|tally| format!(". {tally}")).unwrap_or_default();
        f.write_str(&clipped(opening + &tally + &ending, LONGEST_MESSAGE))
    }
}
