//! The HTTP server under the scheduler's endpoints and the webhook. It bounds what a slow or idle client can hold.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Notify,
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::failure::{Failure, Result};

/// Half of the usual limit on open files, which leaves the rest for the API server.
const MOST_CONNECTIONS: usize = 512;
/// A connection is closed this long after its last request began, whether it is idle or is slow to send or to read.
const DEADLINE: Duration = Duration::from_secs(30);
/// The most that a connection buffers in each direction, which also limits a request's headers.
const BUFFER_BYTES: usize = 32 << 10;

/// Returns a listener and its actual address. `[::]` accepts IPv4 too, and means `0.0.0.0` on a machine without IPv6.
pub(crate) fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    with_ipv4_fallback(address, bind)
        .and_then(|listener| listener.local_addr().map(|local| (listener, local)))
        .map_err(|error| Failure::Failed(format!("cannot listen on {address}: {error}")))
}

fn with_ipv4_fallback<T>(address: SocketAddr, bind: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    match bind(address) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(MOST_CONNECTIONS as u32)
}

/// Gives each connection a task. At the limit it closes the oldest, so that idle clients cannot keep a probe out.
pub(crate) async fn accept<F>(listener: TcpListener, handle: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely, file descriptors ran out.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|task| !task.is_finished());
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(handle(stream)));
    }
}

/// Answers the requests of one connection.
pub(crate) async fn serve<F, B>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: impl Fn(Request<Incoming>) -> F,
) where
    F: Future<Output = Response<B>>,
    B: Body<Data = Bytes, Error = Infallible> + 'static,
{
    serve_within(DEADLINE, stream, respond).await;
}

async fn serve_within<F, B>(
    deadline: Duration,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: impl Fn(Request<Incoming>) -> F,
) where
    F: Future<Output = Response<B>>,
    B: Body<Data = Bytes, Error = Infallible> + 'static,
{
    let began = Notify::new();
    let service = service_fn(|request| {
        began.notify_one();
        respond(request).map(Ok::<_, Infallible>)
    });
    let connection =
        http1::Builder::new().max_buf_size(BUFFER_BYTES).serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        _ = connection => {}
        () = async { while timeout(deadline, began.notified()).await.is_ok() {} } => {}
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
    /// Only a failing test waits this long.
    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn only_the_wildcard_falls_back_to_ipv4() {
        let without_ipv6 = |address: &str| {
            let bind =
                |it: SocketAddr| if it.is_ipv4() { Ok(it) } else { Err(io::ErrorKind::Unsupported.into()) };
            with_ipv4_fallback(address.parse().unwrap(), bind).ok().map(|it| it.to_string())
        };
        assert_eq!(without_ipv6("[::]:9443").unwrap(), "0.0.0.0:9443");
        assert_eq!(without_ipv6("[::1]:9443"), None);
        assert!(with_ipv4_fallback("[::]:9443".parse().unwrap(), Ok).unwrap().is_ipv6());
    }

    #[tokio::test]
    async fn a_client_that_stops_sending_or_reading_is_disconnected() {
        for sent in [b"", &REQUEST[..5], REQUEST] {
            let (mut client, server) = duplex(64);
            client.write_all(sent).await.unwrap();
            let respond = async |_| Response::new(Full::<Bytes>::from(vec![0; 1 << 20]));
            timeout(PATIENCE, serve_within(Duration::from_millis(20), server, respond)).await.unwrap();
        }
    }

    #[tokio::test]
    async fn past_the_limit_the_oldest_connection_makes_room() {
        let (listener, address) = listen(([127, 0, 0, 1], 0).into()).unwrap();
        tokio::spawn(accept(listener, |mut stream| async move {
            stream.write_u8(1).await.unwrap();
            std::future::pending().await
        }));
        let mut oldest = TcpStream::connect(address).await.unwrap();
        oldest.read_u8().await.unwrap();
        for _ in 0..MOST_CONNECTIONS {
            TcpStream::connect(address).await.unwrap().read_u8().await.unwrap();
        }
        assert_eq!(timeout(PATIENCE, oldest.read(&mut [0])).await.unwrap().unwrap(), 0);
    }
}
