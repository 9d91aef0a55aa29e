//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use berth_kube::{Exposition, Monitor};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{failure::Result, server};

type Body = UnsyncBoxBody<Bytes, Infallible>;

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How many scrapes are gathered or sent at a time. Each holds every series in memory.
const MOST_SCRAPES: usize = 4;
/// How long a scrape waits for its turn and for the engine. It equals Prometheus's default timeout.
const SCRAPE_WAIT: Duration = Duration::from_secs(10);

/// Serves the endpoints on `runtime`, which is not the engine's, and returns their address.
pub(crate) fn start(address: SocketAddr, monitor: Monitor, runtime: &Handle) -> Result<SocketAddr> {
    let _entered = runtime.enter();
    let (listener, address) = server::listen(address)?;
    let scrapes = Arc::new(Semaphore::new(MOST_SCRAPES));
    runtime.spawn(server::accept(listener, move |stream| {
        let (monitor, scrapes) = (monitor.clone(), scrapes.clone());
        server::serve(stream, move |request| respond(request, monitor.clone(), scrapes.clone()))
    }));
    Ok(address)
}

async fn respond(request: Request<Incoming>, monitor: Monitor, scrapes: Arc<Semaphore>) -> Response<Body> {
    let ok = |text: String| (StatusCode::OK, TEXT, whole(text));
    let unavailable = |cause: String| (StatusCode::SERVICE_UNAVAILABLE, TEXT, whole(cause));
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, whole("use GET\n"))
        }
        "/healthz" => monitor.liveness().map_or_else(unavailable, ok),
        "/readyz" => monitor.readiness().map_or_else(unavailable, ok),
        "/metrics" => match timeout(SCRAPE_WAIT, scrape(&monitor, scrapes)).await {
            Ok(Some(body)) => (StatusCode::OK, OPEN_METRICS, body),
            Ok(None) => unavailable("stopping\n".into()),
            Err(_) => unavailable(format!("the engine is busy, or {MOST_SCRAPES} other scrapes are\n")),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, whole("try /healthz, /readyz or /metrics\n")),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn whole(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).boxed_unsync()
}

async fn scrape(monitor: &Monitor, scrapes: Arc<Semaphore>) -> Option<Body> {
    let turn = scrapes.acquire_owned().await.ok()?;
    Some(in_pieces(monitor.metrics().await?, turn))
}

/// Streams the metrics, and yields to the thread's other tasks between chunks. `turn` ends with the stream.
fn in_pieces(metrics: Exposition, turn: OwnedSemaphorePermit) -> Body {
    let frames = stream::iter(metrics).then(move |piece| {
        let _held = &turn;
        async {
            tokio::task::yield_now().await;
            Ok(Frame::data(piece.into()))
        }
    });
    StreamBody::new(frames).boxed_unsync()
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpStream,
    };

    use berth_engine::Engine;
    use berth_kube::Driver;

    use super::*;
    use crate::{config::Config, runtime};

    /// The requests block the thread that has the engine, as a decision does.
    #[test]
    fn health_and_readiness_are_answered_while_the_engines_thread_is_blocked() {
        let test = async {
            let (_driver, monitor) = Driver::new(Engine::new(Config::load(None)?.planner()?), None).unwrap();
            let address = start(([127, 0, 0, 1], 0).into(), monitor, &runtime::background()?)?;
            for (path, expected) in
                [("/healthz", "\r\n\r\nok\n"), ("/readyz", "starting to list and watch pods")]
            {
                let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
                stream.set_read_timeout(Some(Duration::from_secs(60)))?;
                write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
                stream.read_to_string(&mut reply)?;
                assert!(reply.contains(expected), "{reply}");
            }
            Ok(())
        };
        runtime::block_on(test).unwrap();
    }
}
