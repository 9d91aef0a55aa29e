//! A failed request as one line for an operator: the server's message, or why it was not reached.

use std::fmt;

use berth_model::protobuf::{self, Message, schema};
use http::StatusCode;
use serde::Deserialize;

const LONGEST_CAUSE: usize = 600;

#[derive(Debug)]
pub struct ApiError {
    /// The HTTP status, or `None` if the server was not reached.
    pub code: Option<u16>,
    cause: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    code: u16,
}

impl Status {
    fn read(body: &[u8]) -> Option<Self> {
        match protobuf::unwrap(body) {
            Ok(status) => Self::deserialize(Message::new(status, &schema::STATUS)).ok(),
            Err(_) => serde_json::from_slice(body).ok(),
        }
    }
}

impl ApiError {
    pub(super) fn unreached(cause: String) -> Self {
        Self { code: None, cause }
    }

    pub(crate) fn refusal(status: StatusCode, body: &[u8]) -> Self {
        // The body of a 429 is plain text, not a `Status`.
        let message =
            Status::read(body).map_or_else(|| String::from_utf8_lossy(body).into(), |it| it.message);
        let cause = match message.trim() {
            page if page.is_empty() || page.starts_with('<') => "the reply is not that of an API server",
            message => &message[..message.floor_char_boundary(LONGEST_CAUSE)],
        };
        Self { code: Some(status.as_u16()), cause: cause.into() }
    }

    /// The error with which the server ends a watch.
    pub(crate) fn of_watch(status: &[u8]) -> Self {
        let code = Status::read(status).and_then(|status| StatusCode::from_u16(status.code).ok());
        Self::refusal(code.unwrap_or(StatusCode::OK), status)
    }

    /// Whether authentication or RBAC refused the request. Admission also answers 403, but for one object only, so
    /// this looks for RBAC's wording.
    pub(crate) fn is_denial(&self) -> bool {
        self.code == Some(401) || (self.code == Some(403) && self.cause.contains("\" cannot "))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.code.map_or(Ok(()), |code| write!(f, " (HTTP {code})"))
    }
}
