//! A client for HTTP servers other than the API server.

use std::{path::Path, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::client::{
    errors::{causes, describe},
    http::Client,
    kubeconfig::{Settings, normalize},
};

#[derive(Clone)]
pub struct Remote {
    client: Client,
    deadline: Duration,
    largest_reply: usize,
}

/// A server's TLS settings and our credentials for it, under the keys that a kubeconfig uses.
#[derive(Clone, Default)]
pub struct Access {
    /// The keys of a kubeconfig's `cluster`, such as `certificate-authority`.
    pub cluster: serde_json::Map<String, Value>,
    /// The keys of a kubeconfig's `user`, such as `token`, or `username` and `password`.
    pub user: serde_json::Map<String, Value>,
}

impl Remote {
    /// Builds a client. It makes no request. The URL's path is the prefix of every request's path.
    pub fn new(url: &str, access: Access, deadline: Duration, largest_reply: usize) -> Result<Self, String> {
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or("expected a URL that starts with http:// or https://")?;
        if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err("a URL must not hold credentials, which would end up in logs".into());
        }
        let Access { mut cluster, user } = access;
        cluster.insert("server".into(), url.into());
        let kubeconfig = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
        });
        let kubeconfig = serde_json::from_value(kubeconfig).map_err(|error| error.to_string())?;
        let (client, _) = Client::new(Settings::of(normalize(kubeconfig, Path::new(""))?)?)?;
        Ok(Self { client, deadline, largest_reply })
    }

    /// Posts `body` and returns the final reply, whatever its status. The error says why there was none.
    pub async fn post(
        &self,
        path: &str,
        content_type: &str,
        body: String,
    ) -> Result<(StatusCode, Bytes), String> {
        let request = Request::post(path).header(CONTENT_TYPE, content_type).body(Bytes::from(body));
        let exchange = async {
            let response = self.client.send(request.map_err(|error| error.to_string())?).await;
            let (head, body) = response.map_err(|error| describe(&error))?.into_parts();
            if head.status.is_redirection() {
                let status = head.status.as_u16();
                return Err(format!(
                    "it redirects with HTTP {status}, which would drop the request's body; give Berth the final address"
                ));
            }
            match Limited::new(body, self.largest_reply).collect().await {
                Ok(body) => Ok((head.status, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => {
                    Err(format!("the reply is longer than {} bytes", self.largest_reply))
                }
                Err(error) => Err(causes(&*error)),
            }
        };
        timeout(self.deadline, exchange)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {:?}", self.deadline)))
    }
}
