//! Carries requests to the API server and replies back, as the rules allow.

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::io::AsyncBufReadExt;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING,
};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::state::{Fault, Recorded, Shared, State};

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub(super) async fn serve(listener: TcpListener, upstream: Client, state: Shared) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.expect("the proxy accepts connections");
        let _ = socket.set_nodelay(true);
        let (upstream, state) = (upstream.clone(), state.clone());
        let service = service_fn(move |request| {
            // A task of its own, so that a request can land after its sender has given up on it.
            let relay = tokio::spawn(relay(request, upstream.clone(), state.clone()));
            async { relay.await? }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

/// An error closes the connection without a reply.
async fn relay(request: Request<Incoming>, upstream: Client, state: Shared) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let request = Recorded {
        method: head.method.to_string(),
        uri: head.uri.to_string(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };

    let (rule, cuts) = update(&state, |state| (state.receive(&request), state.cuts));
    match rule {
        Some((index, Fault::Hold)) => {
            drop(state.subscribe().wait_for(|state| state.rules[index].lifted).await?)
        }
        Some((_, Fault::DropRequest)) => bail!("the request is dropped"),
        Some((_, Fault::Answer(code))) => {
            let reply = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
            let reply = if code == 429 { reply.header(RETRY_AFTER, "1") } else { reply };
            return Ok(reply.body(whole(failure(code).to_string()))?);
        }
        _ => {}
    }

    head.headers.remove(HOST);
    head.headers.remove(ACCEPT_ENCODING);
    // The rules work on text, so the server is left to answer in JSON.
    if head
        .headers
        .get(ACCEPT)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/vnd.kubernetes.protobuf"))
    {
        head.headers.remove(ACCEPT);
    }
    let (mut head, body) = upstream.send(Request::from_parts(head, body.into())).await?.into_parts();
    if let Some((_, Fault::DropReply)) = rule {
        bail!("the reply is dropped");
    }

    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(TRANSFER_ENCODING);
    let body = if request.is_watch() && head.status.is_success() {
        let lines = body.into_data_stream().map_err(std::io::Error::other).into_async_read().lines();
        let events = watch_events(lines, request, cuts, state);
        StreamBody::new(events.map_ok(|event| Frame::data(Bytes::from(event + "\n")))).boxed_unsync()
    } else {
        let reply = String::from_utf8(body.collect_bytes().await?.into())?;
        whole(update(&state, |state| state.rewrite(&request, reply)))
    };
    Ok(Response::from_parts(head, body))
}

/// Passes events on until the server ends the watch, or the test cuts or expires it.
fn watch_events(
    lines: impl Stream<Item = std::io::Result<String>> + Unpin,
    request: Recorded,
    cuts: usize,
    state: Shared,
) -> impl Stream<Item = Result<String>> {
    stream::try_unfold(Some(lines), move |lines| {
        let (request, state) = (request.clone(), state.clone());
        async move {
            let Some(mut lines) = lines else { return Ok(None) };
            let (mut for_end, mut for_hold) = (state.subscribe(), state.subscribe());
            let ended = async {
                let over = |state: &State| state.cuts != cuts || state.expired.contains(request.path());
                for_end.wait_for(over).await.map(|state| state.cuts != cuts)
            };
            let next = async {
                let line = lines.next().await.transpose()?;
                for_hold.wait_for(|state| !state.holds(&request)).await?;
                anyhow::Ok(line)
            };
            tokio::select! {
                biased;
                was_cut = ended => {
                    if was_cut? {
                        bail!("the watch is cut");
                    }
                    update(&state, |state| state.expired.remove(request.path()));
                    Ok(Some((format!(r#"{{"type":"ERROR","object":{}}}"#, failure(410)), None)))
                }
                line = next => {
                    Ok(line?.map(|line| (update(&state, |state| state.rewrite(&request, line)), Some(lines))))
                }
            }
        }
    })
}

fn update<T>(state: &Shared, change: impl FnOnce(&mut State) -> T) -> T {
    let mut result = None;
    state.send_modify(|state| result = Some(change(state)));
    result.expect("the change ran")
}

fn whole(text: String) -> Body {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}

fn failure(code: u16) -> Value {
    let reason = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or_default();
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason.replace(' ', ""),
        "message": "injected by the test's proxy",
    })
}
