//! The control plane's store, and rewinding it between tests.
//!
//! Deleting through the API server takes a request per object and stops at finalizers, grace periods and
//! namespaces. Deleting keys takes a few requests for any number of any kind, and the API server follows
//! through its watches.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use http::Method;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::process::{Process, Scratch};
use crate::{eventually, loopback, programs};

pub(crate) struct Etcd {
    pub(super) process: Process,
    flags: Vec<String>,
    folder: PathBuf,
    address: SocketAddr,
}

/// Everything that the store held at one time, by key.
pub(crate) struct Checkpoint(BTreeMap<Vec<u8>, Entry>);

#[derive(Deserialize)]
struct Entry {
    key: ByteString,
    #[serde(default)]
    value: ByteString,
    mod_revision: String,
}

impl Etcd {
    pub(super) async fn start(scratch: &Scratch) -> Self {
        let folder = scratch.path("etcd");
        let (address, peer) = (loopback::free_address(), loopback::free_address());
        let flags = vec![
            format!("--data-dir={}", folder.display()),
            format!("--listen-client-urls=http://{address}"),
            format!("--advertise-client-urls=http://{address}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
            "--unsafe-no-fsync".to_owned(),
            // Short timers, since even a single member waits for an election before it serves.
            "--heartbeat-interval=20".to_owned(),
            "--election-timeout=200".to_owned(),
        ];
        let etcd = Self {
            process: Process::spawn(&programs::path("etcd"), &flags, scratch),
            flags,
            folder,
            address,
        };
        etcd.until_healthy().await;
        etcd
    }

    pub(super) async fn restart(&mut self, scratch: &Scratch, meanwhile: impl FnOnce(&Path)) {
        self.process.signal("TERM");
        self.process.exited().await;
        meanwhile(&self.folder);
        self.process = Process::spawn(&programs::path("etcd"), &self.flags, scratch);
        self.until_healthy().await;
    }

    async fn until_healthy(&self) {
        eventually("etcd to be healthy", || async {
            self.process.assert_running();
            matches!(loopback::fetch(Method::GET, self.address, "/health", String::new()).await, Ok((200, _)))
        })
        .await;
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) async fn checkpoint(&self) -> Checkpoint {
        let entries = self.entries(false).await;
        Checkpoint(entries.into_iter().map(|entry| (entry.key.0.clone(), entry)).collect())
    }

    /// Deletes what was created since the checkpoint, and puts back what was changed or deleted.
    pub(crate) async fn rewind(&self, Checkpoint(kept): &mut Checkpoint) {
        let present = self.entries(true).await;
        for added in present.split(|entry| kept.contains_key(&entry.key.0)) {
            if let (Some(first), Some(last)) = (added.first(), added.last()) {
                let just_past_last = ByteString([&last.key.0[..], &[0]].concat());
                self.call("deleterange", json!({"key": first.key, "range_end": just_past_last})).await;
            }
        }
        let revisions: BTreeMap<_, _> =
            present.iter().map(|entry| (&entry.key.0, &entry.mod_revision)).collect();
        for (key, entry) in kept {
            if revisions.get(key) != Some(&&entry.mod_revision) {
                let reply = self.call("put", json!({"key": entry.key, "value": entry.value})).await;
                entry.mod_revision = reply["header"]["revision"].as_str().expect("a revision").to_owned();
            }
        }
    }

    /// How many keys a folder holds. Only etcd's index is read, so polling this disturbs little.
    pub(crate) async fn count(&self, folder: &str) -> usize {
        let mut request = under(folder);
        request["count_only"] = true.into();
        self.call("range", request).await["count"]
            .as_str()
            .map_or(0, |count| count.parse().expect("a number"))
    }

    /// Every entry of the store, sorted by key.
    async fn entries(&self, keys_only: bool) -> Vec<Entry> {
        let mut request = under("/registry");
        request["keys_only"] = keys_only.into();
        serde_json::from_value(self.call("range", request).await["kvs"].take()).expect("a list of entries")
    }

    async fn call(&self, method: &str, request: Value) -> Value {
        match loopback::fetch(Method::POST, self.address, &format!("/v3/kv/{method}"), request.to_string())
            .await
        {
            Ok((200, reply)) => serde_json::from_str(&reply).expect("etcd answers in JSON"),
            other => panic!("etcd's {method} failed: {other:?}"),
        }
    }
}

/// The range of keys that start with `folder/`: `0` is the character after `/`.
fn under(folder: &str) -> Value {
    let key = |last| ByteString(format!("{folder}{last}").into_bytes());
    json!({"key": key('/'), "range_end": key('0')})
}
