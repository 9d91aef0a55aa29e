//! One pod's turn in the queue.

use jiff::{SignedDuration, Timestamp};

use super::{
    Action, AttemptResult, Engine, Notice,
    agenda::{Task, Ticket},
    report::{RENUMBER_EVERY, Report},
};
use crate::{Changes, Decision, Refusal};

/// A refused pod is retried this often even if nothing seems to have changed.
pub(super) const RETRY_ANYWAY: SignedDuration = SignedDuration::from_mins(5);

impl Engine {
    pub(super) fn decide(&mut self, ticket: Ticket, now: Timestamp) {
        self.queue.refused.remove(&ticket);
        if self.sleeps_on(ticket, now) {
            return;
        }
        let Some(pending) = self.queue.get(ticket) else { return };
        if pending.pod.gated || pending.booking.is_some() || pending.is_asking {
            return;
        }
        let pod = pending.pod.clone();
        if let Some(muster) = self.planner.muster(&pod).filter(|muster| muster.missing() > 0) {
            return self.decide_gang(ticket, &muster, now);
        }
        self.actions.push(Action::Decided);
        let decision = match self.planner.decide_advised(&pod, &pending.advice, now) {
            Ok(decision) => decision,
            Err((plugin, question)) => return self.ask(ticket, plugin, question),
        };
        pending.attempts = pending.attempts.saturating_add(1);
        let advised = std::mem::take(&mut pending.advice).into_iter().find_map(|(_, advice)| advice.choice);
        match decision {
            Decision::Refuse(refusal) => {
                self.reconsider_holds(&[pod], 1, &refusal, now);
                self.refuse(ticket, &refusal, now);
            }
            Decision::Place { node, assignment } => {
                if let Some(advised) = advised.filter(|name| name != self.planner.cluster().node_name(node)) {
                    let cause =
                        format!("The advised node {advised} was passed over: the cluster had changed");
                    self.actions.push(Action::Notice(Notice::advice_ignored(&pod, cause, now)));
                }
                self.follow_plan(ticket, None);
                self.book(ticket, node, assignment, now);
                self.make_next_move(ticket, None, now);
            }
        }
    }

    /// Finding that a pod still fits nowhere is cheap, and finding the words is not. In a crowd, the words wait.
    fn sleeps_on(&mut self, ticket: Ticket, now: Timestamp) -> bool {
        let in_a_crowd = self.queue.woke_a_crowd;
        let Some(pending) = self.queue.get(ticket) else { return false };
        let excuse = pending.excused_until.filter(|&until| in_a_crowd && now < until);
        pending.excused_until = excuse.filter(|_| self.planner.is_hopeless(&pending.pod, now));
        let Some(until) = pending.excused_until else { return false };
        self.queue.refused.insert(ticket, Changes::all());
        self.agenda.push_by(Task::Decide(ticket), until);
        true
    }

    pub(super) fn refuse(&mut self, ticket: Ticket, refusal: &Refusal, now: Timestamp) {
        // What spoiled a search for room to hold, such as a stuck lock, need not be among the reasons.
        let seeks_hold = self.queue.peek(ticket).is_some_and(|it| it.sought_hold_in_vain);
        self.queue.refused.insert(ticket, if seeks_hold { Changes::all() } else { refusal.cured_by() });
        let retry = refusal.expires().into_iter().fold(now + RETRY_ANYWAY, Timestamp::min);
        self.agenda.push_by(Task::Decide(ticket), retry);
        let Some(pending) = self.queue.get(ticket) else { return };
        pending.excused_until = Some(retry.min(now + RENUMBER_EVERY));
        let (profile, took) = (pending.pod.scheduler.clone(), SignedDuration::ZERO);
        self.actions.push(Action::Attempted { profile, result: AttemptResult::Unschedulable, took });
        if let Some(node) = self.planner.state.held_on(&pending.pod.key) {
            return self.tell(ticket, Report::refusal(refusal).with_hold_on(node), now);
        }
        // Until the watch shows the last victims terminating, a new plan could choose others as well.
        if pending.victims.is_empty() || refusal.plan().is_none() {
            self.follow_plan(ticket, refusal.plan());
            self.tell(ticket, Report::refusal(refusal), now);
        }
    }

    /// Ends an attempt in an error that holds no booking.
    pub(super) fn retry_later(&mut self, ticket: Ticket, report: Report, now: Timestamp) {
        self.queue.refused.remove(&ticket);
        let Some(pending) = self.queue.get(ticket) else { return };
        let (profile, took) = (pending.pod.scheduler.clone(), SignedDuration::ZERO);
        self.actions.push(Action::Attempted { profile, result: AttemptResult::Error, took });
        self.agenda.back_off(Task::Decide(ticket), now);
        let pod = pending.pod.clone();
        self.tell_gang_of_failure(&pod, now);
        self.tell(ticket, report, now);
    }
}
