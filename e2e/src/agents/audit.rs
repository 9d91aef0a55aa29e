//! Checks the rules of a hand-over that the real device plugins do not check.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Container, Node, Pod};
use kube::ResourceExt;

use super::bound_pod::{BoundPod, ContainerDevices};
use super::plugins::{gpushare, hami};
use super::{Card, Device, Grant, Grants, Machine, spec};

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A pod was bound without the annotations that its plugin needs.
    Annotations,
    /// A pod was bound while another on its node still waited for a plugin that cannot tell them apart.
    TwoInFlight,
    /// A pod failed admission.
    Rejected,
    /// gpushare's plugin answered with a device that does not exist.
    InvalidDevice,
    /// Such a plugin served one pod's call from another pod's annotations.
    WrongPod,
    /// The plugin mistook the calling container for another container of its pod.
    WrongContainer,
    /// A container received devices other than those in its pod's annotations.
    WrongDevices,
    /// A container received other limits, or another template, than it asked for.
    WrongLimits,
    /// A container received a card that is not the node's, or is unhealthy.
    UnusableCard,
    Overcommitted,
    /// The annotations that record a bound pod's devices changed.
    AllocationChanged,
    /// A bound pod has not been through admission yet.
    AwaitsAdmission,
    /// A node is locked.
    Locked,
    /// A gpushare pod is neither bound nor refused, and no unassigned pod of its size explains that.
    HeldWithoutCause,
}

impl FaultKind {
    /// Whether this is normal for a moment, and a fault only if it lasts.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::AwaitsAdmission | Self::Locked | Self::HeldWithoutCause)
    }

    fn of(self, subject: &str, detail: impl std::fmt::Display) -> Fault {
        Fault { kind: self, detail: format!("{subject}: {detail}") }
    }
}

/// Checks a device pod that has just been bound.
pub(super) fn binding<'a>(
    machine: &Machine,
    pod: &Pod,
    mut others: impl Iterator<Item = &'a BoundPod>,
) -> Vec<Fault> {
    let title = spec::title(pod);
    let mut faults = Vec::new();
    if let Err(error) = machine.plugin.check_annotations(machine, pod) {
        faults.push(FaultKind::Annotations.of(&title, error));
    }
    if machine.plugin.needs_one_pod_in_flight()
        && let Some(earlier) = others.find(|other| other.awaits_plugin && !spec::is_finished(&other.pod))
    {
        faults.push(
            FaultKind::TwoInFlight.of(&title, format!("{} is not admitted yet", spec::title(&earlier.pod))),
        );
    }
    faults
}

pub(super) fn update(pod: &Pod, before: &ContainerDevices, after: &ContainerDevices) -> Option<Fault> {
    (before != after)
        .then(|| FaultKind::AllocationChanged.of(&spec::title(pod), format!("{before:?} became {after:?}")))
}

pub(super) fn rejection(pod: &Pod, message: &str) -> Fault {
    FaultKind::Rejected.of(&spec::title(pod), message)
}

/// Checks the devices that a pod received, and that their cards are not overcommitted.
pub(super) fn admission(
    machine: &Machine,
    pod: &Pod,
    grants: &Grants,
    bound_pods: &HashMap<String, BoundPod>,
) -> Vec<Fault> {
    // Skips a pod that was deleted meanwhile. If it took another pod's devices, that pod's check fails.
    let Some(bound_pod) = bound_pods.get(spec::uid(pod)).filter(|it| !spec::is_finished(&it.pod)) else {
        return Vec::new();
    };
    let mut faults = Vec::new();
    for container in spec::callers(pod, &machine.resource) {
        let booked = bound_pod.booked.get(&container.name).map_or(&[][..], Vec::as_slice);
        faults.extend(grant(machine, pod, container, &grants[&container.name], booked));
    }
    let received = |card: &&Card| bound_pod.holds.values().flatten().any(|device| device.id == card.id);
    for card in machine.cards.iter().filter(received) {
        faults.extend(overcommit(machine, card, bound_pods).or_else(|| clash(card, bound_pods)));
    }
    faults
}

