//! Lists and watches with kube's `watcher`, adding discovery, deadlines and backoff.

mod discovery;
mod failure;
mod pages;
mod set;
mod transport;

use std::{collections::HashSet, time::Duration};

use berth_engine::{Event, Watch};
use berth_model::{Key, Kind, Object};
use failure::Failure;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::{
    Client,
    runtime::watcher::{self, Event as Change, watcher},
};
pub use set::WatchSet;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use crate::{
    Api,
    compact::{self, Compact},
    health::Health,
};

/// The timeout of a watch request, which bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 20;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);
/// How often to look again for a kind that is not served. An upgrade or a new CustomResourceDefinition can add it.
const BETWEEN_DISCOVERIES: Duration = Duration::from_secs(10);

type Changes = BoxStream<'static, watcher::Result<Change<Object>>>;

/// Sends one watch's events to the engine. After any failure it lists again, which reveals missed deletions.
async fn feed(api: Api, watch: Watch, health: Health, events: mpsc::Sender<Event>) {
    let mut backoff = FIRST_BACKOFF;
    loop {
        let started = Instant::now();
        let (reporter, watched) = (health.clone(), watch.clone());
        let failure = match changes(&api, &watch, move || reporter.watching(&watched)).await {
            Ok(Some(changes)) => match follow(changes, &watch, &events).await {
                Ok(()) => return,
                Err(failure) => failure,
            },
            Ok(None) => {
                health.watching(&watch);
                _ = events.send(Event::Listed(watch.clone(), HashSet::new())).await;
                sleep(BETWEEN_DISCOVERIES).await;
                continue;
            }
            Err(failure) => failure,
        };
        if failure.is_forbidden && watch.kind.is_optional {
            health.watching(&watch);
            _ = events.send(Event::Applied(stand_in(watch.kind))).await;
            _ = events.send(Event::Listed(watch.clone(), [Key::FORBIDDEN].into())).await;
            sleep(BETWEEN_DISCOVERIES).await;
            continue;
        }
        if failure.is_routine {
            health.awaits_watch(&watch);
        } else {
            health.watch_failed(&watch, failure.cause);
        }
        _ = events.send(Event::Interrupted(watch.clone())).await;
        if started.elapsed().as_secs() > WATCH_SECONDS.into() {
            backoff = FIRST_BACKOFF;
        }
        sleep(backoff).await;
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}

/// The one object of an optional kind that may not be listed.
fn stand_in(kind: Kind) -> Object {
    Object::from_json(kind, &serde_json::json!({"metadata": {"name": Key::FORBIDDEN.name}}).to_string())
}

/// Lists once. A kind that is not served is empty. The error is a line for the user.
pub async fn list(api: &Api, watch: &Watch, mut each: impl FnMut(Object)) -> Result<(), String> {
    let line =
        |Failure { cause, .. }| format!("cannot list {} at {}: {cause}", watch.kind.plural, api.host());
    let Some(mut changes) = changes(api, watch, || ()).await.map_err(line)? else { return Ok(()) };
    loop {
        match next(&mut changes, true).await {
            Ok(Change::InitApply(object)) => each(object),
            Ok(Change::InitDone) => return Ok(()),
            Ok(_) => {}
            Err(failure) if failure.is_forbidden && watch.kind.is_optional => {
                each(stand_in(watch.kind));
                return Ok(());
            }
            Err(failure) => return Err(line(failure)),
        }
    }
}

/// Forwards changes as engine events. Returns `Ok` only when the receiver has been dropped.
async fn follow(mut changes: Changes, watch: &Watch, events: &mpsc::Sender<Event>) -> Result<(), Failure> {
    let mut listed = Some(HashSet::new());
    loop {
        let event = match next(&mut changes, listed.is_some()).await? {
            Change::Init => continue,
            Change::InitApply(object) => {
                listed.get_or_insert_default().insert(object.key());
                Event::Applied(object)
            }
            Change::InitDone => Event::Listed(watch.clone(), listed.take().unwrap_or_default()),
            Change::Apply(object) => Event::Applied(object),
            Change::Delete(object) => Event::Deleted(watch.kind, object.key()),
        };
        if events.send(event).await.is_err() {
            return Ok(());
        }
    }
}

async fn next(changes: &mut Changes, listing: bool) -> Result<Change<Object>, Failure> {
    let next = if listing { timeout(PAGE_DEADLINE, changes.next()).await } else { Ok(changes.next().await) };
    let next = next.map_err(|_| Failure::silence())?.ok_or_else(|| Failure::new("the watch ended"))?;
    next.map_err(|error| {
        use watcher::Error::*;
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => kube::Error::Api(status).into(),
            NoResourceVersion => Failure::new("a reply has no resourceVersion"),
        }
    })
}

/// Starts a list and the watch that follows it. `None` if the kind is not served.
async fn changes(
    api: &Api,
    watch: &Watch,
    on_watching: impl Fn() + Clone + Send + 'static,
) -> Result<Option<Changes>, Failure> {
    let client = transport::client(api, on_watching);
    let served = discovery::served(&client, watch.kind).await?;
    Ok(served.inspect(|&served| api.set_served(watch.kind, served)).map(|served| match watch.kind {
        Kind::POD => watch_as::<compact::Pods>(client, watch, served),
        Kind::NODE => watch_as::<compact::Nodes>(client, watch, served),
        _ => watch_as::<compact::Others>(client, watch, served),
    }))
}

fn watch_as<D: compact::Decode>(client: Client, watch: &Watch, served: Kind) -> Changes {
    let kind = watch.kind;
    let api = match &watch.namespace {
        Some(namespace) => kube::Api::<Compact<D>>::namespaced_with(client, namespace, &served),
        None => kube::Api::all_with(client, &served),
    };
    let changes =
        watcher(api, watcher::Config::default().timeout(WATCH_SECONDS)).map_ok(move |change| match change {
            Change::Init => Change::Init,
            Change::InitApply(compact) => Change::InitApply(compact.into_object(kind)),
            Change::InitDone => Change::InitDone,
            Change::Apply(compact) => Change::Apply(compact.into_object(kind)),
            Change::Delete(compact) => Change::Delete(compact.into_object(kind)),
        });
    changes.boxed()
}
