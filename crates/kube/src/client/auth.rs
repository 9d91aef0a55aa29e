//! The `Authorization` header: a token, a password, or what a credential plugin prints.

use std::future::ready;

use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use kube::{
    Config,
    client::{AuthError, Body, ConfigExt, middleware::AuthLayer},
    config::AuthInfo,
};
use secrecy::ExposeSecret;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::errors::{causes, describe};

/// The source of the header. Its methods block, since they may run a credential plugin.
///
/// It is not a layer of the client, because kube's layer runs the plugin for every request in a token's last minute.
pub(crate) struct Authenticator(Option<AuthLayer>);

impl Authenticator {
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        let mut config = config.clone();
        config.auth_info.token = token(&config.auth_info)?.map(Into::into);
        config.auth_layer().map(Self).map_err(|error| match (error, &config.auth_info.exec) {
            (kube::Error::Auth(AuthError::AuthExecStart(cause)), Some(plugin)) => {
                let command = plugin.command.as_deref().unwrap_or_default();
                let cure = plugin.install_hint.as_deref().unwrap_or("Install it, or correct its path");
                format!("cannot run the credential plugin {command}: {cause}. {cure}")
            }
            (error, _) => describe(&error),
        })
    }

    /// The current header. kube runs the plugin again if its token has less than a minute left.
    pub(crate) fn header(&self) -> Result<Option<HeaderValue>, String> {
        let Some(layer) = &self.0 else { return Ok(None) };
        let echo = service_fn(|request: Request<Body>| {
            ready(Ok::<_, BoxError>(Response::new(request.headers().get(AUTHORIZATION).cloned())))
        });
        let header = futures::executor::block_on(layer.layer(echo).oneshot(Request::new(Body::empty())));
        header.map(Response::into_body).map_err(|error| causes(&*error))
    }
}

/// The token of `tokenFile`, or else the inline one. kube would send a file's trailing newline, and would prefer
/// the inline token, which cannot rotate.
fn token(user: &AuthInfo) -> Result<Option<String>, String> {
    let inline = user.token.as_ref().map(|token| token.expose_secret().to_owned());
    let (source, text) = match (&user.token_file, inline) {
        (Some(path), inline) => {
            let text = std::fs::read_to_string(path).or_else(|error| inline.ok_or(error));
            (path.as_str(), text.map_err(|error| format!("cannot read {path}: {error}"))?)
        }
        (None, Some(inline)) => ("the field token", inline),
        (None, None) => return Ok(None),
    };
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(format!("{source} holds no token")),
        token if HeaderValue::from_str(token).is_err() => Err(format!("{source} holds more than a token")),
        token => Ok(Some(token.into())),
    }
}
