//! Times a contender from outside, in the same way for each.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::time::{sleep, timeout};

use crate::Cluster;

/// A contender that binds nothing for this long has failed.
const STALL: Duration = Duration::from_secs(120);
/// A contender that writes no event for this long has dropped the rest.
const QUIET: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

/// One watch of bound pods' metadata, which costs the API server a small event per Binding.
pub(super) struct Stopwatch {
    bound: BoxStream<'static, watcher::Result<watcher::Event<PartialObjectMeta<Pod>>>>,
    started: Instant,
}

impl Stopwatch {
    pub(super) async fn start(cluster: &Cluster) -> Self {
        let config = watcher::Config::default().fields("spec.nodeName!=");
        let mut bound = watcher(Api::all(cluster.client()), config).boxed();
        while !matches!(bound.try_next().await.expect("pods can be listed"), Some(watcher::Event::InitDone)) {
        }
        Self { bound, started: Instant::now() }
    }

    /// The time from the start until this many pods are bound.
    pub(super) async fn until_bound(self, pods: usize) -> Duration {
        // The watcher resumes by itself after an error.
        let mut bound = self.bound.applied_objects().filter_map(|pod| future::ready(pod.ok()));
        let mut seen = HashSet::new();
        while seen.len() < pods {
            let Ok(Some(pod)) = timeout(STALL, bound.next()).await else {
                panic!("binding stopped at {} of {pods} pods", seen.len());
            };
            seen.insert(pod.metadata.uid);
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
