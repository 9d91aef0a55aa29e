//! An HTTP server that a test scripts: an extender, an advisor, an admission webhook.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{
    HeaderMap, Request, Response,
    header::{CONTENT_TYPE, LOCATION},
};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{CertificateParams, IsCa, KeyPair};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};

#[derive(Clone, Debug)]
pub struct Call {
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Call {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {}", self.body))
    }
}

/// Listens on loopback until it is dropped.
pub struct Stub {
    pub url: String,
    /// The certificate to trust, in PEM. Empty without TLS.
    pub authority: String,
    calls: Arc<Mutex<Vec<Call>>>,
    _server: JoinSet<()>,
}

impl Stub {
    /// `answer` gives each call's status and body. The body of a redirect is its location too.
    pub async fn start<F>(answer: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = (u16, String)> + Send + 'static,
    {
        Self::listen(None, answer).await
    }

    /// With a certificate for 127.0.0.1 that signs itself.
    pub async fn start_tls<F>(answer: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = (u16, String)> + Send + 'static,
    {
        Self::start_tls_as(IsCa::NoCa, answer).await
    }

    /// The same, and the certificate may be marked as an authority, as `openssl req -x509` marks it.
    pub async fn start_tls_as<F>(is_ca: IsCa, answer: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = (u16, String)> + Send + 'static,
    {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).expect("a valid name");
        params.is_ca = is_ca;
        let key = KeyPair::generate().expect("a key");
        let certificate = params.self_signed(&key).expect("a certificate");
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        #[expect(deprecated, reason = "ring is the only provider in the build")]
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into());
        let tls = TlsAcceptor::from(Arc::new(config.expect("the key is the certificate's")));
        Self { authority: certificate.pem(), ..Self::listen(Some(tls), answer).await }
    }

    /// The calls that have arrived, answered or not.
    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    async fn listen<F>(tls: Option<TlsAcceptor>, answer: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = (u16, String)> + Send + 'static,
    {
        let listener = TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).await.expect("a port");
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().expect("an address"));
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let (answer, record) = (Arc::new(answer), calls.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let (answer, record) = (answer.clone(), record.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
                let call = Call { path: head.uri.path().into(), headers: head.headers, body };
                record.lock().unwrap().push(call.clone());
                let (status, body) = answer(call).await;
                let mut reply = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
                if (300..400).contains(&status) {
                    reply = reply.header(LOCATION, &body);
                }
                anyhow::Ok(reply.body(Full::<Bytes>::from(body))?)
            }
        });
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, service, http) = (tls.clone(), service.clone(), http1::Builder::new());
                connections.spawn(async move {
                    anyhow::Ok(match tls {
                        Some(tls) => {
                            http.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await
                        }
                        None => http.serve_connection(TokioIo::new(socket), service).await,
                    })
                });
            }
        });
        Self { url, authority: String::new(), calls, _server: server }
    }
}
