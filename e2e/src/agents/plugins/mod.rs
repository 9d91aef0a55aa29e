//! The device plugins: a module each, behind one trait.

pub(super) mod gpushare;
pub(super) mod hami;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Container, Node, Pod};
use kube::api::{ListParams, Patch};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{Card, Machine, spec};
use crate::NodeBuilder;

/// A container's share of one card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub id: String,
    /// In MiB, or in gpushare's unit.
    pub memory: u64,
    /// In percent.
    pub cores: u64,
}

/// A plugin's answer to one `Allocate` call.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Empty for gpushare's poison.
    pub devices: Vec<Device>,
    pub env: BTreeMap<String, String>,
    /// The pod whose annotations were used.
    pub(super) served: Option<String>,
    /// The container that the plugin took the caller for, in the versions that work it out.
    pub(super) assumed_container: Option<String>,
}

impl Grant {
    fn set_env(&mut self, name: &str, value: impl ToString) {
        self.env.insert(name.to_owned(), value.to_string());
    }
}

/// A way for a plugin to break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Every call fails, as with a broken driver. HAMi's plugins still release the lock.
    Allocate,
    /// It cannot get or list anything, as when its token has expired.
    Reads,
    /// It cannot write to pods or nodes.
    Writes,
    /// It serves the pod, but leaves the node lock.
    Unlock,
}

impl Failure {
    pub(super) fn costs_the_pod(self) -> bool {
        self != Self::Unlock
    }
}

/// What one card offers.
pub(super) struct Room {
    pub(super) slots: u64,
    pub(super) memory: u64,
}

/// The first four methods are the plugin's behaviour. The rest are for the audit.
pub(super) trait Plugin: Send + Sync {
    fn card_id(&self, node: &str, index: usize) -> String;

    fn register(&self, machine: &Machine) -> NodeBuilder;

    fn companion(&self, _: &Machine) -> Option<Value> {
        None
    }

    /// The kubelet also passes the ids of `count` arbitrary slots, which no plugin reads.
    fn allocate<'a>(&'a self, host: &'a Host, count: u64) -> BoxFuture<'a, Result<Grant>>;

    fn uses_node_lock(&self) -> bool;

    fn room(&self, card: &Card) -> Room;

    /// What the pod's annotations charge it for, for each container with devices in turn.
    fn booked(&self, pod: &Pod) -> Vec<Vec<Device>>;

    fn check_annotations(&self, machine: &Machine, pod: &Pod) -> Result<()>;

    /// Compares a device with what its container asked for.
    fn check_limits(&self, _: &Machine, _: &Pod, _: &Container, _: &Card, _: &Device) -> Result<()> {
        Ok(())
    }
}

/// A plugin's access to its node and the API server, for one call. Nothing is cached.
pub(super) struct Host<'a> {
    pub(super) machine: &'a Machine,
    pub(super) client: &'a Client,
    pub(super) failure: Option<Failure>,
}

impl Host<'_> {
    fn unless(&self, failure: Failure) -> Result<()> {
        ensure!(self.failure != Some(failure), "injected failure: {failure:?}");
        Ok(())
    }

    fn pods_in(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Metadata only, here and in patches: a benchmark's agents share their cores with the contender.
    fn nodes(&self) -> Api<PartialObjectMeta<Node>> {
        Api::all(self.client.clone())
    }

    async fn node(&self) -> Result<PartialObjectMeta<Node>> {
        self.unless(Failure::Reads)?;
        Ok(self.nodes().get(&self.machine.name).await?)
    }

    async fn pod(&self, namespace: &str, name: &str) -> Result<Pod> {
        self.unless(Failure::Reads)?;
        self.pods_in(namespace).get_opt(name).await?.with_context(|| format!("pods {name:?} not found"))
    }

    async fn pending_pods(&self) -> Result<Vec<Pod>> {
        self.unless(Failure::Reads)?;
        let fields = format!("spec.nodeName={},status.phase=Pending", self.machine.name);
        Ok(Api::all(self.client.clone()).list(&ListParams::default().fields(&fields)).await?.items)
    }

    async fn annotate(&self, pod: &Pod, annotations: Value) -> Result<()> {
        self.unless(Failure::Writes)?;
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let namespace = pod.namespace().unwrap_or_default();
        let pods = Api::<PartialObjectMeta<Pod>>::namespaced(self.client.clone(), &namespace);
        pods.patch(&pod.name_any(), &Default::default(), &patch).await?;
        Ok(())
    }
}

fn required<'a>(pod: &'a Pod, key: &str) -> Result<&'a str> {
    spec::annotation(pod, key).with_context(|| format!("{key} is missing"))
}

fn required_number(pod: &Pod, key: &str) -> Result<u64> {
    let value = required(pod, key)?;
    value.parse().ok().with_context(|| format!("{key} is {value:?}, not a number"))
}

fn require(pod: &Pod, key: &str, expected: &str) -> Result<()> {
    let value = required(pod, key)?;
    ensure!(value == expected, "{key} is {value:?}, not {expected:?}");
    Ok(())
}
