//! The plugin of any vendor in `vendors.rs`.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::{Dialect, LOCK, Lists, OwnerCheck, advertise, cambricon};
use crate::NodeBuilder;
use crate::agents::machine::{CardCapacity, Host, Plugin};
use crate::agents::plugins::{require, required_number};
use crate::agents::{Card, Device, Failure, Grant, Machine, spec};

/// What one vendor's plugin advertises, and what it needs on a pod.
#[derive(Clone, Copy)]
pub struct Vendor {
    /// The resource for which the kubelet calls the plugin, and how much of it a card has.
    pub(super) resource: (&'static str, u64),
    /// Other resources that the node lists, and how much of each a card has.
    pub(super) also_lists: &'static [(&'static str, u64)],
    /// The resource by which a container asks for memory, and the MiB in its unit.
    pub(super) memory_resource: Option<(&'static str, u64)>,
    /// A card's id, with `{node}` and `{index}` to fill in.
    pub(super) card_id: &'static str,
    /// A card's slots, MiB and cores.
    pub(super) card: [u64; 3],
    pub(super) registration: Option<Registration>,
    /// The key of the list that records the pod's devices, after `hami.io/`.
    pub(super) list: &'static str,
    /// The type field of that list.
    pub(super) kind: &'static str,
    /// Whether the list's cores field has a bit for each core.
    pub(super) has_core_mask: bool,
    pub(super) handover: Handover,
    /// The vendor's own annotations, which must agree with the list.
    pub(super) annotations: fn(&Booking) -> Vec<(&'static str, String)>,
    /// The annotation that has the time in Unix nanoseconds.
    pub(super) time: Option<&'static str>,
}

/// The key of a node annotation, and what writes the cards into it.
pub(super) type Registration = (&'static str, fn(&Vendor, &[Card]) -> String);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handover {
    /// As HAMi's NVIDIA plugin before 2.9.
    Hygon,
    /// Fails unless the lock names the pod, and removes the lock after the first container.
    Amd,
    /// Consumes the list that should stay intact, never writes `success`, and keeps the lock if a call fails.
    Biren,
    Cambricon,
    /// For a plugin whose source was not read. It does the least that HAMi's scheduler relies on: it serves the
    /// pod that the lock names, and removes the lock.
    LockOnly,
    /// Likewise, where HAMi takes no lock. It serves the first pod that waits, and sets this flag if it has one.
    NoLock(Option<&'static str>),
}

/// What a pod's list gives its first container with devices.
pub(super) struct Booking<'a> {
    pub(super) node: &'a str,
    pub(super) container: &'a str,
    /// Each device, with the index of its card.
    pub(super) devices: Vec<(usize, Device)>,
    /// How many containers the pod has before and after this one.
    pub(super) neighbours: (usize, usize),
}

impl Booking<'_> {
    /// A comma list with an entry for each device.
    pub(super) fn each(&self, entry: impl Fn(usize, &Device) -> String) -> String {
        self.devices.iter().map(|(index, device)| entry(*index, device)).collect::<Vec<_>>().join(",")
    }

    pub(super) fn indexes(&self) -> String {
        self.each(|index, _| index.to_string())
    }
}

impl Vendor {
    /// A node with one card.
    pub fn machine(self, name: &str) -> Machine {
        let record = format!("hami.io/{}", self.list);
        let copy = record.replace("-allocated", "-to-allocate");
        let (consumed, intact) = match self.handover {
            Handover::Biren => (record, copy),
            Handover::NoLock(_) => (record.clone(), record),
            _ => (copy, record),
        };
        let dialect = Dialect {
            lists: Lists { consumed, intact },
            positional: false,
            strict_numbers: false,
            writes_phase: matches!(self.handover, Handover::Hygon | Handover::Amd),
            owner_check: if self.handover == Handover::Hygon { OwnerCheck::None } else { OwnerCheck::Suffix },
        };
        let plugin = VendorPlugin { vendor: self, dialect, calls: Mutex::default() };
        Machine::new(name, plugin, self.resource.0, self.card[1])
    }
}

struct VendorPlugin {
    vendor: Vendor,
    dialect: Dialect,
    /// How many containers of each pod have been served, by UID, where the pod does not show it.
    calls: Mutex<HashMap<String, usize>>,
}

impl VendorPlugin {
    async fn consume_list(&self, host: &Host<'_>, count: u64) -> Result<Grant> {
        let (pod, handover) = (self.dialect.find_pod(host).await?, self.vendor.handover);
        let served = async {
            host.fail_if(Failure::Allocate)?;
            let (grant, rest) = self.dialect.consume(host, &pod, count, "device request not found").await?;
            let is_locked = handover != Handover::Amd || host.node().await?.annotations().contains_key(LOCK);
            ensure!(is_locked, "node lock is missing before CU allocation commit");
            Ok((grant, handover == Handover::Amd || !rest.contains(':')))
        };
        let served = served.await;
        if served.as_ref().map_or(handover != Handover::Biren, |&(_, is_done)| is_done) {
            self.dialect.finish(host, &pod, served.is_ok()).await;
        }
        Ok(served?.0)
    }

