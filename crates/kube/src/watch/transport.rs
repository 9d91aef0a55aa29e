//! The requests beneath kube's `watcher`, which says nothing when it connects and trusts any server that answers.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, Response, Uri};
use kube::{Client, client::Body, core::Status};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout},
};

use super::pages::Pages;
use crate::Api;

/// A server that closes every watch at once must not be asked again at once.
const BETWEEN_WATCHES: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_secs(10);

/// A client for one list and the watches that follow it. `on_watching` hears of each watch that is established.
pub(super) fn client(api: &Api, on_watching: impl Fn() + Clone + Send + 'static) -> Client {
    let (api, state) = (api.clone(), Arc::new(Mutex::new((Pages::default(), None))));
    let transport = tower::service_fn(move |request: Request<Body>| {
        let (api, state, on_watching) = (api.clone(), state.clone(), on_watching.clone());
        async move {
            let (pages, last_watch) = &mut *state.lock().await;
            if parameter(request.uri(), "watch").is_none() {
                return pages.get(&api, request).await;
            }
            if let Some(last) = *last_watch {
                sleep_until(last + BETWEEN_WATCHES).await;
                if let Some(refusal) = check_not_restored(&api, request.uri()).await {
                    return Ok(refusal);
                }
            }
            *last_watch = Some(Instant::now());
            let silence = |_| kube::Error::Service("the server did not answer".into());
            let response = timeout(DEADLINE, api.send(request)).await.map_err(silence)??;
            if response.status().is_success() {
                on_watching();
            }
            Ok(response)
        }
    });
    Client::new(transport, "")
}

/// After a restore from a backup, a watch from a version that is now in the future gets 200 and then silence.
/// This answers in the server's stead. Any other trouble is for the watch itself to meet.
async fn check_not_restored(api: &Api, watch: &Uri) -> Option<Response<Body>> {
    let ours: u64 = parameter(watch, "resourceVersion")?.parse().ok()?;
    let path = format!("{}?limit=1", watch.path());
    let list = api.exchange_json(Method::GET, &path, None, DEADLINE).await.ok()?;
    let theirs: u64 = list["metadata"]["resourceVersion"].as_str()?.parse().ok()?;
    if theirs >= ours {
        return None;
    }
    let cause = format!("the server has gone back from version {ours} to {theirs}, as after a restore");
    let status = Status::failure(&cause, "Conflict").with_code(409);
    Response::builder().status(status.code).body(serde_json::to_vec(&status).ok()?.into()).ok()
}

pub(super) fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}
