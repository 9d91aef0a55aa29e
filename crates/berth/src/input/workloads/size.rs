//! The limits on what workloads create.

use berth_model::{Pod, tree::Fault};

/// The most pods that a supported cluster has.
const MOST_PODS: i128 = 150_000;
const MOST_VOLUMES: i128 = 600_000;
const MOST_MEBIBYTES: i128 = 1024;

/// How much some workloads create. A few lines can ask for any number of copies, so it has limits.
#[derive(Clone, Copy, Default)]
pub(in crate::input) struct Size {
    pub(super) pods: i128,
    /// The pods' claims and disks.
    pub(super) volumes: i128,
    /// The size of a workload's `spec` as JSON, once for each pod.
    pub(super) bytes: i128,
}

impl Size {
    /// Copies of pods share their specs, so those count for nothing.
    pub(in crate::input) fn of<'a>(pods: impl Iterator<Item = &'a Pod>) -> Self {
        pods.fold(Self::default(), |sum, pod| Self {
            pods: sum.pods + 1,
            volumes: sum.volumes + (pod.volumes.len() + pod.spec.resource_claims.len()) as i128,
            ..sum
        })
    }

    pub(in crate::input) fn most_copies(self) -> usize {
        (MOST_PODS / self.pods.max(1)).min(MOST_VOLUMES / self.volumes.max(1)).max(1) as usize
    }

    /// Adds `other` for a `sign` of 1, and takes it away for -1.
    pub(in crate::input) fn add(&mut self, other: Self, sign: i128) {
        self.pods += sign * other.pods;
        self.volumes += sign * other.volumes;
        self.bytes += sign * other.bytes;
    }

    pub(in crate::input) fn check(self) -> Result<(), Fault> {
        for (count, what, limit) in [
            (self.pods, "pods", MOST_PODS),
            (self.volumes, "claims and disks", MOST_VOLUMES),
            (self.bytes >> 20, "MiB of pod templates", MOST_MEBIBYTES),
        ] {
            if count > limit {
                return Err(Fault::new(format_args!(
                    "{count} {what} are more than the limit of {limit} for all workloads together"
                )));
            }
        }
        Ok(())
    }
}
