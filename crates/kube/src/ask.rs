//! One request whose reply is wanted as JSON, for commands that look around a cluster.

use std::{fmt, time::Duration};

use http::{Method, header::CONTENT_TYPE};
use kube::client::Body;
use serde_json::Value;
use tokio::time::timeout;

use crate::{Api, api::describe};

/// Leaves a dead admission webhook the ten seconds that it gets by default.
const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Unanswered {
    /// `None` if the server was not reached.
    pub code: Option<u16>,
    cause: String,
}

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.code.map_or(Ok(()), |code| write!(f, " (HTTP {code})"))
    }
}

/// Gets `path`, or posts `body` to it.
pub async fn ask(api: &Api, path: &str, body: Option<&Value>) -> Result<Value, Unanswered> {
    let unreached = |cause| Unanswered { code: None, cause };
    let exchange = async {
        let request = http::Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri(path)
            .header(CONTENT_TYPE, "application/json")
            .body(body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into()))
            .map_err(kube::Error::HttpError)?;
        let (head, body) = api.send(request).await?.into_parts();
        kube::Result::<_>::Ok((head.status, body.collect_bytes().await?))
    };
    let (status, reply) = timeout(DEADLINE, exchange)
        .await
        .map_err(|_| unreached(format!("no answer within {} s", DEADLINE.as_secs())))?
        .map_err(|error| unreached(describe(&error)))?;
    match serde_json::from_slice::<Value>(&reply) {
        Ok(value) if status.is_success() => Ok(value),
        value => {
            let value = value.unwrap_or_default();
            let cause = value["message"].as_str().unwrap_or("the reply is not that of an API server");
            Err(Unanswered { code: Some(status.as_u16()), cause: cause.trim().into() })
        }
    }
}
