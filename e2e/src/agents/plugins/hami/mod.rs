//! What the plugins that work with HAMi share: finding the pod, consuming its list, releasing the lock.

pub(in crate::agents) mod ascend;
pub(in crate::agents) mod cambricon;
pub(in crate::agents) mod chips;
mod list;
pub(in crate::agents) mod mig;
pub(in crate::agents) mod nvidia;
mod vendor_plugin;
pub(in crate::agents) mod vendors;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};

use super::{require, required, required_number};
use crate::NodeBuilder;
use crate::agents::machine::Host;
use crate::agents::{Device, Failure, Grant, Machine, spec};

pub(crate) const LOCK: &str = "hami.io/mutex.lock";
const NODE: &str = "hami.io/vgpu-node";
const BIND_TIME: &str = "hami.io/bind-time";
const PHASE: &str = "hami.io/bind-phase";
const RELEASE_ATTEMPTS: usize = 5;

/// How one plugin version differs in the protocol.
struct Dialect {
    lists: Lists,
    /// Keeps empty segments and infers the container from the position. These versions also take a pod whose
    /// phase is `success` for one that is being bound.
    positional: bool,
    /// Fails on a malformed number, where others read 0.
    strict_numbers: bool,
    writes_phase: bool,
    owner_check: OwnerCheck,
}

/// The keys of a pod's device lists. They are the same for a plugin that has only one.
struct Lists {
    /// The one from which the plugin removes what it has served.
    consumed: String,
    intact: String,
}

impl Lists {
    fn both(stem: &str) -> Self {
        let key = |suffix| format!("hami.io/{stem}-devices-{suffix}");
        Self { consumed: key("to-allocate"), intact: key("allocated") }
    }
}

/// How a plugin decides that the lock is its pod's, before deleting it.
#[derive(Clone, Copy, PartialEq)]
enum OwnerCheck {
    None,
    NameAnywhere,
    Suffix,
    /// Also deletes a lock that names no pod, and checks again when it retries the write.
    SuffixOnEveryAttempt,
}

impl Dialect {
    /// Finds the pod to serve: the one that the lock names, unchecked, or else the first that appears to be
    /// binding.
    async fn find_pod(&self, host: &Host<'_>) -> Result<Pod> {
        if let Some(lock) = host.node().await?.annotations().get(LOCK) {
            match lock.split(',').collect::<Vec<_>>()[..] {
                [time] if time.parse::<Timestamp>().is_ok() => {}
                [time, namespace, name] if time.parse::<Timestamp>().is_ok() => {
                    return host.pod(namespace, name).await;
                }
                _ => bail!("malformed lock {lock:?}"),
            }
        }
        let node = host.machine.name.as_str();
        let is_binding = |pod: &Pod| {
            let phase = spec::annotation(pod, PHASE);
            spec::annotation(pod, BIND_TIME).is_some()
                && spec::annotation(pod, NODE) == Some(node)
                && (phase == Some("allocating") || self.positional && phase == Some("success"))
        };
        let pod = host.pending_pods().await?.into_iter().find(is_binding);
        pod.with_context(|| format!("no binding pod found on node {node}"))
    }

    /// Serves the first segment that holds anything, and returns the list as it was written back.
    async fn consume(
        &self,
        host: &Host<'_>,
        pod: &Pod,
        count: u64,
        used_up: &str,
    ) -> Result<(Grant, String)> {
        let text = spec::annotation(pod, &self.lists.consumed).context("device request not found")?;
        let mut segments = list::parse(text, self.strict_numbers)?;
        if !self.positional {
            segments.retain(|segment| !segment.is_empty());
        }
        let position = segments.iter().position(|segment| !segment.is_empty()).context(used_up.to_owned())?;
        let served = std::mem::take(&mut segments[position]);
        ensure!(served.len() as u64 == count, "device number not matched");

        let mut grant = Grant { served: Some(spec::title(pod)), ..Grant::default() };
        grant.devices = served.into_iter().map(|entry| entry.device).collect();
        if self.positional {
            let container = spec::containers(pod).nth(position).context("more segments than containers")?;
            grant.assumed_container = Some(container.name.clone());
        }
        let rest = list::write(&segments);
        host.annotate(pod, json!({&self.lists.consumed: rest})).await?;
        Ok((grant, rest))
    }

