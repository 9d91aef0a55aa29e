//! A request's body that can be withheld at the last moment.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper::body::{Body, Frame, SizeHint};
use tower::BoxError;

/// A request extension: a check that runs just before the body is written to the socket. If it fails, so does the
/// request, and the server never gets the body.
#[derive(Clone)]
pub(crate) struct SendIf(pub(crate) Arc<dyn Fn() -> Result<(), &'static str> + Send + Sync>);

pub(super) struct CheckedBody {
    bytes: Full<Bytes>,
    check: Option<SendIf>,
}

impl CheckedBody {
    pub(super) fn wrap(mut request: Request<Bytes>) -> Request<Self> {
        let check = request.extensions_mut().remove();
        request.map(|bytes| Self { bytes: bytes.into(), check })
    }
}

impl Body for CheckedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(SendIf(check)) = self.check.take() {
            check()?;
        }
        Pin::new(&mut self.bytes).poll_frame(context).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.bytes.size_hint()
    }
}
