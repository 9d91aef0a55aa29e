//! The index of storage objects, and of the claims and disks that placed pods use.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use berth_engine::{NodeId, PerNode};
use berth_model::{Amount, Disk, Key, Kind, OtherObject, Pod, Text};
use rustc_hash::FxHashMap;

use super::objects::{
    ATTACHMENT, Attachment, CAPACITY, CLASS, CSI_NODE, Capacity, Claim, Class, CsiNode, DRIVER, Driver, Spec,
    VOLUME, Volume,
};
use crate::{
    index::{Delta, MultiMap, decode, replace},
    topology::Topologies,
};

/// The key prefix, before a claim's name, of the memo that holds the volume chosen for that claim. An empty value
/// means that a volume is to be provisioned. The API server rejects such a key, so no user can forge it.
pub(super) const CHOICE_MEMO: &str = "volume for ";

/// How many nodes with failed provisioning each claim remembers.
const MAX_FAILED_NODES: usize = 64;

#[derive(Default)]
pub(super) struct Storage {
    claims: FxHashMap<Key, Claim>,
    volumes: FxHashMap<Text, Volume>,
    pub(super) classes: FxHashMap<Text, Class>,
    drivers: FxHashMap<Text, Spec<Driver>>,
    pub(super) csi_nodes: FxHashMap<Text, Spec<CsiNode>>,
    pub(super) capacities: FxHashMap<Key, Capacity>,
    attachments: FxHashMap<Text, Spec<Attachment>>,

    /// The size and name of each available volume, by class and smallest first.
    available: BTreeMap<Text, BTreeSet<(Amount, Text)>>,
    /// The volumes whose `claimRef` names a claim.
    reserved: MultiMap<Key, Text>,
    /// The VolumeAttachments, by node name.
    pub(super) attached: MultiMap<Text, Attachment>,

    /// The node and name of each placed pod that names a claim.
    pub(super) users: MultiMap<Key, (NodeId, Text)>,
    /// The inline disks of placed pods, by disk ID.
    pub(super) disks: MultiMap<Text, (NodeId, Disk)>,
    /// How many volumes the pods on a node list, shared or not.
    pub(super) mounts: PerNode<usize>,
    /// By claim, the volume and node that each booking chose. See [`CHOICE_MEMO`].
    choices: MultiMap<Key, (Text, NodeId)>,
    /// By volume, the claims for which bookings chose it.
    chosen: MultiMap<Text, Key>,

    pub(super) topologies: Topologies,
}

/// A claim that a pod uses, with its StorageClass resolved.
pub(super) struct PodClaim<'a> {
    pub(super) key: Key,
    pub(super) claim: &'a Claim,
    pub(super) class_name: &'a str,
    pub(super) class: Option<&'a Class>,
    pub(super) is_ephemeral: bool,
}

pub(super) type NamedVolume<'a> = (&'a Text, &'a Volume);

impl Storage {
    /// Stores or removes a storage object. Returns whether it changed.
    pub(super) fn set(
        &mut self,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<bool, String> {
        let name = &key.name;
        Ok(match kind {
            Kind::CLAIM => self.set_claim(key, decode(object)?),
            CLASS => replace(&mut self.classes, name, decode(object)?),
            DRIVER => replace(&mut self.drivers, name, decode(object)?),
            CSI_NODE => replace(&mut self.csi_nodes, name, decode(object)?),
            CAPACITY => replace(&mut self.capacities, key, decode(object)?),
            VOLUME => {
                let new = decode(object)?;
                self.index_volume(name, Delta::Remove);
                let changed = replace(&mut self.volumes, name, new);
                self.index_volume(name, Delta::Add);
                changed
            }
            ATTACHMENT => {
                let new = decode(object)?;
                self.index_attachment(name, Delta::Remove);
                let changed = replace(&mut self.attachments, name, new);
                self.index_attachment(name, Delta::Add);
                changed
            }
            _ => false,
        })
    }

    fn set_claim(&mut self, key: &Key, mut new: Option<Claim>) -> bool {
        // Keeps a stored claim over a manifest of the same name: applying the manifest would not unbind it.
        if self
            .claims
            .get(key)
            .zip(new.as_ref())
            .is_some_and(|(old, new)| new.is_unstored && !old.is_unstored)
        {
            return false;
        }
        if let (Some(old), Some(new)) = (self.claims.get(key), &mut new)
            && old.uid == new.uid
            && !new.is_bound
        {
            new.failed_nodes.clone_from(&old.failed_nodes);
            // A provisioner reports failure on a node by removing the `selected-node` annotation.
            if let Some(node) = old.selected_node.clone()
                && new.selected_node.is_none()
            {
                new.failed_nodes.retain(|(other, _)| *other != node);
                new.failed_nodes.insert(0, (node, OnceCell::new()));
                new.failed_nodes.truncate(MAX_FAILED_NODES);
            }
        }
        replace(&mut self.claims, key, new)
    }

    fn index_volume(&mut self, name: &Text, delta: Delta) {
        let Some(volume) = self.volumes.get(name) else { return };
        if let Some(claim) = &volume.claim {
            self.reserved.update(claim.key(), name.clone(), delta);
        } else if volume.is_available && !volume.is_deleted {
            let (of_class, entry) =
                (self.available.entry(volume.class.clone()).or_default(), (volume.size, name.clone()));
            match delta {
                Delta::Add => of_class.insert(entry),
                Delta::Remove => of_class.remove(&entry),
            };
            if of_class.is_empty() {
                self.available.remove(&volume.class);
            }
        }
    }

    fn index_attachment(&mut self, name: &Text, delta: Delta) {
        if let Some(Spec { spec }) = self.attachments.get(name) {
            self.attached.update(spec.node_name.clone(), spec.clone(), delta);
        }
    }

    pub(super) fn update_pod(&mut self, pod: &Pod, node: NodeId, delta: Delta) {
        if pod.volumes.is_empty() {
            return;
        }
        match delta {
            Delta::Add => self.mounts[node] += pod.volumes.len(),
            Delta::Remove => self.mounts[node] -= pod.volumes.len(),
        }
        let claim = |name: &str| Key::new(pod.key.namespace.clone(), name);
        for volume in &pod.volumes {
            match volume {
                berth_model::Volume::Claim(name) => {
                    self.users.update(claim(name), (node, pod.key.name.clone()), delta)
                }
                berth_model::Volume::Disk(disk) => {
                    self.disks.update(disk.id.clone(), (node, Disk::clone(disk)), delta)
                }
                berth_model::Volume::Ephemeral(_) => {}
            }
        }
        for (memo, volume) in pod.annotations.iter() {
            let Some(name) = memo.strip_prefix(CHOICE_MEMO) else { continue };
            self.choices.update(claim(name), (volume.into(), node), delta);
            if !volume.is_empty() {
                self.chosen.update(volume.into(), claim(name), delta);
            }
        }
    }

    /// The pod's claims that exist, each once.
    pub(super) fn claims_of(&self, pod: &Pod) -> Vec<PodClaim<'_>> {
        let mut all: Vec<PodClaim> = Vec::new();
        for volume in &pod.volumes {
            if let Some(key) = volume.claim(&pod.key)
                && let Some(claim) = self.claim(&key)
                && all.iter().all(|other| other.key != key)
            {
                let by_default = || if claim.is_unstored { self.default_class() } else { None };
                let class_name = claim.class.as_ref().or_else(by_default).map_or("", Text::as_str);
                let is_ephemeral = matches!(volume, berth_model::Volume::Ephemeral(_));
                all.push(PodClaim {
                    key,
                    claim,
                    class_name,
                    class: self.classes.get(class_name),
                    is_ephemeral,
                });
            }
        }
        all
    }

