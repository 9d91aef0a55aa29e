//! The HTTP layer under kube's `watcher`. It reports when a watch is established and detects a restored etcd,
//! neither of which `watcher` does.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, Uri};
use http_body_util::{Either, Full};
use kube::{Client, client::Body, core::Status};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout},
};

use super::pages::{Pages, parameter};
use crate::Api;

/// The least time between watch requests, in case the server closes each one at once.
const BETWEEN_WATCHES: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_secs(10);

/// A client for one list and the watches that follow it. It calls `on_watching` for each watch that is established.
pub(super) fn client(api: &Api, on_watching: impl Fn() + Clone + Send + 'static) -> Client {
    let (api, state) = (api.clone(), Arc::new(Mutex::new((Pages::default(), None))));
    let transport = tower::service_fn(move |request: Request<Body>| {
        let (api, state, on_watching) = (api.clone(), state.clone(), on_watching.clone());
        // The watcher sends only GETs.
        let request = request.map(|_| Bytes::new());
        let whole = |response: Response<Bytes>| response.map(|body| Either::Left(Full::new(body)));
        async move {
            let (pages, last_watch) = &mut *state.lock().await;
            if parameter(request.uri(), "watch").is_none() {
                return pages.get(&api, request).await.map(whole);
            }
            if let Some(last) = *last_watch {
                sleep_until(last + BETWEEN_WATCHES).await;
                if let Some(refusal) = check_not_restored(&api, request.uri()).await {
                    return Ok(whole(refusal));
                }
            }
            *last_watch = Some(Instant::now());
            let silence = |_| kube::Error::Service("the server did not answer".into());
            let response = timeout(DEADLINE, api.send(request)).await.map_err(silence)??;
            if response.status().is_success() {
                on_watching();
            }
            Ok(response.map(Either::Right))
        }
    });
    Client::new(transport, "")
}

/// Returns a 409 response if the server's `resourceVersion` is below the watch's, as after a restore from a backup.
/// The server would accept that watch and never send an event. Other errors are left for the watch request to
/// report.
async fn check_not_restored(api: &Api, watch: &Uri) -> Option<Response<Bytes>> {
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
