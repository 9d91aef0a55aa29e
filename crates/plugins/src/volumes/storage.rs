//! The storage objects, and what placed pods hold of them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use berth_engine::{NodeId, PerNode};
use berth_model::{Amount, Disk, Key, Kind, OtherObject, Pod, Text, tree::Fault};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use super::{
    bag::Bag,
    objects::{
        ATTACHMENT, Attachment, CAPACITY, CLASS, CSI_NODE, Capacity, Claim, Class, CsiNode, DRIVER, Driver,
        Spec, VOLUME, Volume,
    },
};
use crate::topology::{Step, Topologies};

/// Followed by a claim's name, it is the memo that holds the volume chosen for that claim, or nothing if one
/// is to be provisioned. The API server rejects such a key, so no user can forge it.
pub(super) const CHOICE_MEMO: &str = "volume for ";

/// How many nodes a claim remembers its provisioner giving up on.
const MOST_GIVEN_UP: usize = 64;

#[derive(Default)]
pub(super) struct Storage {
    claims: FxHashMap<Key, Claim>,
    volumes: FxHashMap<Text, Volume>,
    pub(super) classes: FxHashMap<Text, Class>,
    drivers: FxHashMap<Text, Spec<Driver>>,
    pub(super) csi_nodes: FxHashMap<Text, Spec<CsiNode>>,
    pub(super) capacities: FxHashMap<Key, Capacity>,
    attachments: FxHashMap<Text, Spec<Attachment>>,

    /// By class, smallest first.
    available: BTreeMap<Text, BTreeSet<(Amount, Text)>>,
    /// The volumes whose `claimRef` names a claim.
    reserved: Bag<Key, Text>,
    /// By the name of their node.
    pub(super) attached: Bag<Text, Attachment>,

    /// The node and name of each placed pod that names a claim.
    pub(super) users: Bag<Key, (NodeId, Text)>,
    /// By their ID.
    pub(super) disks: Bag<Text, (NodeId, Disk)>,
    /// How many volumes the pods on a node list, shared or not.
    pub(super) mounts: PerNode<usize>,
    /// What bookings have chosen for a claim, as in [`CHOICE_MEMO`], and their nodes.
    choices: Bag<Key, (Text, NodeId)>,
    /// The claims for which bookings have chosen a volume.
    chosen: Bag<Text, Key>,

    pub(super) topologies: Topologies,
}

/// A claim of a pod.
pub(super) struct Wanted<'a> {
    pub(super) key: Key,
    pub(super) claim: &'a Claim,
    pub(super) class_name: &'a str,
    pub(super) class: Option<&'a Class>,
    pub(super) is_ephemeral: bool,
}

pub(super) type NamedVolume<'a> = (&'a Text, &'a Volume);

/// Returns whether that changed anything.
fn replace<K: Clone + Eq + std::hash::Hash, T: PartialEq>(
    map: &mut FxHashMap<K, T>,
    key: &K,
    new: Option<T>,
) -> bool {
    let changed = map.get(key) != new.as_ref();
    match new {
        Some(new) => map.insert(key.clone(), new),
        None => map.remove(key),
    };
    changed
}

fn decode<T: DeserializeOwned>(object: Option<&OtherObject>) -> Result<Option<T>, Fault> {
    object.map(OtherObject::decode).transpose()
}

impl Storage {
    /// Returns whether that changed anything.
    pub(super) fn set(&mut self, kind: Kind, key: &Key, object: Option<&OtherObject>) -> Result<bool, Fault> {
        let name = &key.name;
        Ok(match kind {
            Kind::CLAIM => self.set_claim(key, decode(object)?),
            CLASS => replace(&mut self.classes, name, decode(object)?),
            DRIVER => replace(&mut self.drivers, name, decode(object)?),
            CSI_NODE => replace(&mut self.csi_nodes, name, decode(object)?),
            CAPACITY => replace(&mut self.capacities, key, decode(object)?),
            VOLUME => {
                let new = decode(object)?;
                self.index_volume(name, Step::Remove);
                let changed = replace(&mut self.volumes, name, new);
                self.index_volume(name, Step::Add);
                changed
            }
            ATTACHMENT => {
                let new = decode(object)?;
                self.index_attachment(name, Step::Remove);
                let changed = replace(&mut self.attachments, name, new);
                self.index_attachment(name, Step::Add);
                changed
            }
            _ => false,
        })
    }

    fn set_claim(&mut self, key: &Key, mut new: Option<Claim>) -> bool {
        // Applying a file does not undo what a cluster has done to its claim.
        if self.claims.get(key).zip(new.as_ref()).is_some_and(|(old, new)| new.is_draft && !old.is_draft) {
            return false;
        }
        if let (Some(old), Some(new)) = (self.claims.get(key), &mut new)
            && old.uid == new.uid
            && !new.is_bound
        {
            new.given_up.clone_from(&old.given_up);
            // A provisioner asks for another node by removing the annotation.
            if let Some(node) = old.selected_node.clone().filter(|_| new.selected_node.is_none()) {
                new.given_up.retain(|(other, _)| *other != node);
                new.given_up.insert(0, (node, OnceCell::new()));
                new.given_up.truncate(MOST_GIVEN_UP);
            }
        }
        replace(&mut self.claims, key, new)
    }