    pub(super) fn claim(&self, key: &Key) -> Option<&Claim> {
        self.claims.get(key)
    }

    pub(super) fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.get(name)
    }

    pub(super) fn driver(&self, name: &str) -> Option<&Driver> {
        self.drivers.get(name).map(|driver| &driver.spec)
    }

    /// The default StorageClass. Of several, the API server uses the newest.
    pub(super) fn default_class(&self) -> Option<&Text> {
        let defaults = self.classes.iter().filter(|(_, class)| class.is_default);
        defaults.max_by_key(|&(name, class)| (class.created, std::cmp::Reverse(name))).map(|(name, _)| name)
    }

    /// The available volumes of a class, of at least `size`, that no booking has chosen. Smallest first.
    pub(super) fn unclaimed(
        &self,
        class: &str,
        size: Amount,
    ) -> impl DoubleEndedIterator<Item = NamedVolume<'_>> {
        let of_class = self.available.get(class).into_iter();
        let names =
            of_class.flat_map(move |volumes| volumes.range((size, Text::default())..)).map(|(_, name)| name);
        names
            .filter(|name| self.chosen.get(name).is_empty())
            .filter_map(|name| self.volumes.get_key_value(name))
    }

    /// The unclaimed volumes that satisfy a claim, whatever their node affinity. Smallest first.
    pub(super) fn matching_volumes<'a>(
        &'a self,
        pvc: &PodClaim<'a>,
    ) -> impl Iterator<Item = NamedVolume<'a>> {
        let Claim { size, attributes, selector, .. } = pvc.claim;
        self.unclaimed(pvc.class_name, *size).filter(move |(_, volume)| {
            attributes.is_compatible_with(&volume.attributes)
                && attributes.access_modes.iter().all(|mode| volume.attributes.access_modes.contains(mode))
                && selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        })
    }

    /// The volume reserved for a claim: by its `claimRef`, or else by a booking.
    pub(super) fn reserved_volume(
        &self,
        PodClaim { key, claim, class_name, .. }: &PodClaim,
    ) -> Option<NamedVolume<'_>> {
        let names = self.reserved.get(key).iter().chain(self.choices.get(key).iter().map(|(name, _)| name));
        names.filter_map(|name| self.volumes.get_key_value(name)).find(|(_, volume)| {
            volume
                .claim
                .as_ref()
                .is_none_or(|it| it.key() == *key && (it.uid.is_empty() || it.uid == claim.uid))
                && volume.class == *class_name
                && volume.size >= claim.size
                && volume.attributes.is_compatible_with(&claim.attributes)
                && !volume.is_deleted
        })
    }

    /// The node that a booking chose for provisioning the claim.
    pub(super) fn booked_node(&self, claim: &Key) -> Option<NodeId> {
        self.choices.get(claim).iter().find(|(volume, _)| volume.is_empty()).map(|&(_, node)| node)
    }
}
