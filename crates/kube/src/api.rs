//! The one way out to the API server: every request is paced and counted here.

use std::{
    error::Error,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Request, Response};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep_until};

use crate::{RateLimit, metrics::Requests};

#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    client: Client,
    host: String,
    namespace: String,
    /// With the time at which the bucket is full again.
    limit: Option<(RateLimit, Mutex<Instant>)>,
    requests: Requests,
}

impl Api {
    pub(crate) fn new(client: Client, host: String, namespace: String, limit: Option<RateLimit>) -> Self {
        let limit = limit.map(|limit| (limit, Mutex::new(Instant::now())));
        Self(Arc::new(Shared { client, host, namespace, limit, requests: Requests::new() }))
    }

    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    pub fn host(&self) -> &str {
        &self.0.host
    }

    pub(crate) fn requests(&self) -> Requests {
        self.0.requests.clone()
    }

    /// Waits for the rate limit, if there is one.
    pub(crate) async fn turn(&self) {
        let Some((RateLimit { interval, burst }, full_at)) = &self.0.limit else { return };
        let now = Instant::now();
        let debt = {
            let mut full_at = full_at.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            *full_at = now.max(*full_at) + *interval;
            *full_at - now
        };
        let wait = debt.saturating_sub(interval.saturating_mul(*burst));
        if wait > Duration::ZERO {
            sleep_until(now + wait).await;
        }
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let (method, began) = (request.method().to_string(), Instant::now());
        let response = self.0.client.send(request).await;
        let code = response.as_ref().map_or("<error>".into(), |response| response.status().as_str().into());
        self.0.requests.count(&self.0.host, method, code, began.elapsed());
        response
    }
}

/// One line for an operator: the server's own words, or what kept us from it.
pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} (HTTP {})", status.message.trim(), status.code),
        kube::Error::Service(cause) => causes(&**cause),
        kube::Error::HyperError(cause) => causes(cause),
        other => causes(other),
    }
}

/// An error and its sources, leaving out those that it already quotes.
pub(crate) fn causes(error: &dyn Error) -> String {
    let sources = std::iter::successors(error.source(), |&error| error.source()).map(ToString::to_string);
    sources.fold(
        error.to_string(),
        |text, source| if text.contains(&source) { text } else { format!("{text}: {source}") },
    )
}
