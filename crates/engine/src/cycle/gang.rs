//! Placing a gang's members in one trial: its minimum fits, or nobody gets anything.

use std::{cmp::Reverse, sync::Arc};

use berth_model::{Amount, CPU, Key, MEMORY, Pod, is_extended};
use jiff::{SignedDuration, Timestamp};

use super::{
    Cache, Case, Decision, Planner, Profile, Refusal,
    muster::{Muster, gang_in_profile},
    stages::Stages,
};
use crate::{
    Advice, Assignment, Changes, Move, NodeId, NodeSet, Placement, Question, Reason,
    plugin::Rejection,
    state::{State, Trial},
};

/// One member may need another beside it, or be ruled out by a later one. This many passes settle most of that.
const PASSES: usize = 3;

/// A member's reason may expire at once and yet recur in every trial, which must not become a busy loop.
const SHORTEST_REFUSAL: SignedDuration = SignedDuration::from_secs(1);

/// Each newcomer to a gang up to this size has the others' messages rewritten at once. In a larger one that
/// would take a write for every pair of members.
const COUNTED_ALOUD: usize = 16;

/// Where each of a [`Muster`]'s waiting members goes, if it fits.
pub(crate) type Seats = Vec<Option<(NodeId, Assignment)>>;

/// What outside servers have said of each waiting member. `None` asks them nothing.
pub(crate) type Advised<'a> = Option<&'a [&'a [(usize, Advice)]]>;

pub(crate) enum Setback {
    Refused(Box<Refusal>),
    Ask { member: usize, plugin: usize, question: Box<Question> },
}

impl Planner {
    /// Decides for all the waiting members of the pod's gang; `None` for a pod that is placed alone. If the
    /// minimum fits, those that are left over get no decision yet. Asks no outside server.
    pub fn decide_with_gang(&mut self, pod: &Pod, now: Timestamp) -> Option<Vec<(Key, Decision)>> {
        let muster = self.muster(pod).filter(|muster| muster.missing() > 0)?;
        let keys = muster.waiting.iter().map(|member| member.key.clone());
        Some(match self.seat_gang(&muster, None, now) {
            Ok(seats) => {
                let place = |(node, assignment)| Decision::Place { node, assignment };
                keys.zip(seats).filter_map(|(key, seat)| Some((key, place(seat?)))).collect()
            }
            Err(Setback::Refused(refusal)) => {
                keys.map(|key| (key, Decision::Refuse(Refusal::clone(&refusal)))).collect()
            }
            Err(Setback::Ask { .. }) => Vec::new(),
        })
    }

    pub(super) fn gang_refusal(&mut self, pod: &Pod, now: Timestamp) -> Option<Refusal> {
        match self.decide_with_gang(pod, now)?.pop()? {
            (_, Decision::Refuse(refusal)) => Some(refusal),
            (_, Decision::Place { .. }) => None,
        }
    }

    pub(crate) fn seat_gang(
        &mut self,
        muster: &Muster,
        advised: Advised,
        now: Timestamp,
    ) -> Result<Seats, Setback> {
        // Nobody outside is troubled for a gang that cannot start anyway.
        let advised = advised.filter(|_| muster.is_complete());
        let mut seating = Seating { muster, advised, profiles: &self.profiles, cache: &mut self.cache, now };
        let mut order = seating.hardest_first(&mut self.state)?;
        let refused = match seating.try_order(&mut self.state, &order) {
            Err(refused @ Setback::Refused(_)) => refused,
            settled => return settled,
        };
        // Where not all are needed, or all want the same few nodes, the small ones first may do.
        let pods = &muster.waiting;
        if !muster.is_complete() || pods.iter().all(|pod| pod.spec == pods[0].spec) {
            return Err(refused);
        }
        order.reverse();
        match seating.try_order(&mut self.state, &order) {
            Err(Setback::Refused(_)) => Err(refused),
            settled => settled,
        }
    }

    /// What a booked pod needs next. A gang's members go no further than the gang's own plugin until all have
    /// come that far, so that one volume which cannot be provisioned leaves none of them bound.
    pub(crate) fn next_move(&self, booked: &Pod, node: NodeId, now: Timestamp) -> Move {
        let stages = |pod| Stages::new(&self.state, &self.profiles, pod, now);
        let Some(muster) = self.muster(booked) else { return stages(booked).next_move(node, ..) };
        let early_move = |pod, node| {
            let gate = gang_in_profile(&self.state, &self.profiles, pod).map_or(0, |(at, _)| at);
            stages(pod).next_move(node, ..gate)
        };
        let own = early_move(booked, node);
        if own != Move::Ready {
            return own;
        }
        let ready = muster.booked.iter().filter(|it| early_move(&it.pod, it.node) == Move::Ready);
        if ready.take(muster.minimum).count() < muster.minimum {
            return Move::Wait {
                why: format!("other members of gang {} to be ready", muster.name),
                until: None,
            };
        }
        stages(booked).next_move(node, ..)
    }
}

/// Orders pods by how much they ask for, devices first.
pub(super) fn size(pod: &Pod) -> (Amount, Amount, Amount) {
    let requests = &pod.spec.requests;
    let devices = requests.amounts().filter(|(name, _)| is_extended(name)).map(|(_, amount)| amount);
    (devices.fold(0, Amount::saturating_add), requests.amount(CPU), requests.amount(MEMORY))
}

/// Members are named by their position among those that wait.
struct Seating<'a> {
    muster: &'a Muster,
    advised: Advised<'a>,
    profiles: &'a [Profile],
    cache: &'a mut Cache,
    now: Timestamp,
}

