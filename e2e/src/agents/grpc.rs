//! The part of gRPC and protobuf that the device plugin API needs: all its fields are strings or messages.

use std::future::poll_fn;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, Request, Response};
use tokio::net::UnixStream;

const GRPC: &str = "application/grpc";
const STATUS: &str = "grpc-status";
/// The length of gRPC's message prefix: a compression flag and the message's length.
const PREFIX_BYTES: usize = 5;
/// Protobuf's wire type for a field that states its length.
const DELIMITED: u8 = 2;

/// Encodes one field. A message is its fields, joined.
pub(super) fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | DELIMITED], value.as_ref().len());
    while length > 0x7f {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&bytes, &[length as u8][..], value.as_ref()].concat()
}

/// The values of a message that has only field 1, repeated.
pub(super) fn repeated(mut message: &[u8]) -> Result<Vec<&[u8]>> {
    let mut values = Vec::new();
    while let [tag, rest @ ..] = message {
        ensure!(*tag == 1 << 3 | DELIMITED, "an unknown field, with the tag {tag}");
        let (digits, rest) =
            rest.split_at(rest.iter().position(|byte| *byte < 0x80).context("no length")? + 1);
        let length = digits.iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
        let (value, rest) = rest.split_at_checked(length).context("a field is cut short")?;
        values.push(value);
        message = rest;
    }
    Ok(values)
}

fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// The one message of a request or a reply.
pub(super) async fn receive(body: &mut RecvStream) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        bytes.extend(data);
    }
    Ok(bytes.split_off(PREFIX_BYTES.min(bytes.len())))
}

/// Calls a method whose reply is empty.
pub(super) async fn call(socket: &str, method: &str, message: &[u8]) -> Result<()> {
    let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
    tokio::spawn(connection);
    let request = Request::post(format!("http://localhost/{method}")).header(CONTENT_TYPE, GRPC);
    let (response, mut sending) =
        client.ready().await?.send_request(request.header(TE, "trailers").body(())?, false)?;
    sending.send_data(framed(message), true)?;
    let (head, mut body) = response.await?.into_parts();
    receive(&mut body).await?;
    let outcome = body.trailers().await?.unwrap_or(head.headers);
    ensure!(outcome.get(STATUS).is_some_and(|status| status == "0"), "{method} failed: {outcome:?}");
    Ok(())
}

pub(super) enum Reply {
    Once(Vec<u8>),
    /// A stream with one message, which stays open until the caller leaves.
    Stream(Vec<u8>),
}

pub(super) async fn send(mut respond: SendResponse<Bytes>, reply: Result<Reply>) -> Result<()> {
    let mut sending =
        respond.send_response(Response::builder().header(CONTENT_TYPE, GRPC).body(())?, false)?;
    let mut outcome = HeaderMap::new();
    outcome.insert(STATUS, if reply.is_ok() { 0 } else { 2 }.into());
    match reply {
        Ok(Reply::Once(message)) => sending.send_data(framed(&message), false)?,
        Ok(Reply::Stream(message)) => {
            sending.send_data(framed(&message), false)?;
            poll_fn(|context| sending.poll_reset(context)).await?;
        }
        Err(error) => drop(outcome.insert("grpc-message", format!("{error:#}").try_into()?)),
    }
    Ok(sending.send_trailers(outcome)?)
}
