//! Building, inspecting and lifting the proxy's rules.

use super::state::{Fault, Matcher, RuleState, Shared};
use crate::eventually;

/// A rule that matches requests and has no fault yet.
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
    /// How many requests it matched, or how many replies and events it rewrote.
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
