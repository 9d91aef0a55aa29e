//! What must hold of a scheduler's hand-overs, and that the plugins do not check.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Container, Node, Pod};
use kube::ResourceExt;

use super::plugins::{gpushare, hami};
use super::station::{Holdings, Resident};
use super::{Card, Device, Grant, Grants, Machine, Stations, spec};

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A pod was bound without the annotations that its plugin needs.
    Annotations,
    /// A pod was bound while another on its node still waited for a plugin that goes by the node lock.
    TwoInFlight,
    /// A pod failed admission.
    Rejected,
    /// gpushare's plugin answered with a device that does not exist.
    Poisoned,
    /// A plugin that goes by the node lock served one pod's call from another's annotations.
    WrongPod,
    /// The plugin took the caller for another container of its pod.
    WrongContainer,
    /// A container received other devices than the ledger charges it for.
    WrongDevices,
    /// A container received other limits, or another template, than it asked for.
    WrongLimits,
    /// A container received a card that is not the node's, is unhealthy or is in MIG mode.
    UnusableCard,
    Overcommitted,
    /// The annotations that record a bound pod's devices changed.
    LedgerChanged,
    /// A bound pod has not been through admission yet.
    AwaitsAdmission,
    /// A node is locked.
    Locked,
    /// A gpushare pod is neither bound nor refused, and no unassigned pod of its size explains that.
    HeldWithoutCause,
}

impl FaultKind {
    /// Whether this is normal for a moment, and a fault only if it lasts.
    pub(crate) fn can_pass(self) -> bool {
        matches!(self, Self::AwaitsAdmission | Self::Locked | Self::HeldWithoutCause)
    }

    fn of(self, subject: &str, detail: impl std::fmt::Display) -> Fault {
        Fault { kind: self, detail: format!("{subject}: {detail}") }
    }
}

/// Judges a device pod as it was bound.
pub(super) fn binding<'a>(
    machine: &Machine,
    pod: &Pod,
    mut others: impl Iterator<Item = &'a Resident>,
) -> Vec<Fault> {
    let title = spec::title(pod);
    let mut faults = Vec::new();
    if let Err(error) = machine.plugin.check_annotations(machine, pod) {
        faults.push(FaultKind::Annotations.of(&title, error));
    }
    if machine.plugin.uses_node_lock()
        && let Some(earlier) = others.find(|other| other.awaits_plugin && !spec::is_finished(&other.pod))
    {
        faults.push(
            FaultKind::TwoInFlight.of(&title, format!("{} is not admitted yet", spec::title(&earlier.pod))),
        );
    }
    faults
}

pub(super) fn update(pod: &Pod, before: &Holdings, after: &Holdings) -> Option<Fault> {
    (before != after)
        .then(|| FaultKind::LedgerChanged.of(&spec::title(pod), format!("{before:?} became {after:?}")))
}

pub(super) fn rejection(pod: &Pod, message: &str) -> Fault {
    FaultKind::Rejected.of(&spec::title(pod), message)
}

/// Judges what a pod received, and the cards that it now shares.
pub(super) fn admission(
    machine: &Machine,
    pod: &Pod,
    grants: &Grants,
    residents: &HashMap<String, Resident>,
) -> Vec<Fault> {
    // What a pod that was deleted meanwhile received harms nobody. If it took another's, that one will show.
    let Some(resident) = residents.get(spec::uid(pod)) else { return Vec::new() };
    let mut faults = Vec::new();
    for container in spec::callers(pod, &machine.resource) {
        let booked = resident.booked.get(&container.name).map_or(&[][..], Vec::as_slice);
        faults.extend(grant(machine, pod, container, &grants[&container.name], booked));
    }
    let received = |card: &&Card| resident.holds.values().flatten().any(|device| device.id == card.id);
    faults.extend(
        machine.cards.iter().filter(received).filter_map(|card| overcommit(machine, card, residents)),
    );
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
        return vec![FaultKind::Poisoned.of(&subject, format!("received {:?}", grant.env))];
    }

    let mut faults = Vec::new();
    // gpushare's flags may cross between pods of one size, which is harmless while the card is right.
    if let Some(served) = grant.served.as_ref().filter(|&served| *served != title)
        && machine.plugin.uses_node_lock()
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
        if grant.devices[..index].iter().any(|earlier| earlier.id == device.id) {
            faults.push(FaultKind::WrongDevices.of(&subject, format!("received {} twice", device.id)));
        }
        match machine.cards.iter().find(|card| card.id == device.id && card.healthy && !card.mig) {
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

/// Goes by what containers really hold, terminating pods included.
fn overcommit(machine: &Machine, card: &Card, residents: &HashMap<String, Resident>) -> Option<Fault> {
    let used = |amount: fn(&Device) -> u64| -> u64 {
        let active = residents.values().filter(|resident| !spec::is_finished(&resident.pod));
        let peak = |resident: &Resident| {
            spec::peak(&resident.pod, |container| {
                let devices = resident.holds.get(&container.name).into_iter().flatten();
                devices.filter(|device| device.id == card.id).map(amount).sum()
            })
        };
        active.map(peak).sum()
    };
    let room = machine.plugin.room(card);
    let (what, used, room) = [
        ("slots", used(|_| 1), room.slots),
        ("memory", used(|device| device.memory), room.memory),
        ("cores", used(|device| device.cores), 100),
    ]
    .into_iter()
    .find(|(_, used, room)| used > room)?;
    Some(
        FaultKind::Overcommitted
            .of(&format!("{}, card {}", machine.name, card.id), format!("{what} {used} of {room}")),
    )
}

pub(super) fn lock(node: &Node) -> Option<Fault> {
    Some(FaultKind::Locked.of(&node.name_any(), node.annotations().get(hami::LOCK)?))
}

/// What is still under way among the API server's present pods.
pub(super) fn unfinished(stations: &Stations, pods: &[Pod]) -> Vec<Fault> {
    let mut faults = Vec::new();
    for pod in pods {
        if stations.get(spec::node(pod)).is_some_and(|station| station.verdict(pod).is_none()) {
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
