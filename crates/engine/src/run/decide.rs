//! A pod's turn in the queue. A gang's members are all booked or all refused in the turn of any one of them.

use jiff::{SignedDuration, Timestamp};

use super::{
    engine::Engine,
    protocol::{Action, AttemptResult, KubeEvent},
};
use crate::{
    framework::{ClusterEvents, RetryHint},
    plan::{Decision, Group, Plan, Refusal},
    queue::{Condition, QueueKey, REPORT_WAIT_AFTER, RETRY_ANYWAY, SearchTurn, Task, UPDATE_NUMBERS_EVERY},
};

impl Engine {
    pub(super) fn decide(&mut self, key: QueueKey, now: Timestamp) {
        self.queue.unpark(key);
        if self.still_unschedulable(key, now) {
            return;
        }
        let Some(queued) = self.queue.get(key) else { return };
        if queued.pod.gated || queued.booking.is_some() || queued.is_asking {
            return;
        }
        let (pod, is_refused) = (queued.pod.clone(), queued.is_refused);
        let (group, started) = (self.planner.group_of(&pod), self.planner.state.steps());
        let keys: Vec<_> = group.pods().iter().filter_map(|pod| self.queue.key_of(&pod.key)).collect();
        let is_busy = |&key: &QueueKey| {
            self.work.is_delayed(Task::Decide(key)) || self.queue.get(key).is_some_and(|it| it.is_asking)
        };
        if let Group::Gang(_) = group {
            let must_wait = keys.len() != group.pods().len() || keys.iter().any(is_busy);
            // A member that is backing off or asking an extender decides for the whole gang when it is done.
            self.park(key, RetryHint::on(ClusterEvents::OBJECT), now);
            if must_wait {
                // Nobody is evicted meanwhile, since the gang may no longer have room for that member.
                return keys.into_iter().for_each(|key| self.end_plan(key, None));
            }
        }

        let tenant = self.tenant_of(&pod, &group);
        let has_turn =
            keys.iter().any(|&key| self.queue.get(key).is_some_and(|it| it.turn == SearchTurn::Granted));
        // A preempting pod is never throttled: it would lose its nomination, and its search ends on that node.
        let may_search = has_turn
            || self.throttle.allows(&tenant, now)
            || group.pods().iter().any(|pod| self.planner.state.is_preempting(&pod.key));
        if !may_search && is_refused && (tenant.is_gang || self.planner.fits_nowhere(&pod, now)) {
            for &key in &keys {
                self.work.withdraw(Task::Decide(key));
                self.park(key, RetryHint::on(ClusterEvents::all()), now);
            }
            return self.wait_for_turn(key, &tenant);
        }

        self.actions.push(Action::Decided);
        let answers: Vec<_> =
            keys.iter().map(|&key| self.queue.get(key).map_or(&[][..], |it| &it.answers)).collect();
        let decision = match self.planner.decide_with_extenders(&group, &answers, may_search, now) {
            Ok(decision) => decision,
            Err(open) => {
                self.throttle.charge(&tenant, self.planner.state.steps() - started, now);
                return self.ask(keys[open.member], open.asker, *open.question);
            }
        };
        if let (Group::Pod(_), Decision::Place(plan)) = (&group, &decision) {
            self.warn_if_advice_is_ignored(key, plan, now);
        }
        let lacks_room = matches!(&decision, Decision::Refuse(refusal) if refusal.lacks_room());
        keys.iter().for_each(|&key| self.end_attempt(key, lacks_room, now));
        if has_turn {
            self.throttle.charge(&tenant, 0, now);
            self.work.push(Task::NextSearch);
        }
        match decision {
            Decision::Place(plan) => {
                self.throttle.pod_placed(now);
                self.carry_out(&group, &keys, plan, now);
            }
            Decision::Refuse(mut refusal) => {
                for (pod, &key) in group.pods().iter().zip(&keys) {
                    if self.planner.unreserve(pod, now).is_some() {
                        // What the pod gives back may be all that kept it from other nodes.
                        refusal.preemption = None;
                        self.work.push(Task::Unreserve(key));
                    }
                }
                let mut hint = refusal.retry_hint();
                if may_search {
                    hint = hint.or(self.planner.update_holds(&group, &refusal, now));
                } else {
                    self.wait_for_turn(key, &tenant);
                }
                // A search that finds victims is not charged: the pod's later searches end on its nominated node.
                if refusal.preemption_plan().is_none() {
                    self.throttle.charge(&tenant, self.planner.state.steps() - started, now);
                }
                self.report_victims(&group, &refusal);
                self.set_preemption(&keys, refusal.preemption_plan(), now);
                keys.into_iter().for_each(|key| self.refuse(key, &refusal, hint, now));
            }
        }
    }