    fn index_volume(&mut self, name: &Text, step: Step) {
        let Some(volume) = self.volumes.get(name) else { return };
        if let Some(claim) = &volume.claim {
            self.reserved.step(claim.key(), name.clone(), step);
        } else if volume.is_available && !volume.is_deleted {
            let (of_class, entry) =
                (self.available.entry(volume.class.clone()).or_default(), (volume.size, name.clone()));
            match step {
                Step::Add => of_class.insert(entry),
                Step::Remove => of_class.remove(&entry),
            };
            if of_class.is_empty() {
                self.available.remove(&volume.class);
            }
        }
    }

    fn index_attachment(&mut self, name: &Text, step: Step) {
        if let Some(Spec { spec }) = self.attachments.get(name) {
            self.attached.step(spec.node_name.clone(), spec.clone(), step);
        }
    }

    pub(super) fn step(&mut self, pod: &Pod, node: NodeId, step: Step) {
        if pod.volumes.is_empty() {
            return;
        }
        match step {
            Step::Add => self.mounts[node] += pod.volumes.len(),
            Step::Remove => self.mounts[node] -= pod.volumes.len(),
        }
        let claim = |name: &str| Key::new(pod.key.namespace.clone(), name);
        for volume in &pod.volumes {
            match volume {
                berth_model::Volume::Claim(name) => {
                    self.users.step(claim(name), (node, pod.key.name.clone()), step)
                }
                berth_model::Volume::Disk(disk) => {
                    self.disks.step(disk.id.clone(), (node, Disk::clone(disk)), step)
                }
                berth_model::Volume::Ephemeral(_) => {}
            }
        }
        for (memo, volume) in pod.annotations.iter() {
            let Some(name) = memo.strip_prefix(CHOICE_MEMO) else { continue };
            self.choices.step(claim(name), (volume.into(), node), step);
            if !volume.is_empty() {
                self.chosen.step(volume.into(), claim(name), step);
            }
        }
    }

    /// The pod's claims that exist, each once.
    pub(super) fn claims_of(&self, pod: &Pod) -> Vec<Wanted<'_>> {
        let mut all: Vec<Wanted> = Vec::new();
        for volume in &pod.volumes {
            if let Some(key) = volume.claim(&pod.key)
                && let Some(claim) = self.claim(&key)
                && all.iter().all(|other| other.key != key)
            {
                let by_default = || self.default_class().filter(|_| claim.is_draft);
                let class_name = claim.class.as_ref().or_else(by_default).map_or("", Text::as_str);
                let is_ephemeral = matches!(volume, berth_model::Volume::Ephemeral(_));
                all.push(Wanted {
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

    /// Of several, the API server takes the newest.
    pub(super) fn default_class(&self) -> Option<&Text> {
        let defaults = self.classes.iter().filter(|(_, class)| class.is_default);
        defaults.max_by_key(|&(name, class)| (class.created, std::cmp::Reverse(name))).map(|(name, _)| name)
    }

    /// The volumes of a class that nobody has claimed or chosen, from this size up.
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

    /// The unclaimed volumes that would do for a claim on some node, smallest first.
    pub(super) fn candidates<'a>(&'a self, wanted: &Wanted<'a>) -> impl Iterator<Item = NamedVolume<'a>> {
        let Claim { size, traits, selector, .. } = wanted.claim;
        self.unclaimed(wanted.class_name, *size).filter(move |(_, volume)| {
            traits.agree(&volume.traits)
                && traits.access_modes.iter().all(|mode| volume.traits.access_modes.contains(mode))
                && selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        })
    }

    /// The volume that is set aside for a claim: by its `claimRef`, or else by a booking.
    pub(super) fn earmarked(
        &self,
        Wanted { key, claim, class_name, .. }: &Wanted,
    ) -> Option<NamedVolume<'_>> {
        let names = self.reserved.get(key).iter().chain(self.choices.get(key).iter().map(|(name, _)| name));
        names.filter_map(|name| self.volumes.get_key_value(name)).find(|(_, volume)| {
            volume
                .claim
                .as_ref()
                .is_none_or(|it| it.key() == *key && (it.uid.is_empty() || it.uid == claim.uid))
                && volume.class == *class_name
                && volume.size >= claim.size
                && volume.traits.agree(&claim.traits)
                && !volume.is_deleted
        })
    }

    /// The node for which a booking means to have the claim provisioned.
    pub(super) fn booked_node(&self, claim: &Key) -> Option<NodeId> {
        self.choices.get(claim).iter().find(|(volume, _)| volume.is_empty()).map(|&(_, node)| node)
    }
}
