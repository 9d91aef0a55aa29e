//! The network between the engine and the server: it delays, drops and duplicates writes.

use std::ops::RangeInclusive;

use berth_engine::{Event, Outcome, Request, Write};

use crate::{
    state::{Fault, Invariant, Millis, Sender},
    world::World,
};

/// No write is applied later than this after it was sent.
pub(super) const SERVER_TIMEOUT: Millis = 10_000;
const PROMPT: RangeInclusive<Millis> = 1..=20;
/// How long the client takes to report a lost write: promptly for a broken connection, or else at its own deadline.
const CLIENT_TIMEOUTS: [RangeInclusive<Millis>; 2] = [PROMPT, 12_000..=12_000];

fn describe(request: &Request) -> String {
    let (_, key, version) = request.target();
    let what = match request {
        Request::Bind { node, .. } => format!("bind to {node}"),
        Request::Condition { reason, message, .. } => format!("{reason}: {message}"),
        Request::MarkVictim { .. } => "mark as a victim".into(),
        Request::Delete { .. } => "delete".into(),
        Request::Evict { .. } => "evict".into(),
        Request::Patch(patch) => patch.body.to_string(),
    };
    format!("{} v{version} {what}", key.name)
}

fn unknown() -> Outcome {
    Outcome::Unknown("the connection was closed".into())
}

impl World {
    pub(super) fn send(&mut self, write: Write, is_last: bool) {
        self.log(|| format!("  sent: {}", describe(&write.request)));
        let sender = self.note_departure(&write.request);
        let (id, request) = (sender.process, write.request.clone());
        // Half of the slow writes arrive within a second, when a process that has just restarted is busiest.
        let slow = 1..=if self.rng.bool() { SERVER_TIMEOUT } else { 1000 };
        let giving_up = CLIENT_TIMEOUTS[usize::from(self.one_in(4))].clone();

        self.interfere_with(request.target().1);
        if self.swallows(&request) {
            self.reply(id, write, Outcome::Done, PROMPT);
        } else if self.injects(Fault::RefusedWrite, 10) {
            self.reply(id, write, Outcome::Refused("too many requests (HTTP 429)".into()), PROMPT);
        } else if self.injects(Fault::DroppedWrite, 10) {
            self.reply(id, write, unknown(), giving_up);
        } else if self.injects(Fault::DroppedReply, 10) {
            self.after(PROMPT, move |world| _ = world.land(request, &sender));
            self.reply(id, write, unknown(), giving_up);
        } else if is_last || self.injects(Fault::StragglingWrite, 8) {
            self.after(slow, move |world| _ = world.land(request, &sender));
            self.reply(id, write, unknown(), PROMPT);
        } else {
            let mut delay = if self.injects(Fault::SlowWrite, 5) { slow } else { PROMPT };
            if self.injects(Fault::DuplicatedWrite, 10) {
                let (request, sender) = (request.clone(), sender.clone());
                self.after(PROMPT, move |world| _ = world.land(request, &sender));
                delay = PROMPT.end() + 1..=1000;
            }
            self.after(delay, move |world| {
                let outcome = world.land(request, &sender);
                let delay = if world.injects(Fault::SlowWrite, 10) { 1..=2000 } else { PROMPT };
                world.reply(id, write, outcome, delay);
            });
        }
    }

    fn note_departure(&mut self, request: &Request) -> Sender {
        let (kind, key, version) = request.target();
        let process = self.process.as_mut().expect("only a living process writes");
        let is_only = process.in_flight.insert((kind, key.clone()));
        let decided = process.decisions.get(version).filter(|first| first.is_repeated_by(request)).cloned();
        if !is_only {
            self.violate(Invariant::OneWriteAtATime, describe(request));
        }
        self.check_eviction(request);
        let sender = self.check_decision(request);
        decided.unwrap_or_else(|| {
            if let (Request::Bind { .. }, Some(process)) = (request, &mut self.process) {
                process.decisions.insert(version.clone(), sender.clone());
            }
            sender
        })
    }

    fn land(&mut self, mut request: Request, sender: &Sender) -> Outcome {
        let is_over_budget = matches!(&request, Request::Evict { pod } if self.is_budget_spent_for(pod));
        self.tamper_with_request(&mut request);
        let outcome = self.serve(&request);
        if is_over_budget && outcome == Outcome::Done {
            self.violate(Invariant::MovesKeepBudgets, describe(&request));
        }
        self.log(|| format!("landed from process {}: {} {outcome:?}", sender.process, describe(&request)));
        if let (Request::Bind { pod, node, .. }, Outcome::Done) = (&request, &outcome) {
            self.check_binding(&pod.key.name, node, sender);
        }
        if let (Request::Patch(patch), Outcome::Done) = (&request, &outcome) {
            self.tamper_with_claim(patch);
            self.count_claim_write(patch);
        }
        self.check_claims();
        outcome
    }

    fn reply(&mut self, id: u32, write: Write, outcome: Outcome, delay: RangeInclusive<Millis>) {
        self.after(delay, move |world| {
            let Some(process) = world.live_process(id) else { return };
            let (kind, key, _) = write.request.target();
            process.in_flight.remove(&(kind, key.clone()));
            world.log(|| format!("  heard: {} {outcome:?}", describe(&write.request)));
            world.send_to_engine(Event::Written(write, outcome));
        });
    }
}
