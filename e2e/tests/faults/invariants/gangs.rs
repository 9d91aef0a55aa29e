//! The state of a gang, computed independently of the engine.

use berth_engine::Cluster;
use berth_model::{Phase, Pod};

use crate::{state::Gang, world::World};

pub(super) enum GangState {
    /// Its members are placed one by one from now on.
    Started,
    Incomplete,
    Complete,
}

impl World {
    fn members<'a>(&self, gang: Gang, pods: impl Iterator<Item = &'a Pod>) -> Vec<&'a Pod> {
        pods.filter(|pod| self.shapes[&pod.uid].gang == Some(gang)).collect()
    }

    pub(super) fn gang_state<'a>(&self, gang: Gang, pods: impl Iterator<Item = &'a Pod>) -> GangState {
        let members = self.members(gang, pods);
        let count = |counts: fn(&Pod) -> bool| members.iter().filter(|pod| counts(pod)).count();
        if count(|pod| pod.node.is_some() && pod.deletion.is_none() && !pod.is_finished()) > 0
            || (1..gang.minimum).contains(&count(|pod| pod.phase == Phase::Succeeded))
        {
            GangState::Started
        } else if count(|pod| pod.node.is_none()) < gang.minimum {
            GangState::Incomplete
        } else {
            GangState::Complete
        }
    }

    /// Whether a scheduler that has been `shown` this may send the first of its Bindings for a gang.
    pub(super) fn may_start(&self, gang: Gang, shown: &Cluster) -> bool {
        let pods = || shown.pods().map(|pod| &**pod);
        let is_booked = |pod: &&&Pod| pod.node.is_none() && shown.placement(&pod.key).is_some();
        matches!(self.gang_state(gang, pods()), GangState::Started)
            || self.members(gang, pods()).iter().filter(is_booked).count() >= gang.minimum
    }
}
