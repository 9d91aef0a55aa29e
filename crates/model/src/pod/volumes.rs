//! The volumes that restrict which nodes a pod can use.

use serde::{Deserialize, de::IgnoredAny};

use crate::{Key, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Volume {
    /// The name of a PersistentVolumeClaim.
    Claim(Text),
    /// The name of a generic ephemeral volume, for which a controller creates a claim.
    Ephemeral(Text),
    Disk(Box<Disk>),
}

impl Volume {
    /// The PersistentVolumeClaim that this volume of `pod` uses.
    pub fn claim(&self, pod: &Key) -> Option<Key> {
        let name = match self {
            Self::Claim(name) => name.clone(),
            Self::Ephemeral(name) => smol_str::format_smolstr!("{}-{name}", pod.name),
            Self::Disk(_) => return None,
        };
        Some(Key::new(pod.namespace.clone(), name))
    }
}

/// A disk of an in-tree volume plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub kind: DiskKind,
    pub id: Text,
    pub read_only: bool,
    /// The monitors of an RBD image, which tell one Ceph cluster from another.
    pub monitors: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskKind {
    Aws,
    Azure,
    Cinder,
    Gce,
    Iscsi,
    Portworx,
    Rbd,
}

/// Where a volume comes from, in a pod or in a PersistentVolume.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSource {
    name: Text,
    persistent_volume_claim: Option<Fields>,
    ephemeral: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
    empty_dir: Option<EmptyDir>,
    aws_elastic_block_store: Option<Fields>,
    azure_disk: Option<Fields>,
    cinder: Option<Fields>,
    gce_persistent_disk: Option<Fields>,
    iscsi: Option<Fields>,
    portworx_volume: Option<Fields>,
    rbd: Option<Fields>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: Text,
}

type Fields = Box<WireFields>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireFields {
    #[serde(rename = "volumeID", alias = "claimName", alias = "diskURI", alias = "pdName")]
    #[serde(alias = "iqn", alias = "image")]
    id: Text,
    read_only: bool,
    pool: Option<Text>,
    monitors: Vec<Text>,
}

impl VolumeSource {
    pub fn into_disk(self) -> Option<Disk> {
        let sources = [
            (DiskKind::Aws, self.aws_elastic_block_store),
            (DiskKind::Azure, self.azure_disk),
            (DiskKind::Cinder, self.cinder),
            (DiskKind::Gce, self.gce_persistent_disk),
            (DiskKind::Iscsi, self.iscsi),
            (DiskKind::Portworx, self.portworx_volume),
            (DiskKind::Rbd, self.rbd),
        ];
        let (kind, fields) = sources.into_iter().find_map(|(kind, fields)| Some((kind, fields?)))?;
        let WireFields { id, read_only, pool, monitors } = *fields;
        let id = match kind {
            DiskKind::Rbd => format!("{}/{id}", pool.as_deref().unwrap_or("rbd")).into(),
            _ => id,
        };
        Some(Disk { kind, id, read_only, monitors })
    }

    /// Whether it is on the node's own disk.
    pub(super) fn is_local(&self) -> bool {
        self.host_path.is_some() || self.empty_dir.as_ref().is_some_and(|it| it.medium.is_empty())
    }

    /// Returns the volume, or `None` if any node can supply it, as with a ConfigMap.
    pub(super) fn constraining(self) -> Option<Volume> {
        match (&self.persistent_volume_claim, self.ephemeral) {
            (Some(claim), _) => Some(Volume::Claim(claim.id.clone())),
            (None, Some(_)) => Some(Volume::Ephemeral(self.name)),
            (None, None) => self.into_disk().map(|disk| Volume::Disk(Box::new(disk))),
        }
    }
}