    /// Serves the pod's next container and leaves its lists alone. Returns whether that was the last.
    fn next_segment(&self, host: &Host<'_>, pod: &Pod) -> Result<(Grant, bool)> {
        host.fail_if(Failure::Allocate)?;
        let (segments, mut calls) = (self.booked(pod), self.calls.lock().unwrap());
        let served = calls.entry(spec::uid(pod).to_owned()).or_default();
        let devices = segments.get(*served).context("device request not found")?.clone();
        *served += 1;
        Ok((Grant { devices, served: Some(spec::title(pod)), ..Grant::default() }, *served == segments.len()))
    }

    async fn serve_lock_holder(&self, host: &Host<'_>) -> Result<Grant> {
        let pod = self.dialect.find_pod(host).await?;
        let served = self.next_segment(host, &pod);
        if !matches!(served, Ok((_, false))) {
            self.dialect.finish(host, &pod, served.is_ok()).await;
        }
        Ok(served?.0)
    }

    async fn serve_first(&self, host: &Host<'_>, flag: Option<&str>) -> Result<Grant> {
        let waits = |pod: &Pod| match flag {
            Some(flag) => spec::annotation(pod, flag) == Some("false"),
            None => {
                !self.booked(pod).is_empty() && pod.status.as_ref().is_none_or(|it| it.start_time.is_none())
            }
        };
        let pod = host.pending_pods().await?.into_iter().find(waits).context("no pod waits for devices")?;
        let (grant, is_done) = self.next_segment(host, &pod)?;
        if let Some(flag) = flag.filter(|_| is_done) {
            host.annotate(&pod, json!({flag: "true"})).await?;
        }
        Ok(grant)
    }
}

impl Plugin for VendorPlugin {
    fn card_id(&self, node: &str, index: usize) -> String {
        self.vendor.card_id.replace("{node}", node).replace("{index}", &index.to_string())
    }

    fn register(&self, machine: &Machine) -> NodeBuilder {
        let mut node = advertise(machine, self.vendor.resource.1);
        for (resource, each) in self.vendor.also_lists {
            node = node.resource(resource, &(each * machine.cards.len() as u64).to_string());
        }
        match self.vendor.registration {
            Some((key, write)) => node.annotation(key, &write(&self.vendor, &machine.cards)),
            None => node,
        }
    }

    fn allocate<'a>(&'a self, host: &'a Host, count: u64) -> BoxFuture<'a, Result<Grant>> {
        match self.vendor.handover {
            Handover::Hygon | Handover::Amd | Handover::Biren => Box::pin(self.consume_list(host, count)),
            Handover::Cambricon => Box::pin(cambricon::allocate(host)),
            Handover::LockOnly => Box::pin(self.serve_lock_holder(host)),
            Handover::NoLock(flag) => Box::pin(self.serve_first(host, flag)),
        }
    }

    fn needs_one_pod_in_flight(&self) -> bool {
        true
    }

    fn room(&self, card: &Card) -> CardCapacity {
        CardCapacity { slots: self.vendor.card[0], memory: card.memory, cores: self.vendor.card[2] }
    }

    fn booked(&self, pod: &Pod) -> Vec<Vec<Device>> {
        let mut segments = self.dialect.booked(pod);
        for device in segments.iter_mut().flatten().filter(|_| self.vendor.has_core_mask) {
            (device.parts, device.cores) = (device.cores, device.cores.count_ones().into());
        }
        segments
    }

    fn check_annotations(&self, machine: &Machine, pod: &Pod) -> Result<()> {
        self.dialect.check_annotations(machine, pod, self.vendor.kind)?;
        if let Some(key) = self.vendor.time {
            ensure!(required_number(pod, key)? > 10u64.pow(18), "{key} is not in nanoseconds");
        }
        let with_index = |device: Device| {
            let index = machine.cards.iter().position(|card| card.id == device.id);
            Ok((index.with_context(|| format!("{} is not a card", device.id))?, device))
        };
        let first = self.booked(pod).into_iter().next().context("the list has no devices")?;
        let containers: Vec<_> = spec::containers(pod).collect();
        let at = containers.iter().position(|it| spec::limit(it, &machine.resource) > 0).unwrap_or(0);
        let booking = Booking {
            node: &machine.name,
            container: &containers[at].name,
            devices: first.into_iter().map(with_index).collect::<Result<_>>()?,
            neighbours: (at, containers.len() - at - 1),
        };
        for (key, expected) in (self.vendor.annotations)(&booking) {
            // JSON may have its keys in any order.
            let as_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
            let is_json = expected.starts_with(['[', '{']);
            if !is_json || spec::annotation(pod, key).and_then(as_json) != as_json(&expected) {
                require(pod, key, &expected)?;
            }
        }
        Ok(())
    }

    fn check_limits(
        &self,
        _: &Machine,
        _: &Pod,
        container: &Container,
        _: &Card,
        device: &Device,
    ) -> Result<()> {
        let asked = self.vendor.memory_resource.map_or(0, |(name, unit)| spec::limit(container, name) * unit);
        ensure!(asked <= device.memory, "asked for {asked} MiB, received {}", device.memory);
        Ok(())
    }
}
