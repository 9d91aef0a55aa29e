//! What the proxy does to which requests.

use super::{Recorded, Shared, State};
use crate::eventually;

#[derive(Debug)]
pub(super) struct Matcher {
    method: String,
    uri: String,
}

impl Matcher {
    pub(super) fn new(method: &str, uri: &str) -> Self {
        Self { method: method.to_owned(), uri: uri.to_owned() }
    }

    pub(super) fn matches(&self, request: &Recorded) -> bool {
        request.uri.contains(&self.uri)
            && match self.method.as_str() {
                "*" => true,
                "WATCH" => request.is_watch(),
                method => method == request.method,
            }
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Fault {
    Hold,
    DropRequest,
    DropReply,
    Answer(u16),
    Rewrite { from: String, to: String },
}

pub(super) struct RuleState {
    matcher: Matcher,
    fault: Fault,
    limit: Option<usize>,
    hits: usize,
    pub(super) lifted: bool,
}

impl RuleState {
    fn applies_to(&self, request: &Recorded) -> bool {
        !self.lifted && self.limit != Some(self.hits) && self.matcher.matches(request)
    }
}

impl State {
    /// Records a request, and returns the index and the fault of the rule that takes it.
    pub(super) fn receive(&mut self, request: &Recorded) -> Option<(usize, Fault)> {
        self.requests.push(request.clone());
        let takes =
            |rule: &RuleState| rule.applies_to(request) && !matches!(rule.fault, Fault::Rewrite { .. });
        let index = self.rules.iter().position(takes)?;
        self.rules[index].hits += 1;
        Some((index, self.rules[index].fault.clone()))
    }

    pub(super) fn holds(&self, request: &Recorded) -> bool {
        self.rules.iter().any(|rule| rule.fault == Fault::Hold && rule.applies_to(request))
    }

    /// Works on text, because decoding and encoding JSON would reorder its keys.
    pub(super) fn rewrite(&mut self, request: &Recorded, mut reply: String) -> String {
        for rule in self.rules.iter_mut().filter(|rule| rule.applies_to(request)) {
            if let Fault::Rewrite { from, to } = &rule.fault
                && reply.contains(from)
            {
                reply = reply.replace(from, to);
                rule.hits += 1;
            }
        }
        reply
    }
}

/// A choice of requests that still lacks its fault.
#[must_use]
pub struct RuleBuilder {
    state: Shared,
    matcher: Matcher,
    limit: Option<usize>,
}

impl RuleBuilder {
    pub(super) fn new(state: Shared, matcher: Matcher) -> Self {
        Self { state, matcher, limit: None }
    }

    /// Applies the rule only this often.
    pub fn times(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Keeps requests back until the rule is lifted. They then reach the server even if their sender is gone.
    /// On a watch that is already open, it keeps the events back.
    pub fn hold(self) -> Rule {
        self.install(Fault::Hold)
    }

    /// Closes the connection; the server sees nothing.
    pub fn drop_request(self) -> Rule {
        self.install(Fault::DropRequest)
    }

    /// Lets the server act, then closes the connection.
    pub fn drop_reply(self) -> Rule {
        self.install(Fault::DropReply)
    }

    /// Answers with a failure `Status`; the server sees nothing.
    pub fn answer(self, status: u16) -> Rule {
        self.install(Fault::Answer(status))
    }

    /// Replaces text in replies and in watch events.
    pub fn rewrite(self, from: &str, to: &str) -> Rule {
        self.install(Fault::Rewrite { from: from.to_owned(), to: to.to_owned() })
    }

    fn install(self, fault: Fault) -> Rule {
        let Self { state, matcher, limit } = self;
        let mut index = 0;
        state.send_modify(|state| {
            index = state.rules.len();
            state.rules.push(RuleState { matcher, fault, limit, hits: 0, lifted: false });
        });
        Rule { state, index }
    }
}

/// A rule in force. It stays so until it is lifted, even if this handle is dropped.
pub struct Rule {
    state: Shared,
    index: usize,
}

impl Rule {
    /// How many requests it took, or how many replies and events it rewrote.
    pub fn hits(&self) -> usize {
        self.state.borrow().rules[self.index].hits
    }

    /// Waits until it has at least `count` hits.
    pub async fn hit(&self, count: usize) {
        let what = format!("{count} requests for {:?}", self.state.borrow().rules[self.index].matcher);
        eventually(&what, || async { self.hits() >= count }).await;
    }

    /// Ends the rule, and releases what it holds.
    pub fn lift(&self) {
        self.state.send_modify(|state| state.rules[self.index].lifted = true);
    }
}
