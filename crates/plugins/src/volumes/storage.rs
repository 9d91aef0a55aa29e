//! The index of storage objects, and of the claims and disks that placed pods use.

use std::{cell::OnceCell, collections::BTreeMap};

use berth_engine::{NodeId, PerNode};
use berth_model::{Disk, Key, Kind, OtherObject, Pod, Text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    available::Available,
    objects::{
        ATTACHMENT, Attachment, CAPACITY, CLASS, CSI_NODE, Capacity, Claim, Class, CsiNode, DRIVER, Driver,
        Spec, VOLUME, Volume,
    },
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

    /// The volumes that no claim or booking has taken.
    available: Available,
    /// By volume, the claims whose `volumeName` names it.
    named: MultiMap<Text, Key>,
    /// The volumes whose `claimRef` names a claim.
    reserved: MultiMap<Key, Text>,
    /// The VolumeAttachments, by node name.
    pub(super) attached: MultiMap<Text, Attachment>,

    /// The node of each placed pod that names a claim, by the claim and the pod's name.
    users: BTreeMap<(Key, Text), NodeId>,
    /// The inline disks of placed pods, by disk ID, pod and position in the pod.
    disks: BTreeMap<(Text, Key, usize), (NodeId, Disk)>,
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

fn update<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: V, delta: Delta) {
    match delta {
        Delta::Add => map.insert(key, value),
        Delta::Remove => map.remove(&key),
    };
}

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
        let [old_volume, new_volume] = [self.claims.get(key), new.as_ref()]
            .map(|claim| claim.map(|claim| claim.volume.clone()).filter(|name| !name.is_empty()));
        let changed = replace(&mut self.claims, key, new);
        if old_volume != new_volume {
            for (volume, delta) in [(&old_volume, Delta::Remove), (&new_volume, Delta::Add)] {
                if let Some(volume) = volume {
                    self.named.update(volume.clone(), key.clone(), delta);
                }
            }
        }
        for volume in old_volume.iter().chain(&new_volume) {
            self.refresh_availability(volume);
        }
        changed
    }

    fn index_volume(&mut self, name: &Text, delta: Delta) {
        let Some(volume) = self.volumes.get(name) else { return };
        if let Some(claim) = &volume.claim {
            self.reserved.update(claim.key(), name.clone(), delta);
        }
        match delta {
            Delta::Add => self.refresh_availability(name),
            Delta::Remove if volume.is_available => self.available.update(name, volume, Delta::Remove),
            Delta::Remove => {}
        }
    }

    fn refresh_availability(&mut self, name: &Text) {
        let Some(volume) = self.volumes.get(name).filter(|volume| volume.is_available) else { return };
        let is_free = !volume.is_deleted && self.chosen.get(name).is_empty() && self.owner(name).is_none();
        self.available.update(name, volume, if is_free { Delta::Add } else { Delta::Remove });
    }

    /// The claim that a volume belongs to: by its `claimRef`, or else the first whose `volumeName` names it and to
    /// which the volume controller would bind it. A stored claim goes before a manifest.
    pub(super) fn owner(&self, name: &Text) -> Option<Key> {
        let volume = self.volumes.get(name)?;
        if let Some(claim) = &volume.claim {
            return Some(claim.key());
        }
        let claims = self.named.get(name).iter().filter_map(|key| self.claims.get_key_value(key));
        let mut binding = claims.filter(|(_, claim)| claim.is_bound || volume.satisfies(claim));
        let first = binding.clone().next();
        binding.find(|(_, claim)| !claim.is_unstored).or(first).map(|(key, _)| key.clone())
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
        for (position, volume) in pod.volumes.iter().enumerate() {
            match volume {
                berth_model::Volume::Claim(name) => {
                    update(&mut self.users, (claim(name), pod.key.name.clone()), node, delta)
                }
                berth_model::Volume::Disk(disk) => {
                    let key = (disk.id.clone(), pod.key.clone(), position);
                    update(&mut self.disks, key, (node, Disk::clone(disk)), delta)
                }
                berth_model::Volume::Ephemeral(_) => {}
            }
        }
        for (memo, volume) in pod.annotations.iter() {
            let Some(name) = memo.strip_prefix(CHOICE_MEMO) else { continue };
            self.choices.update(claim(name), (volume.into(), node), delta);
            if !volume.is_empty() {
                self.chosen.update(volume.into(), claim(name), delta);
                self.refresh_availability(&volume.into());
            }
        }
    }

    /// The name and node of each placed pod that names the claim.
    pub(super) fn users(&self, claim: &Key) -> impl Iterator<Item = (&Text, NodeId)> {
        let from = self.users.range((claim.clone(), Text::default())..);
        from.take_while(move |((other, _), _)| other == claim).map(|((_, pod), &node)| (pod, node))
    }

    /// Each mount of an inline disk by a placed pod, with its node.
    pub(super) fn mounts_of(&self, disk: &Text) -> impl Iterator<Item = &(NodeId, Disk)> {
        let from = self.disks.range((disk.clone(), Key::default(), 0)..);
        from.take_while(move |((other, ..), _)| other == disk).map(|(_, mount)| mount)
    }

    /// The pod's claims that exist, each once.
    pub(super) fn claims_of(&self, pod: &Pod) -> Vec<PodClaim<'_>> {
        let (mut all, mut seen) = (Vec::new(), FxHashSet::default());
        for volume in &pod.volumes {
            if let Some(key) = volume.claim(&pod.key)
                && let Some(claim) = self.claim(&key)
                && (pod.volumes.len() == 1 || seen.insert(key.name.clone()))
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

    /// The largest volume of a class that no claim or booking has taken.
    pub(super) fn largest_unclaimed(&self, class: &str) -> Option<&Volume> {
        self.volume(self.available.largest(class)?)
    }

    /// The unclaimed volumes that satisfy a claim, whatever their node affinity. Smallest first.
    pub(super) fn matching_volumes<'a>(
        &'a self,
        pvc: &PodClaim<'a>,
    ) -> impl Iterator<Item = NamedVolume<'a>> + use<'a> {
        let Claim { size, attributes, selector, .. } = pvc.claim;
        let names = self.available.candidates(pvc.class_name, *size, selector.as_deref());
        names.filter_map(|name| self.volumes.get_key_value(name)).filter(move |(_, volume)| {
            attributes.are_met_by(&volume.attributes)
                && selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        })
    }

    /// The volume reserved for a claim: by its `claimRef`, or else by a booking.
    pub(super) fn reserved_volume(
        &self,
        PodClaim { key, claim, class_name, .. }: &PodClaim,
    ) -> Option<NamedVolume<'_>> {
        let names = self.reserved.get(key).iter().chain(self.choices.get(key).iter().map(|(name, _)| name));
        let mut volumes =
            names.filter(|name| !name.is_empty()).filter_map(|name| self.volumes.get_key_value(name));
        volumes.find(|(name, volume)| {
            self.owner(name).is_none_or(|owner| owner == *key)
                && volume.claim.as_ref().is_none_or(|it| it.uid.is_empty() || it.uid == claim.uid)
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