impl<'a> Seating<'a> {
    fn case(&self, state: &mut State, member: usize) -> Case<'a> {
        let advice = self.advised.map_or(&[][..], |advised| advised[member]);
        Case { advice, ..Case::open(state, self.profiles, &self.muster.waiting[member], self.now) }
    }

    fn feasible(&mut self, state: &mut State, member: usize) -> Result<(Case<'a>, NodeSet), Setback> {
        let case = self.case(state, member);
        let feasible = self.cache.feasible(state, case);
        let question = self.advised.filter(|_| !feasible.is_empty()).and_then(|_| {
            let stages = case.stages(state);
            // Seating the others can open a node to this one, as with spreading, so a filter hears of those too.
            let wider = stages.attempt.custody.filtered_outside.then(|| self.cache.conceivable(state, case));
            stages.next_question(&feasible, wider.as_ref(), case.advice)
        });
        match question {
            Some((plugin, question)) => Err(Setback::Ask { member, plugin, question: Box::new(question) }),
            None => Ok((case, feasible)),
        }
    }

    /// Those with the fewest nodes to choose from, and then the largest. One that fits nowhere yet comes last.
    fn hardest_first(&mut self, state: &mut State) -> Result<Vec<usize>, Setback> {
        let mut order = Vec::new();
        for (member, pod) in self.muster.waiting.iter().enumerate() {
            let choices = self.feasible(state, member)?.1.len();
            order.push((choices == 0, choices, Reverse(size(pod)), member));
        }
        order.sort_unstable();
        Ok(order.into_iter().map(|(.., member)| member).collect())
    }

    fn try_order(&mut self, state: &mut State, order: &[usize]) -> Result<Seats, Setback> {
        let mut trial = Trial::new(state);
        let mut seats: Seats = vec![None; order.len()];
        for _ in 0..PASSES {
            let mut has_changed = false;
            for &member in order {
                if seats[member].is_none() {
                    seats[member] = self.seat(&mut trial, member)?;
                    has_changed |= seats[member].is_some();
                }
            }
            if !has_changed {
                break;
            }
            // One that goes may be what another had needed.
            while self.unseat_misfits(&mut trial, order, &mut seats) {}
        }
        let fit = seats.iter().flatten().count();
        if fit >= self.muster.missing() {
            return Ok(seats);
        }
        let left_out = order.iter().find(|&&member| seats[member].is_none()).map(|&member| {
            let (case, nodes) = (self.case(&mut trial, member), trial.cluster.nodes().clone());
            (case.pod, case.refusal(&mut trial, nodes))
        });
        Err(Setback::Refused(Box::new(self.refusal(&trial, fit, left_out))))
    }

    /// Each is checked again before its Binding, beside all the others, so it must pass that way too. Returns
    /// whether any did not.
    fn unseat_misfits(&self, trial: &mut Trial, order: &[usize], seats: &mut Seats) -> bool {
        let mut has_changed = false;
        for &member in order {
            let Some(&(node, _)) = seats[member].as_ref() else { continue };
            let case = self.case(trial, member);
            if !case.fits_where_booked(trial, node) {
                trial.remove(&case.pod.key);
                (seats[member], has_changed) = (None, true);
            }
        }
        has_changed
    }

    fn seat(&mut self, trial: &mut Trial, member: usize) -> Result<Option<(NodeId, Assignment)>, Setback> {
        let (case, feasible) = self.feasible(trial, member)?;
        let seat = self.cache.choose(trial, case, &feasible);
        if let Some((node, assignment)) = &seat {
            trial.add(Placement::new(Arc::new(assignment.applied_to(case.pod)), *node));
        }
        Ok(seat)
    }

    /// What every member is told: how many exist, how many fit, and what the first one left out lacks.
    fn refusal(&self, state: &State, fit: usize, left_out: Option<(&Pod, Refusal)>) -> Refusal {
        let Muster { name, minimum, waiting, booked } = self.muster;
        let (exist, fit) = (waiting.len() + booked.len(), fit + booked.len());
        let trouble = if exist < *minimum { "waits for more members" } else { "does not fit as a whole" };
        let mut sentences = vec![format!("The gang needs {minimum} members; {exist} exist and {fit} fit")];
        let mut reason = Reason::new(format!("gang {name} {trouble}"))
            .cured_by(Changes::POD_REMOVED | Changes::OBJECT)
            .unpreemptable();
        reason.is_wait = exist < *minimum;
        reason.gist = exist.min(COUNTED_ALOUD).to_string();
        if let Some((pod, refusal)) = left_out {
            let beside = if fit > 0 { " beside those" } else { "" };
            sentences.push(format!("For {}{beside}: {}", pod.key.name, refusal.causes()));
            if state.cluster.lowest_priority().is_some_and(|lowest| lowest < pod.spec.priority) {
                sentences.push("Gangs do not preempt".into());
            }
            reason.gist += &refusal.gist();
            reason.is_wait |= refusal.is_wait();
            reason.cured_by |= refusal.cured_by();
            reason.expires = refusal.expires().map(|at| at.max(self.now + SHORTEST_REFUSAL));
        }
        let rejections = vec![Rejection { reason: reason.detail(sentences.join(". ")), nodes: None }];
        Refusal { considered: state.cluster.nodes().len(), rejections, preemption: None }
    }
}