fn grant(
    machine: &Machine,
    pod: &Pod,
    container: &Container,
    grant: &Grant,
    booked: &[Device],
) -> Vec<Fault> {
    let title = spec::title(pod);
    let subject = format!("{title}, container {}", container.name);
    if grant.devices.is_empty() {
        return vec![FaultKind::InvalidDevice.of(&subject, format!("received {:?}", grant.env))];
    }

    let mut faults = Vec::new();
    // gpushare may mark the wrong one of two pods of the same size as assigned. That is harmless if the card is
    // right.
    if let Some(served) = grant.served.as_ref().filter(|&served| *served != title)
        && machine.plugin.needs_one_pod_in_flight()
    {
        faults.push(FaultKind::WrongPod.of(&subject, format!("served as {served}")));
    }
    if let Some(assumed) = grant.assumed_container.as_ref().filter(|&assumed| *assumed != container.name) {
        faults.push(FaultKind::WrongContainer.of(&subject, format!("taken for {assumed}")));
    }
    if grant.devices != booked {
        faults.push(
            FaultKind::WrongDevices.of(&subject, format!("received {:?}, booked {booked:?}", grant.devices)),
        );
    }
    for (index, device) in grant.devices.iter().enumerate() {
        if grant.devices[..index].iter().any(|earlier| earlier.id == device.id && device.parts == 0) {
            faults.push(FaultKind::WrongDevices.of(&subject, format!("received {} twice", device.id)));
        }
        match machine.cards.iter().find(|card| card.id == device.id && card.healthy) {
            None => faults.push(FaultKind::UnusableCard.of(&subject, format!("received {:?}", device.id))),
            Some(card) => {
                if let Err(error) = machine.plugin.check_limits(machine, pod, container, card, device) {
                    faults.push(FaultKind::WrongLimits.of(&subject, error));
                }
            }
        }
    }
    faults
}

/// Checks a card against what its containers really received, including those of terminating pods.
fn overcommit(machine: &Machine, card: &Card, bound_pods: &HashMap<String, BoundPod>) -> Option<Fault> {
    let used = |amount: fn(&Device) -> u64| -> u64 {
        let active = bound_pods.values().filter(|bound_pod| !spec::is_finished(&bound_pod.pod));
        let peak = |bound_pod: &BoundPod| {
            spec::peak(&bound_pod.pod, |container| {
                let devices = bound_pod.holds.get(&container.name).into_iter().flatten();
                devices.filter(|device| device.id == card.id).map(amount).sum()
            })
        };
        active.map(peak).sum()
    };
    let room = machine.plugin.room(card);
    let (what, used, room) = [
        ("slots", used(|_| 1), room.slots),
        ("memory", used(|device| device.memory), room.memory),
        ("cores", used(|device| device.cores), room.cores),
    ]
    .into_iter()
    .find(|(_, used, room)| used > room)?;
    Some(
        FaultKind::Overcommitted
            .of(&format!("{}, card {}", machine.name, card.id), format!("{what} {used} of {room}")),
    )
}

/// Checks that no part of a card was given twice, and that the card was not cut anew under a running pod.
fn clash(card: &Card, bound_pods: &HashMap<String, BoundPod>) -> Option<Fault> {
    let active = bound_pods.values().filter(|bound_pod| !spec::is_finished(&bound_pod.pod));
    let devices = active.flat_map(|it| it.holds.values().flatten()).filter(|device| device.id == card.id);
    let devices: Vec<_> = devices.collect();
    devices.iter().enumerate().find_map(|(at, one)| {
        let other =
            devices[..at].iter().find(|it| it.parts & one.parts != 0 || it.geometry != one.geometry)?;
        Some(FaultKind::Overcommitted.of(&card.id, format!("{one:?} beside {other:?}")))
    })
}

pub(super) fn lock(node: &Node) -> Option<Fault> {
    let lock = [hami::LOCK, hami::cambricon::LOCK].iter().find_map(|&key| node.annotations().get(key))?;
    Some(FaultKind::Locked.of(&node.name_any(), lock))
}

/// The pods that still await admission or a decision.
pub(super) fn unfinished(pods: &[Pod], awaits_admission: impl Fn(&Pod) -> bool) -> Vec<Fault> {
    let mut faults = Vec::new();
    for pod in pods {
        if awaits_admission(pod) {
            faults.push(FaultKind::AwaitsAdmission.of(&spec::title(pod), spec::node(pod)));
        }
        let size = gpushare::size(pod);
        let explains = |other: &Pod| !spec::node(other).is_empty() && gpushare::awaits_call(other, size);
        if size > 0 && is_undecided(pod) && !pods.iter().any(explains) {
            faults.push(FaultKind::HeldWithoutCause.of(&spec::title(pod), format!("size {size}")));
        }
    }
    faults
}

fn is_undecided(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let reason = conditions.find(|it| it.type_ == "PodScheduled").and_then(|it| it.reason.as_deref());
    spec::node(pod).is_empty()
        && spec::is_pending(pod)
        && pod.metadata.deletion_timestamp.is_none()
        && matches!(reason, None | Some("Waiting"))
}
