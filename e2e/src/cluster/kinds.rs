//! Where the API server serves each kind.

use std::collections::HashMap;

use tokio::sync::Mutex;

/// The kinds discovered so far, by the API version asked for, if any, and name.
pub(super) type Kinds = Mutex<HashMap<(Option<String>, String), Kind>>;

#[derive(Clone)]
pub(super) struct Kind {
    /// Such as `/apis/apps/v1`.
    pub(super) root: String,
    pub(super) plural: String,
    pub(super) namespaced: bool,
}

impl Kind {
    pub(super) fn collection(&self, namespace: Option<&str>) -> String {
        match namespace {
            Some(namespace) if self.namespaced => {
                format!("{}/namespaces/{namespace}/{}", self.root, self.plural)
            }
            _ => format!("{}/{}", self.root, self.plural),
        }
    }
}
