//! The one way out to the API server: every request is authenticated, paced and counted here.

mod connect;
mod credentials;
mod errors;
mod pace;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use connect::{ConnectError, Connection};
use credentials::Credentials;
pub use errors::Unanswered;
pub(crate) use errors::{causes, describe};
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use kube::client::Body;
pub(crate) use pace::Pace;
pub use pace::RateLimit;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::metrics::Requests;

pub(crate) const JSON: &str = "application/json";

/// Leaves a dead admission webhook the ten seconds that it gets by default.
const ASK_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    credentials: Credentials,
    host: String,
    namespace: String,
    is_in_cluster: bool,
    pace: Pace,
    requests: Requests,
}

impl Api {
    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The namespace that we run in, if it is of this cluster.
    pub(crate) fn own_namespace(&self) -> Option<&str> {
        self.0.is_in_cluster.then_some(&self.0.namespace)
    }

    pub fn host(&self) -> &str {
        &self.0.host
    }

    pub(crate) fn requests(&self) -> Requests {
        self.0.requests.clone()
    }

    pub(crate) fn pace(&self) -> &Pace {
        &self.0.pace
    }

    /// Says whether the credentials have been read again since this call, giving them a moment to be.
    pub(crate) fn renewal(&self) -> impl Future<Output = bool> {
        self.0.credentials.renewal()
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let Shared { credentials, host, pace, requests, .. } = &*self.0;
        let (method, began) = (request.method().to_string(), Instant::now());
        let response = credentials.client().send(request).await;
        let code = response.as_ref().map_or("<error>".into(), |response| response.status().as_str().into());
        requests.count(host, method, code, began.elapsed());
        match response.as_ref().map(|response| (response.status(), response.headers())) {
            // A certificate that has expired or been replaced, on either side, shows as a failure to connect.
            Err(_) | Ok((StatusCode::UNAUTHORIZED, _)) => credentials.doubt(),
            Ok((StatusCode::TOO_MANY_REQUESTS, headers)) => tokio::time::sleep(pace.relent(headers)).await,
            Ok(_) => {}
        }
        response
    }

    /// One request, with its content type if it has a body, and the whole of a successful reply.
    pub(crate) async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
        deadline: Duration,
    ) -> Result<Bytes, Unanswered> {
        let exchange = async {
            let request = Request::builder().method(method).uri(path);
            let request = match body {
                Some((content_type, body)) => {
                    request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes().into())
                }
                None => request.body(Body::empty()),
            };
            let (head, body) = self.send(request.map_err(kube::Error::HttpError)?).await?.into_parts();
            kube::Result::<_>::Ok((head.status, body.collect_bytes().await?))
        };
        match timeout(deadline, exchange).await {
            Ok(Ok((status, body))) if status.is_success() => Ok(body),
            Ok(Ok((status, body))) => Err(Unanswered::refusal(status, &body)),
            Ok(Err(error)) => Err(Unanswered::unreached(describe(&error))),
            Err(_) => Err(Unanswered::unreached(format!("no answer within {} s", deadline.as_secs()))),
        }
    }

    pub(crate) async fn exchange_json(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Duration,
    ) -> Result<Value, Unanswered> {
        let reply = self.exchange(method, path, body.map(|body| (JSON, body)), deadline).await?;
        let object = serde_json::from_slice(&reply).map(Value::Object);
        object.map_err(|_| Unanswered::refusal(StatusCode::OK, b""))
    }
}

/// Gets `path`, or posts `body` to it.
pub async fn ask(api: &Api, path: &str, body: Option<&Value>) -> Result<Value, Unanswered> {
    api.exchange_json(if body.is_some() { Method::POST } else { Method::GET }, path, body, ASK_DEADLINE).await
}
