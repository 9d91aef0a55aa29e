//! The API server client. Every request to the server is authenticated, throttled and counted here.

mod connect;
mod credentials;
mod errors;
mod throttle;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use berth_model::Kind;
use bytes::Bytes;
pub use connect::{ConnectError, Connection};
use credentials::{Credentials, Pool};
pub use errors::ApiError;
use http::{Method, Request, Response, StatusCode, Uri, header::CONTENT_TYPE, request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Serialize;
use serde_json::Value;
pub use throttle::RateLimit;
pub(crate) use throttle::Throttle;
use tokio::time::{Instant, timeout};

use crate::{client::errors::describe, metrics::Requests};

pub(crate) const JSON: &str = "application/json";
pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// A server that has no protobuf for a kind answers in JSON.
pub(crate) const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf,application/json";
pub(crate) const EVICTION: &str = "/eviction";

/// Longer than an admission webhook's default timeout of ten seconds, so that the server can report a dead webhook.
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Api(Arc<Shared>, Pool);

struct Shared {
    credentials: Credentials,
    host: String,
    namespace: String,
    is_in_cluster: bool,
    throttle: Throttle,
    requests: Requests,
    /// Each watched kind, and the same with the version that the server serves first.
    served: Mutex<BTreeMap<Kind, Kind>>,
}

impl Connection {
    /// Reads the credentials. The current runtime goes on reloading them.
    pub async fn open(self) -> Result<Api, ConnectError> {
        let opened = self.read().await?;
        let shared = Shared {
            host: host(&opened.server),
            namespace: opened.namespace.clone(),
            is_in_cluster: opened.context.is_none(),
            throttle: Throttle::new(self.rate_limit),
            requests: Requests::new(),
            served: Mutex::default(),
            // Pins the context, so that a later `kubectl config use-context` does not change the cluster.
            credentials: Credentials::keep_fresh(Self { context: opened.context.clone(), ..self }, opened),
        };
        Ok(Api(Arc::new(shared), Pool::Main))
    }
}

/// The server's host and port, without any password that the URL contains.
fn host(server: &Uri) -> String {
    server.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default().into()
}

/// The path of a kind's objects, at its first version.
pub(crate) fn collection(kind: Kind, namespace: Option<&str>) -> String {
    let root = if kind.group.is_empty() { "api" } else { "apis/" };
    let version = kind.versions.first().unwrap_or(&"");
    let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/{root}{}/{version}/{scope}{}", kind.group, kind.plural)
}

/// A request's body. Only a map whose keys are not text could fail, and the server would refuse the empty body.
pub(crate) fn encode(body: &impl Serialize) -> Bytes {
    serde_json::to_vec(body).unwrap_or_default().into()
}

impl Api {
    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The namespace of our own pod, if we connect with its service account.
    pub(crate) fn own_namespace(&self) -> Option<&str> {
        self.0.is_in_cluster.then_some(&self.0.namespace)
    }

    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// The same server and credentials, over connections that only the Lease uses.
    pub(crate) fn for_lease(&self) -> Self {
        Self(self.0.clone(), Pool::Lease)
    }

    pub(crate) fn requests(&self) -> Requests {
        self.0.requests.clone()
    }

    pub(crate) fn throttle(&self) -> &Throttle {
        &self.0.throttle
    }

    /// The kind at the version that its watch has found.
    pub(crate) fn served(&self, kind: Kind) -> Kind {
        *self.0.served.lock().unwrap_or_else(PoisonError::into_inner).get(&kind).unwrap_or(&kind)
    }

    pub(crate) fn set_served(&self, kind: Kind, served: Kind) {
        self.0.served.lock().unwrap_or_else(PoisonError::into_inner).insert(kind, served);
    }

    /// Waits briefly for the credentials to be reloaded after this call, and returns whether they were.
    pub(crate) fn renewal(&self) -> impl Future<Output = bool> {
        self.0.credentials.renewal()
    }

    pub(crate) async fn send(&self, request: Request<Bytes>) -> kube::Result<Response<Incoming>> {
        let Shared { credentials, host, throttle, requests, .. } = &*self.0;
        let (method, began) = (request.method().to_string(), Instant::now());
        // The Eviction API's 429 is a disruption budget's refusal, and says nothing of the server's load.
        let is_eviction = request.method() == http::Method::POST && request.uri().path().ends_with(EVICTION);
        let response = credentials.client(self.1).send(request).await;
        let code = response.as_ref().map_or("<error>".into(), |response| response.status().as_str().into());
        requests.count(host, method, code, began.elapsed());
        match response.as_ref().map(|response| (response.status(), response.headers())) {
            // A certificate that has expired or been replaced, on either side, shows as a failure to connect.
            Err(_) | Ok((StatusCode::UNAUTHORIZED, _)) => credentials.request_reload(),
            Ok((StatusCode::TOO_MANY_REQUESTS, headers)) if !is_eviction => {
                tokio::time::sleep(throttle.back_off(headers)).await
            }
            Ok(_) => {}
        }
        response
    }

    /// Sends one request and returns the body of a successful reply.
    pub(crate) async fn exchange(
        &self,
        request: request::Builder,
        body: Bytes,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        let exchange = async {
            let request = request.body(body);
            let (head, body) = self.send(request.map_err(kube::Error::HttpError)?).await?.into_parts();
            kube::Result::<_>::Ok((
                head.status,
                body.collect().await.map_err(kube::Error::HyperError)?.to_bytes(),
            ))
        };
        match timeout(deadline, exchange).await {
            Ok(Ok((status, body))) if status.is_success() => Ok(body),
            Ok(Ok((status, body))) => Err(ApiError::refusal(status, &body)),
            Ok(Err(error)) => Err(ApiError::unreached(describe(&error))),
            Err(_) => Err(ApiError::unreached(format!("no answer within {} s", deadline.as_secs()))),
        }
    }

    pub(crate) async fn exchange_json(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Duration,
    ) -> Result<Value, ApiError> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, JSON);
        let reply = self.exchange(request, body.map(encode).unwrap_or_default(), deadline).await?;
        let object = serde_json::from_slice(&reply).map(Value::Object);
        object.map_err(|_| ApiError::refusal(StatusCode::OK, b""))
    }
}

/// Gets `path`, or posts `body` to it.
pub async fn get_or_post(api: &Api, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
    api.exchange_json(if body.is_some() { Method::POST } else { Method::GET }, path, body, REQUEST_DEADLINE)
        .await
}
