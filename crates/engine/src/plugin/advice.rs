//! Questions for servers outside the cluster's API, and what their answers mean for a cycle.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use berth_model::Text;
use serde_json::{Map, Value};

use crate::Reason;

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

/// Gets the reply's body, or why there is none.
type ReadReply = Box<dyn FnOnce(Result<&[u8], String>) -> Advice + Send>;

pub enum Body {
    Text(String),
    /// The pod's whole JSON goes between the two. The engine keeps too little of it, so it is fetched.
    AroundPod(String, String),
}

/// Leaves out the body and the credentials.
impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Question({} {})", self.server.name, self.path)
    }
}

/// An answer. It names nodes, since indexes may be reused while a server thinks.
#[derive(Debug, Default)]
pub struct Advice {
    pub mask: Option<Mask>,
    /// Added to the weighted sum.
    pub scores: Vec<(Text, f64)>,
    /// Beats every score, if that node still fits.
    pub choice: Option<Text>,
    pub trouble: Option<Trouble>,
}

#[derive(Debug, Default)]
pub struct Mask {
    pub passed: HashSet<Text>,
    pub failed: Vec<(Reason, Vec<Text>)>,
}

#[derive(Debug)]
pub enum Trouble {
    /// The attempt goes on without this server, and the pod is told so.
    Ignored(String),
    /// The attempt ends in an error.
    Fatal(String),
}

impl Advice {
    pub fn trouble(trouble: Trouble) -> Self {
        Self { trouble: Some(trouble), ..Self::default() }
    }
}
