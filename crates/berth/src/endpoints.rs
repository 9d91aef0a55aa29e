//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use berth_kube::{Exposition, Monitor};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use crate::failure::Failure;

type Body = UnsyncBoxBody<Bytes, Infallible>;

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns a listener and its actual address. `[::]` accepts IPv4 too, and means `0.0.0.0` on a machine without IPv6.
pub(crate) async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Failure> {
    let bound = match TcpListener::bind(address).await {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    bound
        .and_then(|listener| listener.local_addr().map(|local| (listener, local)))
        .map_err(|error| Failure::Failed(format!("cannot listen on {address}: {error}")))
}

/// Waits for the next connection. It pauses after an error, which most likely means that file descriptors ran out.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Serves the endpoints on the scheduler's own thread, so that `/healthz` stops answering if the engine is stuck.
pub(crate) async fn serve(listener: TcpListener, monitor: Monitor) {
    loop {
        let stream = accept(&listener).await;
        let monitor = monitor.clone();
        let service = service_fn(move |request| respond(request, monitor.clone()));
        // The timer closes connections that send nothing.
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn respond(request: Request<Incoming>, monitor: Monitor) -> Result<Response<Body>, Infallible> {
    let ok = |text: String| (StatusCode::OK, TEXT, whole(text));
    let unavailable = |cause: String| (StatusCode::SERVICE_UNAVAILABLE, TEXT, whole(cause));
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, whole("use GET\n"))
        }
        "/healthz" => ok("ok\n".into()),
        "/readyz" => monitor.readiness().map_or_else(unavailable, ok),
        "/metrics" => match monitor.metrics().await {
            Some(metrics) => (StatusCode::OK, OPEN_METRICS, in_pieces(metrics)),
            None => unavailable("stopping\n".into()),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, whole("try /healthz, /readyz or /metrics\n")),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

fn whole(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).boxed_unsync()
}

/// Streams the metrics, and yields to the scheduler between chunks.
fn in_pieces(metrics: Exposition) -> Body {
    let frames = stream::iter(metrics).then(async |piece| {
        tokio::task::yield_now().await;
        Ok(Frame::data(piece.into()))
    });
    StreamBody::new(frames).boxed_unsync()
}
