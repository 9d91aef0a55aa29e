//! `berth webhook`

mod certificate;
mod config_map;
mod review;

use std::{
    sync::{Arc, RwLock},
    time::Duration,
};

use bytes::Bytes;
use certificate::Certificate;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
pub(crate) use review::Reviewer;
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    cli::{Shared, Webhook},
    config::Config,
    failure::{Failure, Result},
    logging, runtime, server,
};

/// Twice the API server's own limit on a request.
const LARGEST_REVIEW: usize = 6 << 20;
/// A review of up to this size, as an ordinary pod's is, is read at once. A larger one waits for one of a few turns,
/// which bounds the memory that slow senders can hold.
const SMALL_REVIEW: u64 = 64 << 10;
static LARGE_REVIEWS: Semaphore = Semaphore::const_new(4);
/// The timeout for a TLS handshake and for a request's body. It equals the API server's default timeout for a
/// webhook.
const DEADLINE: Duration = Duration::from_secs(10);
/// How long to keep serving after a stop signal. A Service still sends calls to a stopping pod, and a failed call
/// admits a pod unchanged.
const LINGER: Duration = Duration::from_secs(5);

pub(super) fn execute(args: &Webhook, shared: &Shared, mut config: Config) -> Result<()> {
    config.serve_only(&args.scheduler_name)?;
    let admission = config.admission()?;
    let acceptor =
        Certificate::acceptor(&args.tls_cert_file, &args.tls_private_key_file).map_err(Failure::BadInput)?;
    let config_map = admission.config_map().cloned();
    logging::start(args.log_format);

    runtime::block_on(async {
        let mut stop = std::pin::pin!(runtime::stop_signal()?);
        let api = match config_map {
            Some(_) => Some(config.connection(shared).open().await?),
            None => {
                tracing::info!("{}", admission.configuration());
                None
            }
        };
        let reviewer = Arc::new(Reviewer { admission: RwLock::new(admission), api: api.clone() });
        if let Some((api, key)) = api.zip(config_map) {
            // Waits for the ConfigMap before serving: a pod that was given the built-in defaults could not be
            // corrected later.
            tokio::select! {
                () = config_map::Reader::start(api, key, reviewer.clone()) => {}
                () = &mut stop => return Ok(()),
            }
        }
        let (listener, address) = server::listen(args.listen)?;
        tracing::info!(listen = %address, "routing device pods to {}", config.scheduler_names()[0]);
        tokio::spawn(server::accept(listener, move |stream| {
            serve(stream, acceptor.clone(), reviewer.clone())
        }));
        stop.await;
        tracing::info!("stopping in {} s", LINGER.as_secs());
        sleep(LINGER).await;
        Ok(())
    })
}

async fn serve(stream: TcpStream, acceptor: TlsAcceptor, reviewer: Arc<Reviewer>) {
    let stream = match timeout(DEADLINE, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        // Logged because a failed handshake is our only sign of a wrong `caBundle`.
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            return tracing::warn!("a TLS handshake failed: {error}");
        }
        _ => return,
    };
    server::serve(stream, move |request| respond(request, reviewer.clone())).await;
}

/// Reads a request's body as JSON. `None` if it is not JSON or is too large.
async fn read_review(body: Incoming) -> Option<serde_json::Value> {
    let is_small = body.size_hint().upper().is_some_and(|length| length <= SMALL_REVIEW);
    let _turn = if is_small { None } else { LARGE_REVIEWS.acquire().await.ok() };
    serde_json::from_slice(&Limited::new(body, LARGEST_REVIEW).collect().await.ok()?.to_bytes()).ok()
}

async fn respond(request: Request<Incoming>, reviewer: Arc<Reviewer>) -> Response<Full<Bytes>> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET, "/healthz") => (StatusCode::OK, "\"ok\"".into()),
        (&Method::POST, "/mutate") => {
            let review = timeout(DEADLINE, read_review(request.into_body())).await.ok().flatten();
            match reviewer.answer(review.unwrap_or_default()).await {
                Some(answer) => (StatusCode::OK, answer.to_string()),
                None => (StatusCode::BAD_REQUEST, "\"expected an AdmissionReview of at most 6 MiB\"".into()),
            }
        }
        _ => (StatusCode::NOT_FOUND, "\"try GET /healthz or POST /mutate\"".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
