//! Why a list or a watch ended.

use std::io;

use berth_model::protobuf::Malformed;

use crate::{ApiError, client::errors::causes};

pub(super) struct Failure {
    pub(super) cause: String,
    pub(super) class: Class,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// 410 Gone: our `resourceVersion` has expired, which only calls for a new list.
    Expired,
    Forbidden,
    /// The reply fell silent or stopped short. A watch can go on from its last event.
    CutOff,
    NotProtobuf,
    Other,
}

impl Failure {
    pub(super) fn new(class: Class, cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), class }
    }

    pub(super) fn silence() -> Self {
        Self::new(Class::CutOff, "the server did not answer")
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let class = match error.code {
            Some(410) => Class::Expired,
            Some(403) => Class::Forbidden,
            _ => Class::Other,
        };
        Self::new(class, error)
    }
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let is_cut_off = (chain.filter_map(|error| error.downcast_ref::<io::Error>()))
            .any(|error| matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::TimedOut));
        Self::new(if is_cut_off { Class::CutOff } else { Class::Other }, causes(&error))
    }
}

impl From<Malformed> for Failure {
    fn from(error: Malformed) -> Self {
        Self::new(Class::NotProtobuf, error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::new(Class::Other, format!("the reply is not that of an API server: {error}"))
    }
}
