//! The description of one node: its cards, its plugin and its kubelet's timing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::Client;
use serde_json::Value;

use super::grant::{Device, Failure, Grant};
use crate::{NodeBuilder, node};

#[derive(Clone, Debug)]
pub struct Card {
    /// As its plugin names it, such as `GPU-<node>-<index>`.
    pub id: String,
    /// In MiB.
    pub memory: u64,
    /// NVIDIA's name for it, such as `Tesla T4` or `NVIDIA A10`.
    pub model: String,
    pub numa: u32,
    /// For gpushare, whose registration has no health, an unhealthy card is listed in the node's exclusion
    /// ConfigMap.
    pub healthy: bool,
}

/// The order in which a kubelet admits pods that are queued together.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Bind,
    /// By creation time, as after a kubelet's outage. Creation times have whole seconds, and ties go by name.
    Creation,
    Reverse,
}

/// A simulated node. Create one with [`nvidia`](super::nvidia), [`mig`](super::mig), [`ascend`](super::ascend),
/// [`gpushare`](super::gpushare) or [`Vendor::machine`](super::Vendor::machine).
#[derive(Clone)]
pub struct Machine {
    pub(super) name: String,
    pub(super) node: NodeBuilder,
    pub(super) plugin: Arc<dyn Plugin>,
    /// The resource for which the kubelet calls `Allocate`.
    pub(super) resource: String,
    pub(super) cards: Vec<Card>,
    pub(super) memory_factor: u64,
    pub(super) soft: bool,
    pub(super) answer_delay: Duration,
    pub(super) batch_window: Duration,
    pub(super) order: Order,
    pub(super) pending_for: Duration,
}

impl Machine {
    /// A machine with one card.
    pub(super) fn new(name: &str, plugin: impl Plugin + 'static, resource: &str, memory: u64) -> Self {
        let machine = Self {
            name: name.to_owned(),
            node: node(name),
            plugin: Arc::new(plugin),
            resource: resource.to_owned(),
            cards: Vec::new(),
            memory_factor: 1,
            soft: false,
            answer_delay: Duration::ZERO,
            batch_window: Duration::ZERO,
            order: Order::Bind,
            // Long enough that the next hand-over starts while this pod is still Pending.
            pending_for: Duration::from_millis(200),
        };
        machine.cards(1, memory)
    }

    /// Replaces the cards with `count` healthy ones of `memory` MiB.
    pub fn cards(mut self, count: usize, memory: u64) -> Self {
        let card = |index| {
            let id = self.plugin.card_id(&self.name, index);
            Card { id, memory, model: "Tesla T4".to_owned(), numa: 0, healthy: true }
        };
        self.cards = (0..count).map(card).collect();
        self
    }

    /// Like [`cards`](Self::cards), where the chip decides the memory.
    pub fn chips(self, count: usize) -> Self {
        let memory = self.cards[0].memory;
        self.cards(count, memory)
    }

    /// Changes one card: `.card(1, |card| card.healthy = false)`.
    pub fn card(mut self, index: usize, change: impl FnOnce(&mut Card)) -> Self {
        change(&mut self.cards[index]);
        self
    }

    /// Changes the Node: `.node(|node| node.cpu("64"))`.
    pub fn node(self, change: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Self {
        Self { node: change(self.node), ..self }
    }

    /// Renames the count resource, as to `nvidia.com/vgpu`.
    pub fn resource_name(self, name: &str) -> Self {
        Self { resource: name.to_owned(), ..self }
    }

    /// HAMi's `memoryFactor`: a container must receive this many times the memory that it asks for.
    pub fn memory_factor(self, memory_factor: u64) -> Self {
        Self { memory_factor, ..self }
    }

    /// Puts an Ascend plugin, A1.3 or later, in soft mode.
    pub fn soft(self) -> Self {
        Self { soft: true, ..self }
    }

    /// How long each `Allocate` call takes before the plugin reads anything.
    pub fn answer_delay(self, answer_delay: Duration) -> Self {
        Self { answer_delay, ..self }
    }

    /// How long the kubelet waits for more pods after the first arrives.
    pub fn batch_window(self, batch_window: Duration) -> Self {
        Self { batch_window, ..self }
    }

    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// How long an admitted pod stays `Pending`, as if pulling its image, before it is `Running`.
    pub fn pending_for(self, pending_for: Duration) -> Self {
        Self { pending_for, ..self }
    }

    /// The Node, with what its plugin advertises.
    pub fn registered(&self) -> Value {
        self.plugin.register(self).into()
    }

    /// Another object that describes the node, if its plugin needs one.
    pub(super) fn extra_object(&self) -> Option<Value> {
        self.plugin.extra_object(self)
    }
}

/// A card's capacity.
pub(super) struct CardCapacity {
    pub(super) slots: u64,
    pub(super) memory: u64,
    pub(super) cores: u64,
}

/// A simulated device plugin. The first four methods are its behaviour, and the rest are for the audit.
pub(super) trait Plugin: Send + Sync {
    fn card_id(&self, node: &str, index: usize) -> String;

    fn register(&self, machine: &Machine) -> NodeBuilder;

    fn extra_object(&self, _: &Machine) -> Option<Value> {
        None
    }

    /// Answers `Allocate`. The real call also has the IDs of `count` arbitrary slots, which no plugin reads.
    fn allocate<'a>(&'a self, host: &'a Host, count: u64) -> BoxFuture<'a, Result<Grant>>;

    /// Whether it cannot tell two waiting pods apart, whatever their sizes.
    fn needs_one_pod_in_flight(&self) -> bool;

    fn room(&self, card: &Card) -> CardCapacity;

    /// The devices in the pod's annotations, for each container that has any.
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
