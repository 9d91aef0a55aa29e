//! Putting a plugin's question to an outside server. Nothing is booked meanwhile, and only this pod waits.

use std::collections::BTreeSet;

use berth_model::Text;
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    Action, Engine, Inquiry, Notice,
    agenda::{Task, Ticket},
    report::Report,
};
use crate::{Advice, Question, Trouble};

/// By server.
#[derive(Default)]
pub(super) struct Lines(FxHashMap<Text, Line>);

#[derive(Default)]
struct Line {
    open_questions: usize,
    concurrency: usize,
    /// Their questions are made afresh when their turn comes, since the cluster will have changed.
    waiting: BTreeSet<Ticket>,
}

impl Engine {
    pub(super) fn ask(&mut self, ticket: Ticket, plugin: usize, question: Question) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let line = self.lines.0.entry(question.server.name.clone()).or_default();
        line.concurrency = question.server.concurrency;
        if line.open_questions >= line.concurrency {
            line.waiting.insert(ticket);
            return;
        }
        line.open_questions += 1;
        pending.is_asking = true;
        let inquiry =
            Inquiry { pod: pending.pod.clone(), server: question.server.name.clone(), ticket, plugin };
        self.actions.push(Action::Ask(inquiry, question));
    }

    pub(super) fn answered(&mut self, inquiry: Inquiry, mut advice: Advice, now: Timestamp) {
        let Inquiry { pod, server, ticket, plugin } = inquiry;
        self.lines.0.entry(server).and_modify(|line| line.open_questions -= 1);
        self.agenda.push(Task::NextInLine);
        let Some(pending) = self.queue.get(ticket) else { return };
        pending.is_asking = false;
        match advice.trouble.take() {
            Some(Trouble::Fatal(cause)) => {
                pending.advice.clear();
                return self.retry_later(ticket, Report::error(cause), now);
            }
            Some(Trouble::Ignored(cause)) => {
                self.actions.push(Action::Notice(Notice::advice_ignored(&pod, cause, now)))
            }
            None => {}
        }
        pending.advice.push((plugin, advice));
        self.agenda.push(Task::Decide(ticket));
    }

    /// Gives one waiting pod its turn. It may no longer need the server, so this goes on until each line is busy.
    pub(super) fn next_in_line(&mut self, now: Timestamp) {
        let has_room = |line: &&mut Line| !line.waiting.is_empty() && line.open_questions < line.concurrency;
        if let Some(ticket) =
            self.lines.0.values_mut().find(has_room).and_then(|line| line.waiting.pop_first())
        {
            self.agenda.push(Task::NextInLine);
            self.decide(ticket, now);
        }
    }
}
