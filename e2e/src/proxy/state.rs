//! What the proxy's connections share: the requests so far, and the rules in force.

use std::collections::HashSet;

use serde_json::Value;
use tokio::sync::watch;

/// A request that reached the proxy, whether or not it was forwarded.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub method: String,
    /// The path and the query.
    pub uri: String,
    /// Null if it had none.
    pub body: Value,
}

impl Recorded {
    pub(super) fn path(&self) -> &str {
        self.uri.split_once('?').map_or(&self.uri, |(path, _)| path)
    }

    pub(super) fn is_watch(&self) -> bool {
        self.uri.contains("watch=true")
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) requests: Vec<Recorded>,
    pub(super) rules: Vec<RuleState>,
    /// How often the watches were cut. A watch ends when this changes.
    pub(super) cuts: usize,
    /// Paths whose open or next watch ends with 410.
    pub(super) expired: HashSet<String>,
}

/// Held requests and open watches subscribe to this, and look again at every change.
pub(super) type Shared = watch::Sender<State>;

#[derive(Debug)]
pub(super) struct Matcher {
    pub(super) method: String,
    pub(super) uri: String,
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
    pub(super) matcher: Matcher,
    pub(super) fault: Fault,
    pub(super) limit: Option<usize>,
    pub(super) hits: usize,
    pub(super) lifted: bool,
}

impl RuleState {
    pub(super) fn applies_to(&self, request: &Recorded) -> bool {
        !self.lifted && self.limit != Some(self.hits) && self.matcher.matches(request)
    }
}

impl State {
    /// Records a request, and returns the index and the fault of the first rule that matches it.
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

    /// Applies the rewrite rules to a reply's text. Decoding and encoding its JSON would reorder the keys.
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
