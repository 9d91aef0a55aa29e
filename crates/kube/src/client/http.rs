//! Sends requests to one server.

use std::{convert::Infallible, future::ready};

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response,
    header::{AUTHORIZATION, PROXY_AUTHORIZATION, USER_AGENT},
};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{
    ConfigExt,
    middleware::{BaseUriLayer, ExtraHeadersLayer},
};
use tower::{Layer, ServiceExt, service_fn};

use super::{
    auth::Authenticator,
    body::CheckedBody,
    connector::{self, Connector},
    errors::describe,
    kubeconfig::Settings,
    proxy::Proxies,
    redirect, tls,
};

/// The same limit as Go's.
const MOST_REQUESTS: usize = 10;
/// In bytes. A connection keeps the buffer that its longest reply grew, and this also limits a reply's headers.
const LARGEST_BUFFER: usize = 64 << 10;

/// Clones share a pool of connections. It retries nothing: a retry could apply a Binding long after the engine has
/// stopped waiting for it.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) authorization: Option<HeaderValue>,
    base_uri: BaseUriLayer,
    headers: ExtraHeadersLayer,
    proxies: Proxies,
    connector: Connector,
    pool: legacy::Client<Connector, CheckedBody>,
}

impl Client {
    /// Returns a client and the source of its `authorization`. It blocks, to read files and to run a credential
    /// plugin, but makes no request.
    pub(crate) fn new(Settings { mut config, proxies }: Settings) -> Result<(Self, Authenticator), String> {
        let authenticator = Authenticator::new(&config)?;
        let authorization = authenticator.header()?;
        // A plugin that gave no token gives a client certificate.
        let plugin = if authorization.is_none() { config.auth_info.exec.take() } else { None };
        let tls = tls::settings(&config, plugin)?;
        let connector = connector::new(tls, config.tls_server_name.take(), proxies.clone())?;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
        let headers = config.extra_headers_layer().map_err(|error| describe(&error))?;
        let (base_uri, pool) = (config.base_uri_layer(), pool(&connector));
        Ok((Self { authorization, base_uri, headers, proxies, connector, pool }, authenticator))
    }

    /// A client that shares no connection with this one. A connection is served by the thread that opened it.
    pub(crate) fn with_own_pool(&self) -> Self {
        Self { pool: pool(&self.connector), ..self.clone() }
    }

    /// Sends a request whose URI is a path, and follows redirects.
    pub(crate) async fn send(&self, request: Request<Bytes>) -> kube::Result<Response<Incoming>> {
        let mut request = self.address(request).await;
        for _ in 0..MOST_REQUESTS {
            let response = self.send_once(request.clone()).await?;
            match redirect::follow(request, &response) {
                Some(next) => request = next,
                None => return Ok(response),
            }
        }
        Err(kube::Error::Service(format!("it redirected {MOST_REQUESTS} times in a row").into()))
    }

    /// Adds the server's URL and our headers.
    async fn address(&self, mut request: Request<Bytes>) -> Request<Bytes> {
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let echo = service_fn(|request: Request<Bytes>| ready(Ok::<_, Infallible>(request)));
        let Ok(request) = self.base_uri.layer(self.headers.layer(echo)).oneshot(request).await;
        request
    }

    async fn send_once(&self, mut request: Request<Bytes>) -> kube::Result<Response<Incoming>> {
        if let Some(proxy) = self.proxies.for_url(request.uri())
            && connector::forwards(&proxy, request.uri())
            && let Some(header) = proxy.basic_auth()
        {
            request.headers_mut().insert(PROXY_AUTHORIZATION, header.clone());
        }
        self.pool
            .request(CheckedBody::wrap(request))
            .await
            .map_err(|error| kube::Error::Service(error.into()))
    }
}

fn pool(connector: &Connector) -> legacy::Client<Connector, CheckedBody> {
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(LARGEST_BUFFER)
        .build(connector.clone())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kube::Config;
    use tokio::{io::AsyncReadExt, net::TcpListener};

    use super::*;
    use crate::client::body::SendIf;

    #[tokio::test]
    async fn a_body_whose_check_fails_never_reaches_the_server() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let (client, _) = Client::new(Settings { config, proxies: Proxies::none() }).unwrap();
        let request =
            Request::post("/").extension(SendIf(Arc::new(|| Err("too late")))).body("a Binding".into());
        let receive = async {
            let (mut stream, mut received) = (listener.accept().await.unwrap().0, Vec::new());
            while stream.read_buf(&mut received).await.unwrap() > 0 {
                assert!(!String::from_utf8_lossy(&received).contains("a Binding"));
            }
        };
        let (reply, ()) = tokio::join!(client.send(request.unwrap()), receive);
        assert!(describe(&reply.unwrap_err()).contains("too late"));
    }
}
