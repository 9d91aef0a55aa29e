//! Turns a failed request into one line for an operator: the server's message, or why it was not reached. The line
//! never contains a credential.

use std::{error::Error, fmt};

use http::StatusCode;
use kube::{client::AuthError, core::Status};

const LONGEST_CAUSE: usize = 600;

#[derive(Debug)]
pub struct ApiError {
    /// The HTTP status, or `None` if the server was not reached.
    pub code: Option<u16>,
    cause: String,
}

impl ApiError {
    pub(super) fn unreached(cause: String) -> Self {
        Self { code: None, cause }
    }

    pub(super) fn refusal(status: StatusCode, body: &[u8]) -> Self {
        // The body of a 429 is plain text, not a `Status`.
        let text = String::from_utf8_lossy(body);
        let message = serde_json::from_str::<Status>(&text).map_or(text.into(), |status| status.message);
        let cause = match message.trim() {
            page if page.is_empty() || page.starts_with('<') => "the reply is not that of an API server",
            message => &message[..message.floor_char_boundary(LONGEST_CAUSE)],
        };
        Self { code: Some(status.as_u16()), cause: cause.into() }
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

pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} (HTTP {})", status.message.trim(), status.code),
        kube::Error::Service(cause) => causes(&**cause),
        kube::Error::HyperError(cause) => causes(cause),
        // kube's message quotes the proxy's URL, which may contain a password.
        kube::Error::ProxyProtocolDisabled { .. } | kube::Error::ProxyProtocolUnsupported { .. } => {
            "only an HTTP proxy can be used".into()
        }
        other => causes(other),
    }
}

/// Joins the messages of an error and its sources, leaving out a source that is already quoted.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = || std::iter::successors(Some(error), |&error| error.source());
    // kube's messages for these errors quote the credential plugin's output and environment.
    let of_a_plugin = chain().find_map(|error| match error.downcast_ref()? {
        AuthError::AuthExecRun { out, .. } => {
            Some(format!("the credential plugin ended with {}", out.status))
        }
        AuthError::AuthExecParse(_) => Some("the credential plugin did not print an ExecCredential".into()),
        _ => None,
    });
    of_a_plugin.unwrap_or_else(|| {
        let append = |text: String, source: String| {
            if text.contains(&source) { text } else { format!("{text}: {source}") }
        };
        chain().map(ToString::to_string).reduce(append).unwrap_or_default()
    })
}
