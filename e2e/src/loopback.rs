//! Ports and plain HTTP on 127.0.0.1.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

/// Below the ephemeral range, so that no outgoing connection takes a port before its server listens.
const PORTS: Range<u16> = 10_300..30_000;

/// An address that nothing listens on. Each process walks the range from its own random start.
pub(crate) fn free_address() -> SocketAddr {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    PORTS
        .map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16)
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .find(|address| TcpListener::bind(address).is_ok())
        .expect("a free port on loopback")
}

/// Sends one request, and returns the status and the body.
pub(crate) async fn fetch(
    method: Method,
    address: SocketAddr,
    path: &str,
    body: String,
) -> anyhow::Result<(u16, String)> {
    let request = Request::builder().method(method).uri(format!("http://{address}{path}")).body(Full::<
        Bytes,
    >::from(
        body
    ))?;
    let response = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
    let status = response.status().as_u16();
    Ok((status, String::from_utf8(response.collect().await?.to_bytes().into())?))
}
