//! Where a watch's objects are served, and in which encoding to ask for them.

use std::time::Duration;

use berth_engine::Watch;
use berth_model::Kind;

use super::{discovery, failure::Failure, reply::Reply};
use crate::{
    Api,
    api::{JSON, PROTOBUF_OR_JSON, collection},
};

#[derive(Clone)]
pub(super) struct Source {
    pub(super) api: Api,
    pub(super) kind: Kind,
    pub(super) path: String,
    accept: &'static str,
}

impl Source {
    /// `None` if the kind is not served.
    pub(super) async fn find(api: &Api, watch: &Watch, only_json: bool) -> Result<Option<Self>, Failure> {
        let kind = watch.kind;
        let Some(served) = discovery::served(api, kind).await? else { return Ok(None) };
        api.set_served(kind, served);
        let accept = if only_json || kind.protobuf().is_none() { JSON } else { PROTOBUF_OR_JSON };
        Ok(Some(Self {
            api: api.clone(),
            kind,
            path: collection(served, watch.namespace.as_deref()),
            accept,
        }))
    }

    pub(super) async fn get(&self, query: &str, patience: Duration) -> Result<Reply, Failure> {
        Reply::get(&self.api, &format!("{}?{query}", self.path), self.accept, patience).await
    }
}
