//! An HTTP and SOCKS5 proxy on loopback. Whatever host it is asked for, it connects to the one server that it was given.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const SOCKS5: u8 = 5;

type Client = BufReader<TcpStream>;

pub(crate) struct ForwardProxy {
    pub(crate) address: String,
    requests: Arc<Mutex<Vec<String>>>,
    _server: JoinSet<()>,
}

impl ForwardProxy {
    pub(crate) async fn to(url: &str) -> Self {
        let server = url.split_once("://").unwrap().1.to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, requests) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<_>>::default());
        let (mut tasks, record) = (JoinSet::new(), requests.clone());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(BufReader::new(client), server.clone(), record.clone()));
            }
        });
        Self { address, requests, _server: tasks }
    }

    /// How each connection since the last call began: an HTTP request's head, or `SOCKS5 user:password`.
    pub(crate) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

async fn relay(mut client: Client, server: String, record: Arc<Mutex<Vec<String>>>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let mut request = String::new();
    if client.fill_buf().await?.starts_with(&[SOCKS5]) {
        request = socks_handshake(&mut client).await?;
    } else {
        while client.read_line(&mut request).await? > "\r\n".len() {}
        match request.starts_with("CONNECT") {
            true => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
            false => server.write_all(request.as_bytes()).await?,
        }
    }
    record.lock().unwrap().push(request);
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// RFC 1928, with the password of RFC 1929, for a server with an IPv4 address.
async fn socks_handshake(client: &mut Client) -> io::Result<String> {
    const BY_PASSWORD: u8 = 2;
    client.read_u8().await?;
    let _methods = counted(client).await?;
    client.write_all(&[SOCKS5, BY_PASSWORD]).await?;
    client.read_u8().await?;
    let (user, password) = (counted(client).await?, counted(client).await?);
    client.write_all(&[1, 0]).await?;
    client.read_exact(&mut [0; 10]).await?;
    client.write_all(&[SOCKS5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("SOCKS5 {user}:{password}"))
}

/// Reads a length and that many bytes.
async fn counted(client: &mut Client) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
