//! `/healthz`, `/readyz` and `/metrics`.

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
use tokio::net::TcpListener;

type Body = UnsyncBoxBody<Bytes, Infallible>;

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `[::]` takes IPv4 too, and only that on a machine without IPv6.
pub(crate) async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

/// Runs on the scheduler's own thread, so `/healthz` stops answering if the engine gets stuck.
pub(crate) async fn serve(listener: TcpListener, monitor: Monitor) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which trying again at once would not cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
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

/// The scheduler gets a turn between pieces.
fn in_pieces(metrics: Exposition) -> Body {
    let frames = stream::iter(metrics).then(async |piece| {
        tokio::task::yield_now().await;
        Ok(Frame::data(piece.into()))
    });
    StreamBody::new(frames).boxed_unsync()
}
