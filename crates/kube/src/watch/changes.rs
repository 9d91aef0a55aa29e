//! Follows the changes after a list, over one watch request after another.

use std::time::Duration;

use berth_engine::Event;
use berth_model::{Kind, Object, Text, protobuf};
use bytes::Buf;
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use super::{
    failure::{Class, Failure},
    reply::Reply,
    source::Source,
};
use crate::ApiError;

/// The timeout of a watch request, which bounds how long a dead connection goes unnoticed.
pub(super) const WATCH_SECONDS: u64 = 20;
/// The server should have ended the watch by then.
const PATIENCE: Duration = Duration::from_secs(WATCH_SECONDS + 5);
/// The least time between watch requests, in case the server closes each one at once.
const BETWEEN_WATCHES: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_secs(10);
/// In bytes, far more than the server stores for an object.
const LARGEST_EVENT: u32 = 64 << 20;
/// After this many requests in a row have ended inside their first event, the next is not expected to do better.
const MOST_CUT_OFF: u32 = 3;

pub(super) struct Changes {
    source: Source,
    /// The version of the last event.
    version: Text,
    reply: Reply,
    asked: Instant,
    /// How many requests have ended inside an event since the last whole one.
    cut_off: u32,
}

impl Changes {
    pub(super) async fn after(source: Source, version: Text) -> Result<Self, Failure> {
        let query = format!(
            "watch=true&timeoutSeconds={WATCH_SECONDS}&allowWatchBookmarks=true&resourceVersion={version}"
        );
        let asked = Instant::now();
        let mut reply = source.get(&query, DEADLINE).await?;
        reply.patience = PATIENCE;
        Ok(Self { source, version, reply, asked, cut_off: 0 })
    }

    /// Goes on with a new request.
    pub(super) async fn resume(self) -> Result<Self, Failure> {
        drop(self.reply);
        sleep_until(self.asked + BETWEEN_WATCHES).await;
        match went_back(&self.source, &self.version).await {
            Some(cause) => Err(Failure::new(Class::Other, cause)),
            None => Ok(Self { cut_off: self.cut_off, ..Self::after(self.source, self.version).await? }),
        }
    }

    /// `None` when the request has ended.
    pub(super) async fn next(&mut self) -> Result<Option<Event>, Failure> {
        loop {
            let (change, object) = match self.read().await {
                Err(Failure { class: Class::CutOff, .. }) if self.cut_off < MOST_CUT_OFF => {
                    self.cut_off += u32::from(self.reply.has_bytes_left());
                    return Ok(None);
                }
                event => event?,
            };
            self.cut_off = 0;
            if object.version().is_empty() {
                return Err(Failure::new(Class::Other, "a reply has no resourceVersion"));
            }
            self.version = object.version().into();
            match change.as_str() {
                "ADDED" | "MODIFIED" => return Ok(Some(Event::Applied(object))),
                "DELETED" => return Ok(Some(Event::Deleted(self.source.kind, object.key()))),
                "BOOKMARK" => {}
                _ => return Err(Failure::new(Class::Other, format!("an event has the type {change:?}"))),
            }
        }
    }

    async fn read(&mut self) -> Result<(Text, Object), Failure> {
        if self.reply.is_protobuf {
            let length = self.reply.take(4).await?.get_u32();
            if length > LARGEST_EVENT {
                return Err(Failure::new(
                    Class::NotProtobuf,
                    format!("an event claims to have {length} bytes"),
                ));
            }
            from_protobuf(self.source.kind, &self.reply.take(length as usize).await?)
        } else {
            from_json(self.source.kind, &self.reply.line().await?)
        }
    }
}

fn from_json(kind: Kind, event: &[u8]) -> Result<(Text, Object), Failure> {
    #[derive(Deserialize)]
    struct WatchEvent<'a> {
        r#type: Text,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let WatchEvent { r#type: change, object } = serde_json::from_slice(event)?;
    if change == "ERROR" {
        return Err(ApiError::of_watch(object.get().as_bytes()).into());
    }
    Ok((change, Object::from_json(kind, object.get())))
}

/// A `WatchEvent` has its type in field 1, and in field 2 a `RawExtension` whose field 1 is the object.
fn from_protobuf(kind: Kind, event: &[u8]) -> Result<(Text, Object), Failure> {
    let change = Text::from(String::from_utf8_lossy(protobuf::field(event, 1)?));
    let object = protobuf::field(protobuf::field(event, 2)?, 1)?;
    if change == "ERROR" {
        return Err(ApiError::of_watch(object).into());
    }
    Ok((change, Object::from_protobuf(kind, protobuf::unwrap(object)?)?))
}

/// Says so if the server's `resourceVersion` is below ours, as after a restore from a backup. The server would accept
/// our watch and never send an event. Other errors are left for the watch request to report.
async fn went_back(source: &Source, ours: &str) -> Option<String> {
    let (ours, path) = (ours.parse::<u64>().ok()?, format!("{}?limit=1", source.path));
    let list = source.api.exchange_json(Method::GET, &path, None, DEADLINE).await.ok()?;
    let theirs: u64 = list["metadata"]["resourceVersion"].as_str()?.parse().ok()?;
    (theirs < ours)
        .then(|| format!("the server has gone back from version {ours} to {theirs}, as after a restore"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expired_version_is_told_apart_in_both_encodings() {
        let json = br#"{"type":"ERROR","object":{"kind":"Status","message":"too old","code":410}}"#;
        let protobuf = b"\x0a\x05ERROR\x12\x14\x0a\x12k8s\0\x12\x0c\x1a\x07too old\x30\x9a\x03";
        for event in [from_json(Kind::POD, json), from_protobuf(Kind::POD, protobuf)] {
            let Err(Failure { class: Class::Expired, cause }) = event else { panic!("it has not expired") };
            assert_eq!(cause, "too old (HTTP 410)");
        }
    }
}
