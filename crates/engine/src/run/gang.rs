//! A gang's turn in the queue: its members are booked in one step, or refused in one.

use std::sync::Arc;

use berth_model::{Key, Pod};
use jiff::Timestamp;

use super::{
    Action, Engine,
    agenda::{Task, Ticket},
    attempt::RETRY_ANYWAY,
    report::Report,
};
use crate::{
    Changes,
    cycle::{Muster, Setback},
};

impl Engine {
    /// `turn` is the ticket of the member that came up.
    pub(super) fn decide_gang(&mut self, turn: Ticket, muster: &Muster, now: Timestamp) {
        let tickets = self.tickets_of(&muster.waiting);
        // A member that backs off, or awaits an answer, brings the whole gang up when it returns.
        self.queue.refused.insert(turn, Changes::OBJECT);
        self.agenda.push_by(Task::Decide(turn), now + RETRY_ANYWAY);
        let is_away = |&ticket: &Ticket| {
            self.agenda.is_held(Task::Decide(ticket))
                || self.queue.peek(ticket).is_some_and(|it| it.is_asking)
        };
        if tickets.len() != muster.waiting.len() || tickets.iter().any(is_away) {
            return;
        }

        self.actions.push(Action::Decided);
        let advice = tickets.iter().map(|&ticket| self.queue.peek(ticket).map_or(&[][..], |it| &it.advice));
        let outcome = match self.planner.seat_gang(muster, Some(&advice.collect::<Vec<_>>()), now) {
            Err(Setback::Ask { member, plugin, question }) => {
                return self.ask(tickets[member], plugin, *question);
            }
            Err(Setback::Refused(refusal)) => Err(refusal),
            Ok(seats) => Ok(seats),
        };
        for &ticket in &tickets {
            self.agenda.withdraw(Task::Decide(ticket));
            self.queue.refused.remove(&ticket);
            if let Some(pending) = self.queue.get(ticket) {
                pending.attempts = pending.attempts.saturating_add(1);
                pending.advice.clear();
            }
        }
        match outcome {
            Ok(seats) => {
                for (&ticket, seat) in tickets.iter().zip(seats) {
                    self.follow_plan(ticket, None);
                    let Some((node, assignment)) = seat else {
                        self.agenda.push(Task::Decide(ticket));
                        continue;
                    };
                    self.book(ticket, node, assignment, now);
                    self.agenda.push(Task::Advance(ticket));
                }
            }
            Err(refusal) => {
                self.reconsider_holds(&muster.waiting, muster.missing(), &refusal, now);
                tickets.into_iter().for_each(|ticket| self.refuse(ticket, &refusal, now));
            }
        }
    }

    pub(super) fn tickets_of(&self, pods: &[Arc<Pod>]) -> Vec<Ticket> {
        pods.iter().filter_map(|pod| self.queue.ticket(&pod.key)).collect()
    }

    /// A member came, went, or won or lost its room, so the others look again.
    pub(super) fn regroup(&mut self, gang: &Key) {
        for member in self.planner.state.cluster.members(gang) {
            let Some(ticket) = self.queue.ticket(&member.key) else { continue };
            let task = if self.queue.booked.contains(&ticket) { Task::Advance } else { Task::Decide };
            self.agenda.push(task(ticket));
        }
    }

    /// Tells the rest of a gang that cannot start while this member backs off.
    pub(super) fn tell_gang_of_failure(&mut self, failed: &Pod, now: Timestamp) {
        let Some(muster) = self.planner.muster(failed).filter(|muster| muster.missing() > 0) else { return };
        let booked = muster.booked.into_iter().map(|booking| booking.pod);
        let members: Vec<_> = muster.waiting.into_iter().chain(booked).collect();
        let message =
            format!("The pod waits for {} of its gang, whose last attempt failed.", failed.key.name);
        for ticket in self.tickets_of(&members) {
            if !self.agenda.is_held(Task::Decide(ticket)) {
                self.tell(ticket, Report::wait(message.clone()), now);
            }
        }
    }
}
