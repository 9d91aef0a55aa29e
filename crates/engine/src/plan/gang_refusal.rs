//! What the members of a gang are told.

use berth_model::{Phase, Pod};
use jiff::{SignedDuration, Timestamp};

use super::{
    group::{PendingGang, minimum_of},
    headline::{Headline, in_full, joined},
    refusal::Refusal,
};
use crate::{
    cycle::Cycle,
    framework::{ClusterEvents, Reason, Rejection, RetryHint},
    state::State,
};

/// A member's reason may expire at once and yet recur in every trial. This keeps that from becoming a busy loop.
const SHORTEST_REFUSAL: SignedDuration = SignedDuration::from_secs(1);

/// How the best attempt at placing a gang ended.
pub(super) struct Shortfall<'a> {
    /// How many of the waiting members it placed.
    pub(super) fit: usize,
    /// The required topology label, with the value of the domain that they are in.
    pub(super) domain: Option<String>,
    /// The cycle of the first member that it left out.
    pub(super) left_out: Option<&'a Cycle<'a>>,
    /// Whether it reached the limit on work.
    pub(super) is_stopped: bool,
    pub(super) untried_domains: usize,
}

/// Every member's message: how many exist, how many fit, and what the first one left out lacks. `state` has the
/// members that fit on their nodes.
pub(super) fn gang_refusal(
    state: &mut State,
    gang: &PendingGang,
    shortfall: Shortfall,
    now: Timestamp,
) -> Refusal {
    let PendingGang { name, minimum, waiting, booked, .. } = gang;
    let (exist, fit) = (waiting.len() + booked.len(), shortfall.fit + booked.len());
    let (all, mut headline) = (state.cluster.nodes().clone(), Headline::default());
    let trouble = if !gang.is_complete() { "waits for more members" } else { "does not fit as a whole" };
    let mut sentences = vec![format!(
        "The gang needs {minimum} members; {} and {}",
        with_verb(exist, "exist"),
        with_verb(fit, "fit")
    )];
    match (&gang.short_role, shortfall.domain) {
        (Some((role, least, exist)), _) => {
            sentences = vec![format!(
                "The gang needs {least} of the role {role}, and {}",
                with_verb(*exist, "exist")
            )];
        }
        (None, Some(domain)) if gang.is_complete() => {
            sentences[0] += &format!(" in its best domain, {domain}")
        }
        _ => {}
    }
    let mut reason = Reason::new(format!("gang {name} {trouble}"))
        .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT)
        .unpreemptable();
    reason.fingerprint = coarse(minimum.saturating_sub(exist)).to_string();
    if let Some(obstacle) = gang.obstacle(state) {
        sentences.push(obstacle);
        reason.fingerprint += " blocked";
    }
    if shortfall.is_stopped {
        reason = Reason::new(format!("gang {name} reached Berth's limit on the work for one decision"));
        sentences = vec![format!("Split its {exist} members into smaller gangs, or give them fewer rules")];
    } else if let Some(cycle) = shortfall.left_out {
        let refusal = Refusal::among(cycle, state, all.clone()).with_headline(cycle, state);
        let (member, beside) = (&cycle.pod.key.name, if fit > 0 { " beside those" } else { "" });
        match (refusal.headline(), sentences.as_mut_slice()) {
            ("", _) => {}
            (cause, [counts]) => *counts += &joined(&format!(", and for {member}{beside}"), cause),
            (cause, _) => sentences.push(joined(&format!("For {member}{beside}"), cause)),
        }
        if let untried @ 1.. = shortfall.untried_domains {
            sentences.push(format!("The search reached its limit with {untried} topology domains untried"));
            reason.is_inconclusive = true;
        }
        reason.fingerprint += &refusal.fingerprint();
        reason.is_wait = refusal.is_wait();
        reason.over_max = refusal.over_max().cloned().map(Box::new);
        reason.is_brief = refusal.reasons().any(|it| it.is_brief);
        reason.retry_on |= refusal.retry_hint().retry_on;
        reason.expires = refusal.retry_hint().expires.map(|at| at.max(now + SHORTEST_REFUSAL));
        headline = refusal.headline;
    }
    // No eviction brings the missing members, whatever else the gang lacks.
    if !gang.is_complete() {
        (reason.is_wait, reason.over_max) = (true, None);
    }
    let detail = sentences.join(". ");
    let headline = headline.with_text(|_| joined(&reason.summary, &detail));
    let rejections = vec![Rejection { reason: reason.detail(detail), nodes: None }];
    Refusal { considered: all.len(), rejections, preemption: None, headline, retry: RetryHint::default() }
}

/// For a gang that would pass its team's max, however much room there were.
pub(super) fn refusal_over_max(state: &State, gang: &PendingGang, reason: Reason) -> Refusal {
    let reason = Reason { summary: format!("gang {} would exceed its team's max", gang.name), ..reason };
    let headline = Headline::default().with_text(|_| in_full(&reason));
    let (considered, rejections) = (state.cluster.nodes().len(), vec![Rejection { reason, nodes: None }]);
    Refusal { considered, rejections, preemption: None, headline, retry: RetryHint::default() }
}

/// For a member of a started gang that is below its minimum: a reason that says so. A booked member counts as placed,
/// since the others are decided again when it is booked, and not when it is bound.
pub(super) fn missing_members(state: &State, pod: &Pod) -> Option<Reason> {
    let cluster = &state.cluster;
    let (gang, minimum) = (cluster.gang_of(&pod.key)?, minimum_of(state, pod)?);
    let (mut placed, mut waiting) = (0, 0);
    for member in cluster.members(gang) {
        let has_node = member.deletion.is_none() && cluster.placement(&member.key).is_some();
        placed += usize::from(has_node || member.phase == Phase::Succeeded);
        waiting += usize::from(!has_node && member.needs_node());
    }
    (1..minimum).contains(&placed).then(|| {
        let (exist, are) = (placed + waiting, if placed == 1 { "is" } else { "are" });
        let mut reason =
            Reason::new(format!("gang {} has started and is not whole", gang.name)).detail(format!(
                "The gang needs {minimum} members; {} and {placed} {are} placed",
                with_verb(exist, "exist")
            ));
        reason.fingerprint =
            format!("{} {}", coarse(minimum - placed), coarse(minimum.saturating_sub(exist)));
        reason
    })
}

/// Such as `1 fits` or `2 fit`.
fn with_verb(count: usize, verb: &str) -> String {
    format!("{count} {verb}{}", if count == 1 { "s" } else { "" })
}

/// A count of missing members, for a fingerprint. A change of it has the other members' messages rewritten at once.
/// Were a large count exact, that would take a write for every pair of members.
fn coarse(missing: usize) -> usize {
    const LARGEST_EXACT: usize = 16;
    if missing <= LARGEST_EXACT { missing } else { LARGEST_EXACT + missing.ilog2() as usize }
}
