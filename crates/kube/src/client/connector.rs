//! Opens connections: TCP, then a proxy's handshake, then TLS.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            Connected, Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::TokioIo,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::rustls::ClientConfig;
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{errors::causes, proxy::Proxies};

const DEADLINE: Duration = Duration::from_secs(5);

pub(super) type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<Route>, BoxError>;

/// `server_name` replaces the URL's host as the name that the server's certificate must have.
pub(super) fn new(
    tls: ClientConfig,
    server_name: Option<String>,
    proxies: Proxies,
) -> Result<Connector, String> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    if let Some(name) = server_name {
        let name = name.try_into().map_err(|_| "the TLS server name is not a host name")?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let routes = service_fn(move |url: Uri| Route::open(proxies.for_url(&url), url, tls.clone()));
    let https = builder.enable_http1().wrap_connector(routes);
    Ok(Connector::new(service_fn(move |url| {
        let connecting = timeout(DEADLINE, https.clone().oneshot(url));
        async { connecting.await.map_err(|_| format!("no connection within {} s", DEADLINE.as_secs()))? }
    })))
}

/// Whether the proxy is sent the request itself. Most HTTP proxies open tunnels only for TLS.
pub(super) fn forwards(proxy: &Intercept, url: &Uri) -> bool {
    url.scheme_str() == Some("http") && matches!(proxy.uri().scheme_str(), Some("http" | "https"))
}

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// A connection to a server, direct or through a proxy.
pub(super) struct Route {
    stream: Stream,
    is_forwarded: bool,
}

impl Route {
    async fn open(proxy: Option<Intercept>, url: Uri, tls: ClientConfig) -> Result<Self, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        let Some(proxy) = proxy else {
            return Ok(Self { stream: tcp.oneshot(url).await?.into(), is_forwarded: false });
        };
        let is_forwarded = forwards(&proxy, &url);
        let stream = through(proxy, url, tcp, tls).await;
        Ok(Self {
            stream: stream.map_err(|error| format!("the proxy failed: {}", causes(&*error)))?,
            is_forwarded,
        })
    }
}

async fn through(
    proxy: Intercept,
    url: Uri,
    tcp: HttpConnector,
    tls: ClientConfig,
) -> Result<Stream, BoxError> {
    let address = proxy.uri().clone();
    if matches!(address.scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(socks.oneshot(url).await?.into());
    }
    let https =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    if forwards(&proxy, &url) {
        return https.oneshot(address).await;
    }
    let mut tunnel = Tunnel::new(address, https);
    if let Some(header) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(header.clone());
    }
    Ok(tunnel.oneshot(url).await?)
}

impl Connection for Route {
    fn connected(&self) -> Connected {
        self.stream.connected().proxy(self.is_forwarded)
    }
}

impl Read for Route {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl Write for Route {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }
}
