//! Random clusters. Each is small and uses few names, so that its rules interact.

mod generator;
mod oddities;
mod pods;
mod storage;

use berth_e2e::Cluster;
use fastrand::Rng;
use futures::{StreamExt, stream};
use generator::Generator;
pub(crate) use generator::{NODES, ZONE};
use http::Method;
use serde_json::{Value, json};

use super::helpers::{items, name_of, text};

pub(crate) const PENDING_PODS: usize = 200;
const PLACED_PODS: usize = 70;

/// Objects as they should end up: with their status, and with the annotation `delete` if terminating.
pub(crate) struct RandomCluster {
    /// What the API server must have before it admits the pods.
    prerequisites: [Value; 2],
    objects: Vec<Value>,
}

impl RandomCluster {
    pub(crate) fn with_storage(seed: u64) -> Self {
        Self::new(seed, true)
    }

    /// A cluster without storage, so that no pod needs a controller before it can be bound.
    pub(crate) fn without_storage(seed: u64) -> Self {
        Self::new(seed, false)
    }

    /// A cluster with storage, and this many more pods that have the fields which the others lack.
    pub(crate) fn with_oddities(seed: u64, pods: usize) -> Self {
        let (mut cluster, generator) = (Self::with_storage(seed), Generator(Rng::with_seed(!seed).into()));
        cluster.objects.extend((0..pods).map(|index| generator.odd_pod(index)));
        cluster
    }

    fn new(seed: u64, has_storage: bool) -> Self {
        let generator = Generator(Rng::with_seed(seed).into());
        let metadata = json!({"name": "shop", "labels": {"team": generator.pick(&["red", "blue"])}});
        let mut objects = generator.owners();
        objects.extend((0..NODES).map(|index| generator.node(index)));
        objects.extend((0..PLACED_PODS).map(|index| generator.placed_pod(index, has_storage)));
        objects.extend((0..PENDING_PODS).map(|index| generator.pending_pod(index, has_storage)));
        objects.extend(has_storage.then(|| generator.storage()).into_iter().flatten());
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let runtime = json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": pods::SANDBOX},
            "handler": "sandbox", "overhead": {"podFixed": {"cpu": "700m", "memory": "300Mi"}},
        });
        Self { prerequisites: [namespace, runtime], objects }
    }

    pub(crate) async fn create(self, cluster: &Cluster) {
        cluster.create_all(self.prerequisites).await;
        stream::iter(self.objects).for_each_concurrent(16, |object| create(cluster, object)).await;
    }
}

async fn create(cluster: &Cluster, mut object: Value) {
    drop_nulls(&mut object);
    let mut stored = cluster.create(object.clone()).await;
    stored["metadata"]["namespace"] = stored["metadata"]["namespace"].as_str().unwrap_or_default().into();
    let (kind, name) = (text(&object["kind"]), name_of(&stored["metadata"]));
    if kind != "Node" && !object["status"].is_null() {
        cluster.patch_status(kind, &name, json!({"status": object["status"]})).await;
    }
    if object["metadata"]["annotations"]["delete"].is_string() {
        // A pod lingers for its grace period, and the other kinds for their finalizers.
        let path = cluster.path(kind, &name).await;
        cluster.request(Method::DELETE, &path, json!({"gracePeriodSeconds": 3600})).await.unwrap();
    }
    for volume in items(&stored["spec"]["volumes"]).filter(|volume| volume["name"] == storage::EPHEMERAL) {
        cluster.create(storage::ephemeral_claim(&stored, volume)).await;
    }
}

/// Removes nulls, which in a map of labels would become empty values.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
