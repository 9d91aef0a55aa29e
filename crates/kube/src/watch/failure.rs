//! Why a list or a watch ended.

use crate::client::errors::describe;

pub(super) struct Failure {
    pub(super) cause: String,
    /// Set for 410 Gone: our `resourceVersion` has expired, which only calls for a new list.
    pub(super) is_routine: bool,
    pub(super) is_forbidden: bool,
}

impl Failure {
    pub(super) fn new(cause: &str) -> Self {
        Self { cause: cause.into(), is_routine: false, is_forbidden: false }
    }

    pub(super) fn silence() -> Self {
        Self::new("the server did not answer")
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let has_code = |code| matches!(&error, kube::Error::Api(status) if status.code == code);
        Self { cause: describe(&error), is_routine: has_code(410), is_forbidden: has_code(403) }
    }
}
