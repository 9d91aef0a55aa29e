//! Lists and watches, with discovery, deadlines and backoff.
//!
//! kube's `watcher` is not used because it reads only JSON. Pods and nodes are asked for as protobuf.

mod changes;
mod discovery;
mod failure;
mod list;
mod reply;
mod set;
mod source;

use std::{collections::HashSet, time::Duration};

use berth_engine::{Event, Watch};
use berth_model::{Key, Kind, Object};
use changes::{Changes, WATCH_SECONDS};
use failure::{Class, Failure};
use list::List;
pub use set::WatchSet;
use source::Source;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{Api, health::Health};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);
/// How often to look again for a kind that is not served. An upgrade or a new CustomResourceDefinition can add it.
const BETWEEN_DISCOVERIES: Duration = Duration::from_secs(10);

/// Sends one watch's events to the engine until it is aborted. After any failure it lists again, which reveals missed
/// deletions.
async fn feed(api: Api, watch: Watch, health: Health, events: mpsc::Sender<Event>) {
    let (mut backoff, mut only_json) = (FIRST_BACKOFF, false);
    loop {
        let started = Instant::now();
        let failure = match follow(&api, &watch, only_json, &health, &events).await {
            Ok(()) => {
                health.watching(&watch);
                _ = events.send(Event::Listed(watch.clone(), HashSet::new())).await;
                sleep(BETWEEN_DISCOVERIES).await;
                continue;
            }
            Err(failure) => failure,
        };
        match failure.class {
            Class::Forbidden if watch.kind.is_optional => {
                health.watching(&watch);
                _ = events.send(Event::Applied(stand_in(watch.kind))).await;
                _ = events.send(Event::Listed(watch.clone(), [Key::FORBIDDEN].into())).await;
                sleep(BETWEEN_DISCOVERIES).await;
                continue;
            }
            Class::Expired => health.awaits_watch(&watch),
            _ => health.watch_failed(&watch, failure.cause),
        }
        only_json |= failure.class == Class::NotProtobuf;
        _ = events.send(Event::Interrupted(watch.clone())).await;
        if started.elapsed().as_secs() > WATCH_SECONDS {
            backoff = FIRST_BACKOFF;
        }
        sleep(backoff).await;
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}

/// Sends a list and the changes after it. Returns `Ok` only if the kind is not served.
async fn follow(
    api: &Api,
    watch: &Watch,
    only_json: bool,
    health: &Health,
    events: &mpsc::Sender<Event>,
) -> Result<(), Failure> {
    let Some(source) = Source::find(api, watch, only_json).await? else { return Ok(()) };
    let (mut list, mut listed) = (List::start(&source), HashSet::new());
    while let Some(object) = list.next().await? {
        listed.insert(object.key());
        _ = events.send(Event::Applied(object)).await;
    }
    _ = events.send(Event::Listed(watch.clone(), listed)).await;
    let mut changes = Changes::after(source, list.into_version()).await?;
    loop {
        health.watching(watch);
        while let Some(event) = changes.next().await? {
            _ = events.send(event).await;
        }
        changes = changes.resume().await?;
    }
}

/// The one object of an optional kind that may not be listed.
fn stand_in(kind: Kind) -> Object {
    Object::from_json(kind, &serde_json::json!({"metadata": {"name": Key::FORBIDDEN.name}}).to_string())
}

/// Lists once. A kind that is not served is empty. The error is a line for the user.
pub async fn list(api: &Api, watch: &Watch, mut each: impl FnMut(Object)) -> Result<(), String> {
    let read = async {
        let Some(source) = Source::find(api, watch, false).await? else { return Ok(()) };
        let mut list = List::start(&source);
        while let Some(object) = list.next().await? {
            each(object);
        }
        Ok::<_, Failure>(())
    };
    match read.await {
        Ok(()) => Ok(()),
        Err(Failure { class: Class::Forbidden, .. }) if watch.kind.is_optional => {
            each(stand_in(watch.kind));
            Ok(())
        }
        Err(Failure { cause, .. }) => {
            Err(format!("cannot list {} at {}: {cause}", watch.kind.plural, api.host()))
        }
    }
}
