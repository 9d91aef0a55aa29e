//! Times a contender from outside, in the same way for each.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use tokio::time::{sleep, timeout};

use crate::Cluster;

/// A contender that binds nothing for this long has failed.
const STALL: Duration = Duration::from_secs(120);
/// A contender that writes no event for this long has dropped the rest.
const QUIET: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

/// One watch of the metadata of the bound pods in `default`, which costs the API server a small event per Binding.
pub(super) struct Stopwatch {
    bound: BoxStream<'static, watcher::Result<Event<PartialObjectMeta<Pod>>>>,
    seen: HashSet<Option<String>>,
    started: Instant,
}

impl Stopwatch {
    pub(super) async fn start(cluster: &Cluster) -> Self {
        let config = watcher::Config::default().fields("spec.nodeName!=");
        let mut bound =
            watcher(Api::<PartialObjectMeta<Pod>>::default_namespaced(cluster.client()), config).boxed();
        let mut seen = HashSet::new();
        loop {
            match bound.try_next().await.expect("pods can be listed") {
                Some(Event::InitApply(pod)) => _ = seen.insert(pod.uid()),
                Some(Event::InitDone) => return Self { bound, seen, started: Instant::now() },
                _ => {}
            }
        }
    }

    /// The name of the next pod that is bound.
    pub(super) async fn next_bound(&mut self) -> String {
        loop {
            let event = timeout(STALL, self.bound.next()).await.expect("binding goes on");
            // The watcher resumes by itself after an error, and may list again.
            if let Some(Ok(Event::Apply(pod) | Event::InitApply(pod))) = event
                && self.seen.insert(pod.uid())
            {
                return pod.name_any();
            }
        }
    }

    /// The time from the start until this many pods are bound.
    pub(super) async fn until_bound(mut self, pods: usize) -> Duration {
        for _ in 0..pods {
            self.next_bound().await;
        }
        self.started.elapsed()
    }
}

/// Waits until `expected` events are stored or no more come, and returns how many there are.
pub(super) async fn events_written(cluster: &Cluster, expected: usize) -> usize {
    let (mut count, mut since) = (0, Instant::now());
    while count < expected && since.elapsed() < QUIET {
        sleep(POLL).await;
        let now = cluster.plane.etcd.count("/registry/events/default").await;
        if now != count {
            (count, since) = (now, Instant::now());
        }
    }
    count
}
