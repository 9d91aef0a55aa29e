//! Telling a pod why it waits: its `PodScheduled` condition and a `FailedScheduling` event.

use berth_model::Kind;
use jiff::{SignedDuration, Timestamp};

use super::{
    Action, Cause, Engine, Notice, Outcome, Request,
    agenda::{Task, Ticket},
    attempt::RETRY_ANYWAY,
};
use crate::{Refusal, state::HOLD_NOTICE};

/// How often a message is rewritten when only its numbers have changed.
pub(super) const RENUMBER_EVERY: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Report {
    reason: &'static str,
    plugin: &'static str,
    message: String,
    /// Equal for two reports that differ only in their numbers.
    gist: String,
}

const ERROR: &str = "SchedulerError";
/// Autoscalers buy nodes for `Unschedulable` pods, so a pod that only has to be patient gets this reason.
const WAITING: &str = "Waiting";

impl Report {
    pub(super) fn refusal(refusal: &Refusal) -> Self {
        let reason = if refusal.is_wait() { WAITING } else { "Unschedulable" };
        Self { reason, plugin: refusal.last_plugin(), message: refusal.to_string(), gist: refusal.gist() }
    }

    pub(super) fn with_hold_on(self, node: &str) -> Self {
        let notice = format!(" {HOLD_NOTICE} on {node} as that frees up.");
        Self { message: self.message + &notice, gist: self.gist + &notice, ..self }
    }

    pub(super) fn wait(message: String) -> Self {
        Self { reason: WAITING, plugin: "", gist: message.clone(), message }
    }

    pub(super) fn error(message: String) -> Self {
        Self { reason: ERROR, plugin: "", gist: message.clone(), message }
    }
}

#[derive(Default)]
pub(super) struct Status {
    unsent: Option<Report>,
    told: Option<Told>,
}

/// The last report that was sent, and its event.
struct Told {
    report: Report,
    first: Timestamp,
    last: Timestamp,
    count: u32,
}

impl Status {
    pub(super) fn cause(&self) -> Cause {
        let latest = self.unsent.as_ref().or(self.told.as_ref().map(|told| &told.report));
        latest.map_or(Cause::QUEUED, |&Report { reason, plugin, .. }| Cause { reason, plugin })
    }

    /// Drops a report that has been overtaken by progress. An error is still worth telling.
    pub(super) fn withdraw(&mut self) {
        self.unsent.take_if(|report| report.reason != ERROR);
    }

    /// Has the last report sent again, unless there is a newer one.
    pub(super) fn repeat(&mut self) {
        if self.unsent.is_none() {
            self.unsent = self.told.as_ref().map(|told| told.report.clone());
        }
    }

    /// When a report that only renumbers the last one may be sent.
    fn due(&self, report: &Report, now: Timestamp) -> Option<Timestamp> {
        let told =
            self.told.as_ref().filter(|told| told.report.gist == report.gist && told.report != *report)?;
        // The clock may have been set back.
        (told.last <= now).then(|| told.last + RENUMBER_EVERY)
    }

    /// Records a report as told. Returns its entry if that calls for an event.
    fn record(&mut self, report: &Report, now: Timestamp) -> Option<&Told> {
        match &mut self.told {
            // Events expire, so one that stays true is repeated now and then.
            Some(told) if told.report == *report && now < told.last + RETRY_ANYWAY => return None,
            Some(told) if told.report == *report => {
                (told.last, told.count) = (now, told.count.saturating_add(1))
            }
            told => *told = Some(Told { report: report.clone(), first: now, last: now, count: 1 }),
        }
        self.told.as_ref()
    }
}

impl Engine {
    pub(super) fn tell(&mut self, ticket: Ticket, report: Report, now: Timestamp) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let due = pending.status.due(&report, now).unwrap_or(now);
        pending.status.unsent = Some(report);
        self.agenda.push_by(Task::Report(ticket), due);
    }

    pub(super) fn report(&mut self, ticket: Ticket, now: Timestamp) {
        let task = Task::Report(ticket);
        let Some(pending) = self.queue.get(ticket) else { return };
        let Some(report) = pending.status.unsent.clone() else { return };
        if let Some(due) = pending.status.due(&report, now).filter(|&due| now < due) {
            return self.agenda.push_by(task, due);
        }
        let pod = pending.pod.clone();
        if !self.writes.is_free(Kind::POD, &pod.key, task, now, &mut self.agenda) {
            return;
        }
        pending.status.unsent = None;
        if let Some(told) = pending.status.record(&report, now) {
            let notice =
                Notice::new(&pod, "FailedScheduling", "Scheduling", report.message.clone(), told.first);
            let series = (told.count > 1).then_some((told.count, now));
            self.actions.push(Action::Notice(Notice { warning: true, series, ..notice }));
        }
        let Report { reason, message, .. } = report;
        let shown = pod.scheduled.as_ref().filter(|condition| !condition.holds);
        let nominated =
            self.planner.state.nominations.get(&pod.key).map(|nomination| nomination.node.clone());
        if nominated != pod.nominated
            || shown.is_none_or(|shown| shown.reason != reason || shown.message != message)
        {
            let since = shown.and_then(|shown| shown.since).unwrap_or(now);
            self.send(Request::Condition { pod, reason, message, since, nominated }, task);
        }
    }

    pub(super) fn report_written(&mut self, ticket: Ticket, outcome: &Outcome, now: Timestamp) {
        let task = Task::Report(ticket);
        let Some(pending) = self.queue.get(ticket) else { return };
        if *outcome == Outcome::Done {
            return self.agenda.succeeded(task);
        }
        pending.status.repeat();
        if !matches!(outcome, Outcome::Stale(_)) {
            self.agenda.back_off(task, now);
        }
    }
}