    /// Writes the phase, then releases the lock. The plugins only log a failure of either.
    async fn finish(&self, host: &Host<'_>, pod: &Pod, succeeded: bool) {
        if self.writes_phase {
            let _ = host.annotate(pod, json!({PHASE: if succeeded { "success" } else { "failed" }})).await;
        }
        let _ = self.release(host, pod).await;
    }

    async fn release(&self, host: &Host<'_>, pod: &Pod) -> Result<()> {
        host.fail_if(Failure::Writes).and(host.fail_if(Failure::Unlock))?;
        for attempt in 0..RELEASE_ATTEMPTS {
            let node = host.node().await?;
            let checks = attempt == 0 || self.owner_check == OwnerCheck::SuffixOnEveryAttempt;
            if node.annotations().get(LOCK).is_none_or(|lock| checks && !self.owns(pod, lock)) {
                break;
            }
            let patch = json!({"metadata": {"resourceVersion": node.resource_version(), "annotations": {LOCK: null}}});
            if host.nodes().patch(&host.machine.name, &Default::default(), &Patch::Merge(patch)).await.is_ok()
            {
                break;
            }
        }
        Ok(())
    }

    fn owns(&self, pod: &Pod, lock: &str) -> bool {
        let names_pod =
            lock.ends_with(&format!(",{},{}", pod.namespace().unwrap_or_default(), pod.name_any()));
        match self.owner_check {
            OwnerCheck::None => true,
            OwnerCheck::NameAnywhere => lock.contains(&pod.name_any()),
            OwnerCheck::Suffix => names_pod,
            OwnerCheck::SuffixOnEveryAttempt => names_pod || !lock.contains(','),
        }
    }

    /// The devices of each non-empty segment, in order. Positions are ignored, since old schedulers wrote
    /// placeholders and left segments out.
    fn booked(&self, pod: &Pod) -> Vec<Vec<Device>> {
        let segments = list::parse(spec::annotation(pod, &self.lists.intact).unwrap_or_default(), false);
        let real = |segment: Vec<list::Entry>| -> Vec<Device> {
            segment.into_iter().map(|entry| entry.device).filter(|device| !device.id.is_empty()).collect()
        };
        segments.into_iter().flatten().map(real).filter(|devices| !devices.is_empty()).collect()
    }

    fn check_annotations(&self, machine: &Machine, pod: &Pod, kind: &str) -> Result<()> {
        require(pod, NODE, &machine.name)?;
        require(pod, PHASE, "allocating")?;
        required_number(pod, BIND_TIME)?;
        required_number(pod, "hami.io/vgpu-time")?;
        let allocated = required(pod, &self.lists.intact)?;
        require(pod, &self.lists.consumed, allocated)?;
        let mut entries = list::parse(allocated, true)?.into_iter().flatten();
        ensure!(
            entries.all(|it| it.kind == kind || it.device.id.is_empty()),
            "a type in {allocated:?} is not {kind}"
        );
        Ok(())
    }
}

/// The node with its count resource. The kubelet leaves unhealthy slots out of allocatable.
fn advertise(machine: &Machine, slots: u64) -> NodeBuilder {
    let healthy = machine.cards.iter().filter(|card| card.healthy).count() as u64;
    let node =
        machine.node.clone().resource(&machine.resource, &(slots * machine.cards.len() as u64).to_string());
    node.with(json!({"status": {"allocatable": {&machine.resource: (slots * healthy).to_string()}}}))
}

/// Cards as Go writes them: without the fields that are 0 or false.
fn json_registration(cards: impl Iterator<Item = Value>) -> String {
    let omit_empty = |mut card: Value| {
        card.as_object_mut().expect("a card is an object").retain(|_, value| *value != 0 && *value != false);
        card
    };
    cards.map(omit_empty).collect::<Value>().to_string()
}