    /// A pod is warned of requests that have no effect once, after its first attempt.
    fn end_attempt(&mut self, key: QueueKey, lacks_room: bool, now: Timestamp) {
        self.work.withdraw(Task::Decide(key));
        self.queue.unpark(key);
        self.teams.set_lacks_room(&mut self.queue, key, lacks_room);
        let Some(queued) = self.queue.get_mut(key) else { return };
        if queued.attempts == 0 {
            let event = |note| Action::Record(KubeEvent::request_ignored(&queued.pod, note, now));
            self.actions.extend(self.planner.warnings(&queued.pod).into_iter().map(event));
        }
        queued.attempts = queued.attempts.saturating_add(1);
        queued.answers.clear();
        queued.turn = SearchTurn::NotInLine;
    }

    /// Books a plan that needs no pod to leave. `keys` are those of the group's pods.
    fn carry_out(&mut self, group: &Group, keys: &[QueueKey], plan: Plan, now: Timestamp) {
        let mut placements = plan.placements.into_iter().peekable();
        for (pod, &key) in group.pods().iter().zip(keys) {
            self.end_plan(key, None);
            self.planner.state.nominate(&pod.key, None);
            let Some(placed) = placements.next_if(|placed| placed.pod.key == pod.key) else {
                self.work.push(Task::Decide(key));
                continue;
            };
            self.planner.state.take_kept_place(pod, &placed.node_name);
            self.book(key, placed, now);
            match group {
                // Nothing has changed since the decision, so there is no need to recheck it.
                Group::Pod(_) => self.take_bind_step(key, None, now),
                Group::Gang(_) => self.work.push(Task::Advance(key)),
            }
        }
    }

    fn refuse(&mut self, key: QueueKey, refusal: &Refusal, hint: RetryHint, now: Timestamp) {
        if let Some(since) = self.queue.get(key).map(|queued| queued.since)
            && (since..since + REPORT_WAIT_AFTER).contains(&now)
            && refusal.reasons().any(|reason| reason.is_brief)
        {
            self.park(key, hint.or(RetryHint::at(Some(since + REPORT_WAIT_AFTER))), now);
            return;
        }
        let retry = self.park(key, hint, now);
        let Some(queued) = self.queue.get_mut(key) else { return };
        queued.is_refused = true;
        queued.keep_message_until = Some(retry.min(now + UPDATE_NUMBERS_EVERY));
        let (profile, took) = (queued.pod.scheduler.clone(), SignedDuration::ZERO);
        self.actions.push(Action::Attempted { profile, result: AttemptResult::Unschedulable, took });
        let condition = match self.planner.state.nominations.get(&queued.pod.key).filter(|it| it.is_hold()) {
            Some(hold) => Condition::refusal(refusal).with_hold_on(&hold.node),
            None => Condition::refusal(refusal),
        };
        self.set_condition(key, condition, now);
    }

    /// Leaves a pod alone until the hint says to retry it. Returns the latest time of that retry.
    fn park(&mut self, key: QueueKey, hint: RetryHint, now: Timestamp) -> Timestamp {
        let retry = hint.expires.unwrap_or(Timestamp::MAX).min(now + RETRY_ANYWAY);
        self.queue.park(key, hint.retry_on);
        self.work.push_by(Task::Decide(key), retry);
        retry
    }

    /// After a bulk requeue, keeps the old message of a pod that still fits nowhere. Building one takes a second
    /// filter pass.
    fn still_unschedulable(&mut self, key: QueueKey, now: Timestamp) -> bool {
        let is_bulk = self.queue.is_bulk_requeue();
        let Some(queued) = self.queue.get_mut(key) else { return false };
        match queued.keep_message_until {
            Some(until)
                if is_bulk
                    && now < until
                    && queued.turn != SearchTurn::Granted
                    && self.planner.cannot_preempt(&queued.pod)
                    && self.planner.fits_nowhere(&queued.pod, now) =>
            {
                self.park(key, RetryHint { retry_on: ClusterEvents::all(), expires: Some(until) }, now);
                true
            }
            _ => {
                queued.keep_message_until = None;
                false
            }
        }
    }

    fn warn_if_advice_is_ignored(&mut self, key: QueueKey, plan: &Plan, now: Timestamp) {
        if let Some(queued) = self.queue.get(key)
            && let Some(advised) = queued.answers.iter().find_map(|(_, advice)| advice.choice.as_ref())
            && plan.placements.iter().all(|placed| placed.node_name != *advised)
        {
            let cause = format!("The advised node {advised} was passed over: the cluster had changed");
            self.actions.push(Action::Record(KubeEvent::advice_ignored(&queued.pod, cause, now)));
        }
    }

    /// Ends an attempt that has no booking with an error, and backs off.
    pub(super) fn retry_later(&mut self, key: QueueKey, condition: Condition, now: Timestamp) {
        self.queue.unpark(key);
        let Some(queued) = self.queue.get_mut(key) else { return };
        queued.is_refused = false;
        let pod = queued.pod.clone();
        let (profile, took) = (pod.scheduler.clone(), SignedDuration::ZERO);
        self.actions.push(Action::Attempted { profile, result: AttemptResult::Error, took });
        self.work.back_off(Task::Decide(key), now);
        self.work.push(Task::Unreserve(key));
        self.tell_gang_of_failure(&pod, now);
        self.set_condition(key, condition, now);
    }
}
