//! The model's own account of a gang.

use berth_engine::Cluster;
use berth_model::{Phase, Pod};

use crate::{cluster::Gang, world::World};

pub(super) enum Standing {
    /// Its members are placed one by one from now on.
    Started,
    Incomplete,
    Complete,
}

impl World {
    fn members<'a>(&self, gang: Gang, pods: impl Iterator<Item = &'a Pod>) -> Vec<&'a Pod> {
        pods.filter(|pod| self.shapes[&pod.uid].gang == Some(gang)).collect()
    }

    pub(super) fn standing<'a>(&self, gang: Gang, pods: impl Iterator<Item = &'a Pod>) -> Standing {
        let members = self.members(gang, pods);
        let count = |counts: fn(&Pod) -> bool| members.iter().filter(|pod| counts(pod)).count();
        if count(|pod| pod.node.is_some() && pod.deletion.is_none() && !pod.is_finished()) > 0
            || (1..gang.minimum).contains(&count(|pod| pod.phase == Phase::Succeeded))
        {
            Standing::Started
        } else if count(|pod| pod.node.is_none()) < gang.minimum {
            Standing::Incomplete
        } else {
            Standing::Complete
        }
    }

    /// Whether a scheduler that has been `shown` this may send the first of its Bindings for a gang.
    pub(super) fn may_start(&self, gang: Gang, shown: &Cluster) -> bool {
        let pods = || shown.pods().map(|pod| &**pod);
        let is_booked = |pod: &&&Pod| pod.node.is_none() && shown.placement(&pod.key).is_some();
        matches!(self.standing(gang, pods()), Standing::Started)
            || self.members(gang, pods()).iter().filter(is_booked).count() >= gang.minimum
    }
}
