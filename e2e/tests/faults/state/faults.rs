//! The faults that a run can inject, and the bugs that can be planted in it.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    SlowWrite,
    RefusedWrite,
    /// An error that does not say that nothing was written.
    DroppedWrite,
    DroppedReply,
    /// The connection breaks, and the write is still applied later.
    StragglingWrite,
    /// A proxy sends the write twice, and passes on the second reply.
    DuplicatedWrite,
    LateEvents,
    DuplicatedEvent,
    Relist,
    /// The next process starts at once, while the last one's writes can still be applied.
    Restart,
    /// The next process starts after the last one's writes have timed out.
    Failover,
    WrongClock,
    /// A process starts with its clock minutes ahead, which is then corrected.
    ClockSetBack,
    RecreatedPod,
    VanishedCard,
    VanishedNode,
    CordonedNode,
    StalledKubelet,
    /// The kubelet rejects a pod without calling the plugin, so the lock stays.
    RejectedPod,
    FailedAllocate,
    ForgottenLock,
    /// The plugin takes seconds to look for a call's pod.
    StalledPlugin,
    /// A controller sets a bound pod to `Failed`, as the pod garbage collector does.
    FailedByController,
    /// A pod is deleted with no grace just after its Binding, while more pods come for its node.
    DeletedInBurst,
}

impl Fault {
    pub(crate) const ALL: [Self; 24] = [
        Self::SlowWrite,
        Self::RefusedWrite,
        Self::DroppedWrite,
        Self::DroppedReply,
        Self::StragglingWrite,
        Self::DuplicatedWrite,
        Self::LateEvents,
        Self::DuplicatedEvent,
        Self::Relist,
        Self::Restart,
        Self::Failover,
        Self::WrongClock,
        Self::ClockSetBack,
        Self::RecreatedPod,
        Self::VanishedCard,
        Self::VanishedNode,
        Self::CordonedNode,
        Self::StalledKubelet,
        Self::RejectedPod,
        Self::FailedAllocate,
        Self::ForgottenLock,
        Self::StalledPlugin,
        Self::FailedByController,
        Self::DeletedInBurst,
    ];
}

/// The faults and features of one run. It has only some of the faults: with all at once, few pods would get far
/// enough to meet a rare one.
pub(crate) struct FaultPlan {
    pub(crate) faults: Vec<Fault>,
    /// How many times likelier than usual they are.
    pub(crate) intensity: u32,
    pub(crate) actions_left: u32,
    pub(crate) has_priorities: bool,
    pub(crate) has_gangs: bool,
    pub(crate) has_claims: bool,
    pub(crate) has_teams: bool,
    /// Whether the scheduler is set to hold room for pods that have waited.
    pub(crate) holds_room: bool,
    /// Whether the scheduler is set to move pods, and some pods have a controller that replaces them.
    pub(crate) moves_pods: bool,
    /// Whether a few pods that need a whole node arrive among small ones. Other runs seldom call for a move.
    pub(crate) fragments_nodes: bool,
    pub(crate) names: u32,
}

impl FaultPlan {
    pub(crate) fn new(seed: u64, rng: &mut Rng, bug: Option<Bug>) -> Self {
        let some = Fault::ALL.into_iter().filter(|_| rng.bool()).collect();
        let fragments_nodes = bug.is_none() && seed.is_multiple_of(12);
        let has_all = bug.is_none() && seed % 7 == 6;
        Self {
            faults: bug.map_or(some, |bug| bug.exposed_by().to_vec()),
            intensity: if bug.is_some() { 3 } else { rng.u32(1..=3) },
            actions_left: rng.u32(12..36),
            has_priorities: rng.bool() || has_all,
            has_gangs: rng.u8(..3) == 0 || has_all,
            has_claims: bug.map_or(seed % 3 == 2 || has_all, |bug| {
                matches!(bug, Bug::RivalIsUnseen | Bug::FinalizerIsLost)
            }),
            has_teams: bug.map_or(seed % 5 < 2 || has_all, |bug| {
                matches!(bug, Bug::TeamIsUnnoticed | Bug::GuaranteeIsUnseen)
            }),
            holds_room: rng.u8(..4) == 0,
            moves_pods: rng.u8(..3) == 0 || fragments_nodes || has_all,
            fragments_nodes,
            names: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    TimeoutIsRefusal,
    BindingHasNoPreconditions,
    TerminatingPodIsGone,
    LockHasNoVersion,
    GpuShareIsAssignedAtOnce,
    LockIsNeverCleared,
    RelistKeepsDeletedPods,
    FinishedPodKeepsItsRoom,
    ConditionIsNotWritten,
    GangIsUnnoticed,
    RoomIsNeverHeld,
    ServedPodIsAdmitted,
    RestartForgetsInterruption,
    MoveIsADeletion,
    ReplacementOutranksAll,
    RivalIsUnseen,
    FinalizerIsLost,
    TeamIsUnnoticed,
    GuaranteeIsUnseen,
    InstanceIsMisplaced,
}

impl Bug {
    /// The faults that expose the bug. With only these, few seeds are needed.
    pub(crate) fn exposed_by(self) -> &'static [Fault] {
        match self {
            Self::BindingHasNoPreconditions => &[Fault::StragglingWrite, Fault::RecreatedPod],
            Self::TimeoutIsRefusal => &[Fault::StragglingWrite, Fault::CordonedNode],
            Self::LockHasNoVersion => &[Fault::StragglingWrite, Fault::LateEvents, Fault::Restart],
            Self::LockIsNeverCleared => &[Fault::RejectedPod, Fault::ForgottenLock],
            Self::RelistKeepsDeletedPods => &[Fault::Relist, Fault::LateEvents],
            Self::ServedPodIsAdmitted => {
                &[Fault::DeletedInBurst, Fault::StalledKubelet, Fault::StalledPlugin]
            }
            Self::RestartForgetsInterruption => {
                &[Fault::DeletedInBurst, Fault::StalledPlugin, Fault::Restart]
            }
            _ => &[Fault::StalledKubelet],
        }
    }
}
