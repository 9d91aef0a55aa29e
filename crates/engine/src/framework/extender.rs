//! Requests to extenders, and what their answers mean for a cycle.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use berth_model::Text;
use serde_json::{Map, Value};

use super::reason::Reason;

pub struct Server {
    /// For messages and metrics.
    pub name: Text,
    pub url: String,
    /// How to trust it and prove who we are, as a kubeconfig's `cluster` and `user`.
    pub cluster: Map<String, Value>,
    pub user: Map<String, Value>,
    pub deadline: Duration,
    /// How many questions it gets at one time.
    pub concurrency: usize,
}

/// One HTTP POST.
pub struct Question {
    pub server: Arc<Server>,
    pub path: String,
    pub content_type: &'static str,
    pub body: Body,
    pub read: ReadReply,
}

/// Turns the reply's body, or the cause of a failure, into an answer.
type ReadReply = Box<dyn FnOnce(Result<&[u8], String>) -> Advice + Send>;

pub enum Body {
    Text(String),
    /// The pod's whole JSON goes between the two. The engine keeps only a part of the pod, so the caller fetches it.
    AroundPod(String, String),
}

/// Leaves out the body and the credentials.
impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Question({} {})", self.server.name, self.path)
    }
}

/// An answer. It names nodes, since indexes may be reused before it arrives.
#[derive(Debug, Default)]
pub struct Advice {
    pub filter_result: Option<FilterResult>,
    /// Added to the weighted sum.
    pub scores: Vec<(Text, f64)>,
    /// The node to take whatever the scores are, if the pod still fits there.
    pub choice: Option<Text>,
    pub error: Option<ExtenderError>,
}

#[derive(Debug, Default)]
pub struct FilterResult {
    pub passed: HashSet<Text>,
    pub failed: Vec<(Reason, Vec<Text>)>,
}

#[derive(Debug)]
pub enum ExtenderError {
    /// The attempt goes on without this server, and the pod is told so.
    Ignored(String),
    /// The attempt ends in an error.
    Fatal(String),
}

impl Advice {
    pub fn error(error: ExtenderError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}
