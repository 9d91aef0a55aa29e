//! Turns a client's error into one line for an operator. The line never contains a credential.

use std::error::Error;

use kube::client::AuthError;

/// What to do about a server's certificate that rustls refuses, by the name in its error. Go accepts the first.
const CERTIFICATE_CURES: [(&str, &str); 3] = [
    (
        "CaUsedAsEndEntity",
        "The server's certificate is marked as an authority, which Berth's TLS library does not accept. Issue it \
         again with basicConstraints=CA:FALSE; it may still sign itself",
    ),
    (
        "UnsupportedCertVersion",
        "The server's certificate is X.509 version 1. Issue it again with a subjectAltName",
    ),
    (
        "UnknownIssuer",
        "No authority that Berth trusts signed the server's certificate. Give Berth the one that did",
    ),
];

pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Service(cause) => causes(&**cause),
        kube::Error::HyperError(cause) => causes(cause),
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
        with_cure(chain().map(ToString::to_string).reduce(append).unwrap_or_default())
    })
}

fn with_cure(text: String) -> String {
    match CERTIFICATE_CURES.iter().find(|(name, cure)| text.contains(name) && !text.contains(cure)) {
        Some((_, cure)) => format!("{text}. {cure}"),
        None => text,
    }
}
