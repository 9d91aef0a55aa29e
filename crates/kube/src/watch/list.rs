//! Reads a list page by page. It asks for each page before it decodes the one before, so that the server encodes
//! meanwhile.

use std::{time::Duration, vec};

use berth_model::{
    Object, Text,
    protobuf::{MAGIC, Malformed, Message, schema},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::task::JoinSet;

use super::{
    failure::{Class, Failure},
    reply::Reply,
    source::Source,
};

/// A page of JSON is held whole.
const SMALL_PAGE: usize = 500;
/// A page of protobuf is decoded as it arrives, so it can be larger. For each page, the server counts all the objects
/// that are still to come.
const LARGE_PAGE: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct List {
    source: Source,
    items: Items,
    /// The request for the next page, if there is one.
    ahead: JoinSet<Result<Reply, Failure>>,
    version: Text,
}

/// What is left of a page.
enum Items {
    Json(vec::IntoIter<Box<RawValue>>),
    /// With the position in the reply at which the items end.
    Protobuf(Reply, usize),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: Text,
    r#continue: String,
}

impl List {
    pub(super) fn start(source: &Source) -> Self {
        let (source, items) = (source.clone(), Items::Json(Vec::new().into_iter()));
        let mut list = Self { source, items, ahead: JoinSet::new(), version: Text::default() };
        list.ask(format!("limit={SMALL_PAGE}"));
        list
    }

    /// The version from which to watch, once the list has ended.
    pub(super) fn into_version(self) -> Text {
        self.version
    }

    fn ask(&mut self, query: String) {
        let source = self.source.clone();
        self.ahead.spawn(async move { source.get(&query, PATIENCE).await });
    }

    pub(super) async fn next(&mut self) -> Result<Option<Object>, Failure> {
        loop {
            if let Some(object) = self.next_on_page().await? {
                return Ok(Some(object));
            }
            let Some(reply) = self.ahead.join_next().await else { return Ok(None) };
            let reply = reply.map_err(|error| Failure::new(Class::Other, error))??;
            let (limit, (metadata, items)) = match reply.is_protobuf {
                true => (LARGE_PAGE, open_protobuf(reply).await?),
                false => (SMALL_PAGE, open_json(reply).await?),
            };
            if !metadata.r#continue.is_empty() {
                let token: String = form_urlencoded::byte_serialize(metadata.r#continue.as_bytes()).collect();
                self.ask(format!("limit={limit}&continue={token}"));
            } else if metadata.resource_version.is_empty() {
                return Err(Failure::new(Class::Other, "a reply has no resourceVersion"));
            }
            (self.version, self.items) = (metadata.resource_version, items);
        }
    }

    async fn next_on_page(&mut self) -> Result<Option<Object>, Failure> {
        let kind = self.source.kind;
        match &mut self.items {
            Items::Json(items) => Ok(items.next().map(|item| Object::from_json(kind, item.get()))),
            Items::Protobuf(reply, end) => {
                while reply.position() < *end {
                    let (number, length) = reply.header().await?;
                    let content = reply.take(length).await?;
                    if number == 2 {
                        return Ok(Some(Object::from_protobuf(kind, &content)?));
                    }
                }
                // Only a connection whose reply was read to the end is used again.
                reply.rest().await.map(|_| None)
            }
        }
    }
}

async fn open_json(mut reply: Reply) -> Result<(Metadata, Items), Failure> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Metadata,
        items: Option<Vec<Box<RawValue>>>,
    }
    let Page { metadata, items } = serde_json::from_slice(&reply.rest().await?)?;
    Ok((metadata, Items::Json(items.unwrap_or_default().into_iter())))
}

/// Reads up to the first item. The page is a `runtime.Unknown`, whose field 1 names the type and whose field 2 is the
/// list. That has the metadata in field 1, and an item in each field 2.
async fn open_protobuf(mut reply: Reply) -> Result<(Metadata, Items), Failure> {
    let magic = reply.take(MAGIC.len()).await?;
    let (true, (1, length)) = (magic == MAGIC, reply.header().await?) else { return Err(Malformed.into()) };
    reply.take(length).await?;
    let (2, length) = reply.header().await? else { return Err(Malformed.into()) };
    let end = reply.position().saturating_add(length);
    let (1, length) = reply.header().await? else { return Err(Malformed.into()) };
    let metadata = reply.take(length).await?;
    let metadata = Metadata::deserialize(Message::new(&metadata, &schema::LIST_METADATA));
    Ok((metadata.map_err(|_| Malformed)?, Items::Protobuf(reply, end)))
}
