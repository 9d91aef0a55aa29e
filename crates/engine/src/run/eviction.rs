//! Carrying out a preemption: keeping the room, and removing the victims.

use std::sync::Arc;

use berth_model::{Kind, Pod};
use jiff::Timestamp;

use super::{
    Action, Engine, Notice, Outcome, Request,
    agenda::{Task, Ticket},
    report::Report,
};
use crate::{Plan, state::Nomination};

impl Engine {
    /// Keeps the plan's room for the pod and starts evicting; with no plan, gives both up.
    pub(super) fn follow_plan(&mut self, ticket: Ticket, plan: Option<&Plan>) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let pod = pending.pod.clone();
        pending.victims = plan.map(|plan| plan.victims.clone()).unwrap_or_default();
        let nomination = plan.map(|plan| Nomination {
            pod: Arc::new(plan.assignment.applied_to(&pod)),
            node: plan.node.clone(),
            is_hold: false,
        });
        self.planner.state.nominate(&pod.key, nomination);
        let Some(plan) = plan else { return };

        // Lesser pods that were promised room there must look again.
        let outranked = self
            .planner
            .state
            .nominations
            .values()
            .filter(|other| other.node == plan.node && other.pod.spec.priority < pod.spec.priority);
        for ticket in outranked.filter_map(|other| self.queue.ticket(&other.pod.key)) {
            self.agenda.push(Task::Decide(ticket));
        }
        // A pod that is only booked loses its booking, not its life.
        for victim in plan.victims.iter().filter(|victim| victim.node.is_none()) {
            if let Some(victim) = self.queue.ticket(&victim.key) {
                self.release(victim);
                self.agenda.push(Task::Decide(victim));
            }
        }
        self.agenda.push(Task::Evict(ticket));
    }

    /// Marks each victim, then deletes it. One write a step.
    pub(super) fn evict(&mut self, ticket: Ticket, now: Timestamp) {
        let task = Task::Evict(ticket);
        let Some(pending) = self.queue.get(ticket) else { return };
        let cluster = self.planner.cluster();
        let still_there = |victim: &Arc<Pod>| {
            let pod = cluster.pod(&victim.key)?;
            let runs = pod.uid == victim.uid
                && victim.node.is_some()
                && pod.deletion.is_none()
                && !pod.is_finished();
            runs.then(|| pod.clone())
        };
        pending.victims = pending.victims.iter().filter_map(still_there).collect();
        let (victims, scheduler) = (pending.victims.clone(), pending.pod.scheduler.clone());
        if let Some(pod) =
            victims.into_iter().find(|victim| self.may_write(Kind::POD, &victim.key, task, now))
        {
            let message = format!("{scheduler}: preempting to accommodate a higher priority pod");
            self.send(
                if pod.preempted {
                    Request::Delete { pod }
                } else {
                    Request::MarkVictim { pod, message, since: now }
                },
                task,
            );
            self.agenda.push(task);
        }
    }

    pub(super) fn eviction_written(
        &mut self,
        ticket: Ticket,
        request: Request,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(pending) = self.queue.get(ticket) else { return };
        match (request, outcome) {
            (Request::Delete { pod }, Outcome::Done) => {
                let note = format!(
                    "Preempted by pod {} on node {}",
                    pending.pod.uid,
                    pod.node.as_deref().unwrap_or_default()
                );
                let notice = Notice::new(&pod, "Preempted", "Preempting", note, now);
                self.actions.push(Action::Notice(Notice { related: Some(pending.pod.clone()), ..notice }));
            }
            (_, Outcome::Done | Outcome::Stale(_)) => {}
            // The plan may be out of date by the time that the server relents, so the pod starts over.
            (_, Outcome::Refused(cause) | Outcome::Unknown(cause)) => {
                pending.victims.clear();
                self.retry_later(ticket, Report::error(format!("Preempting failed: {cause}")), now);
            }
        }
    }
}
