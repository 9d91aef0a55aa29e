//! Sends the engine's requests to advisors and extenders.

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc, time::Duration};

use berth_engine::{Advice, Body, PendingQuestion, Question, Server};
use berth_model::{Pod, Text};
use bytes::Bytes;
use http::Request;
use tokio::time::Instant;

use crate::{Access, Api, Remote};

/// Large because an extender may reply with every Node object in full.
const LARGEST_REPLY: usize = 128 << 20;
/// How long a server is skipped after it gave no answer, so that not every pod waits for a timeout.
const COOLDOWN: Duration = Duration::from_secs(5);
const POD_DEADLINE: Duration = Duration::from_secs(10);

/// The clients for advisors and extenders, by server name.
#[derive(Default)]
pub(crate) struct Advisors(HashMap<Text, Rc<Advisor>>);

struct Advisor {
    remote: Remote,
    /// Until when the server is skipped, and the error that caused it.
    down: RefCell<Option<(Instant, String)>>,
}

impl Advisors {
    pub(crate) fn new(servers: &[Arc<Server>]) -> Result<Self, String> {
        let advisor = |server: &Arc<Server>| {
            let access = Access { cluster: server.cluster.clone(), user: server.user.clone() };
            let remote = Remote::new(&server.url, access, server.deadline, LARGEST_REPLY);
            let remote = remote.map_err(|cause| format!("{}: {cause}", server.name))?;
            Ok((server.name.clone(), Rc::new(Advisor { remote, down: RefCell::default() })))
        };
        servers.iter().map(advisor).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn ask(
        &self,
        api: Api,
        inquiry: PendingQuestion,
        question: Question,
    ) -> impl Future<Output = (PendingQuestion, Advice)> + use<> {
        let advisor = self.0.get(&inquiry.server).cloned();
        async move {
            let Question { path, content_type, body, read, .. } = question;
            let reply = async {
                let advisor = advisor.ok_or("it was not set up")?;
                advisor.check_cooldown()?;
                let body = match body {
                    Body::Text(text) => text,
                    Body::AroundPod(before, after) => before + &whole_pod(&api, &inquiry.pod).await? + &after,
                };
                advisor.post(&inquiry.server, &path, content_type, body).await
            };
            let advice = read(reply.await.as_deref().map_err(String::clone));
            (inquiry, advice)
        }
    }
}

impl Advisor {
    fn check_cooldown(&self) -> Result<(), String> {
        match &*self.down.borrow() {
            Some((until, cause)) if Instant::now() < *until => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    async fn post(&self, name: &str, path: &str, content_type: &str, body: String) -> Result<Bytes, String> {
        let reply = self.remote.post(path, content_type, body).await;
        let was_down =
            self.down.replace(reply.as_ref().err().map(|cause| (Instant::now() + COOLDOWN, cause.clone())));
        match (&reply, was_down) {
            (Err(cause), None) => tracing::warn!("cannot reach {name}: {cause}"),
            (Ok(_), Some(_)) => tracing::info!("can reach {name} again"),
            _ => {}
        }
        let (status, body) = reply?;
        if status.is_success() { Ok(body) } else { Err(format!("it answered HTTP {}", status.as_u16())) }
    }
}

async fn whole_pod(api: &Api, pod: &Pod) -> Result<String, String> {
    api.throttle().wait().await;
    let path = format!("/api/v1/namespaces/{}/pods/{}", pod.key.namespace, pod.key.name);
    match api.exchange(Request::get(path), Bytes::new(), POD_DEADLINE).await {
        Ok(body) => Ok(String::from_utf8_lossy(&body).into()),
        Err(cause) => Err(format!("the pod could not be read from the API server: {cause}")),
    }
}
