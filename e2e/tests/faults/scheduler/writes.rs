//! What becomes of a write between the engine and the server.

use std::ops::RangeInclusive;

use berth_engine::{Event, Outcome, Request, Write};

use crate::{
    invariants::{Invariant, Sender},
    storm::Fault,
    world::{Millis, World},
};

/// No write lands later than this after it was sent.
pub(super) const SERVER_TIMEOUT: Millis = 10_000;
const PROMPT: RangeInclusive<Millis> = 1..=20;
/// From a broken connection to the client's own deadline.
const GIVING_UP: [RangeInclusive<Millis>; 2] = [PROMPT, 12_000..=12_000];

fn describe(request: &Request) -> String {
    let (_, key, version) = request.target();
    let what = match request {
        Request::Bind { node, .. } => format!("bind to {node}"),
        Request::Condition { reason, message, .. } => format!("{reason}: {message}"),
        Request::MarkVictim { .. } => "mark as a victim".into(),
        Request::Delete { .. } => "delete".into(),
        Request::Patch(patch) => patch.body["metadata"].to_string(),
    };
    format!("{} v{version} {what}", key.name)
}

fn unknown() -> Outcome {
    Outcome::Unknown("the connection was closed".into())
}

impl World {
    pub(super) fn send(&mut self, write: Write, is_last: bool) {
        self.narrate(|| format!("  sent: {}", describe(&write.request)));
        let sender = self.note_departure(&write.request);
        let (id, request) = (sender.process, write.request.clone());
        // Half of the slow ones land while a process that has just restarted is busiest.
        let slow = 1..=if self.rng.bool() { SERVER_TIMEOUT } else { 1000 };
        let giving_up = GIVING_UP[usize::from(self.one_in(4))].clone();

        self.interfere_with(request.target().1);
        if self.swallows(&request) {
            self.reply(id, write, Outcome::Done, PROMPT);
        } else if self.strikes(Fault::RefusedWrite, 10) {
            self.reply(id, write, Outcome::Refused("too many requests (HTTP 429)".into()), PROMPT);
        } else if self.strikes(Fault::DroppedWrite, 10) {
            self.reply(id, write, unknown(), giving_up);
        } else if self.strikes(Fault::DroppedReply, 10) {
            self.after(PROMPT, move |world| _ = world.land(request, &sender));
            self.reply(id, write, unknown(), giving_up);
        } else if is_last || self.strikes(Fault::StragglingWrite, 8) {
            self.after(slow, move |world| _ = world.land(request, &sender));
            self.reply(id, write, unknown(), PROMPT);
        } else {
            let mut delay = if self.strikes(Fault::SlowWrite, 5) { slow } else { PROMPT };
            if self.strikes(Fault::DuplicatedWrite, 10) {
                let (request, sender) = (request.clone(), sender.clone());
                self.after(PROMPT, move |world| _ = world.land(request, &sender));
                delay = PROMPT.end() + 1..=1000;
            }
            self.after(delay, move |world| {
                let outcome = world.land(request, &sender);
                let delay = if world.strikes(Fault::SlowWrite, 10) { 1..=2000 } else { PROMPT };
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
            self.breach(Invariant::OneWriteAtATime, describe(request));
        }
        let sender = self.check_decision(request);
        decided.unwrap_or_else(|| {
            if let (Request::Bind { .. }, Some(process)) = (request, &mut self.process) {
                process.decisions.insert(version.clone(), sender.clone());
            }
            sender
        })
    }

    fn land(&mut self, mut request: Request, sender: &Sender) -> Outcome {
        self.tamper_with_request(&mut request);
        let outcome = self.serve(&request);
        self.narrate(|| {
            format!("landed from process {}: {} {outcome:?}", sender.process, describe(&request))
        });
        if let (Request::Bind { pod, node, .. }, Outcome::Done) = (&request, &outcome) {
            self.check_binding(&pod.key.name, node, sender);
        }
        outcome
    }

    fn reply(&mut self, id: u32, write: Write, outcome: Outcome, delay: RangeInclusive<Millis>) {
        self.after(delay, move |world| {
            let Some(process) = world.living(id) else { return };
            let (kind, key, _) = write.request.target();
            process.in_flight.remove(&(kind, key.clone()));
            world.narrate(|| format!("  heard: {} {outcome:?}", describe(&write.request)));
            world.tell_engine(Event::Written(write, outcome));
        });
    }
}
