//! Reads a reply's body piece by piece, as it arrives.

use std::time::Duration;

use berth_model::protobuf;
use bytes::{Buf, Bytes, BytesMut};
use http::{
    Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::failure::{Class, Failure};
use crate::{Api, ApiError, api::PROTOBUF, client::errors::describe};

/// The most bytes that a protobuf field's number and length take.
const LONGEST_HEADER: usize = 15;

pub(super) struct Reply {
    pub(super) is_protobuf: bool,
    body: Incoming,
    /// What has arrived and has not been taken.
    buffer: BytesMut,
    /// How many bytes have arrived.
    received: usize,
    /// How long the server may be silent.
    pub(super) patience: Duration,
}

impl Reply {
    /// Sends a GET. The error is the server's if it refuses.
    pub(super) async fn get(
        api: &Api,
        path: &str,
        accept: &str,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let send = async {
            let request = Request::get(path).header(ACCEPT, accept).body(Bytes::new());
            api.send(request.map_err(kube::Error::HttpError)?).await
        };
        let response = timeout(patience, send).await.map_err(|_| Failure::silence())?;
        let (head, body) =
            response.map_err(|error| Failure::new(Class::Other, describe(&error)))?.into_parts();
        let content_type = head.headers.get(CONTENT_TYPE);
        let is_protobuf = content_type.is_some_and(|it| it.as_bytes().starts_with(PROTOBUF.as_bytes()));
        let mut reply = Self { is_protobuf, body, buffer: BytesMut::new(), received: 0, patience };
        if head.status.is_success() {
            Ok(reply)
        } else {
            Err(ApiError::refusal(head.status, &reply.rest().await?).into())
        }
    }

    /// Returns false at the end of the body.
    async fn receive(&mut self) -> Result<bool, Failure> {
        let frame = timeout(self.patience, self.body.frame()).await.map_err(|_| Failure::silence())?;
        let Some(frame) = frame.transpose()? else { return Ok(false) };
        let data = frame.into_data().unwrap_or_default();
        self.buffer.extend_from_slice(&data);
        self.received += data.len();
        Ok(true)
    }

    /// Waits until this many bytes can be taken, or the body has ended.
    async fn fill(&mut self, bytes: usize) -> Result<(), Failure> {
        while self.buffer.len() < bytes && self.receive().await? {}
        Ok(())
    }

    /// How many bytes have been taken.
    pub(super) fn position(&self) -> usize {
        self.received - self.buffer.len()
    }

    pub(super) fn has_bytes_left(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub(super) async fn take(&mut self, bytes: usize) -> Result<BytesMut, Failure> {
        self.fill(bytes).await?;
        if self.buffer.len() < bytes { Err(ended()) } else { Ok(self.buffer.split_to(bytes)) }
    }

    /// Takes the number and the length of a protobuf field.
    pub(super) async fn header(&mut self) -> Result<(u32, usize), Failure> {
        self.fill(LONGEST_HEADER).await?;
        let mut rest = &self.buffer[..];
        let header = match protobuf::header(&mut rest) {
            Err(_) if self.buffer.len() < LONGEST_HEADER => return Err(ended()),
            header => header?,
        };
        self.buffer.advance(self.buffer.len() - rest.len());
        Ok(header)
    }

    pub(super) async fn line(&mut self) -> Result<BytesMut, Failure> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.buffer.split_to(searched + at + 1));
            }
            searched = self.buffer.len();
            if !self.receive().await? {
                return Err(ended());
            }
        }
    }

    pub(super) async fn rest(&mut self) -> Result<BytesMut, Failure> {
        self.fill(usize::MAX).await?;
        Ok(self.buffer.split())
    }
}

fn ended() -> Failure {
    Failure::new(Class::CutOff, "the reply stopped short")
}
