//! What plugins know of one node, as rows for metrics, `top` and `doctor`.

use berth_model::{Amount, Key, Text};
use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeReport {
    pub cards: Vec<CardReport>,
    pub handovers: Vec<Handover>,
    /// Only the metrics for which the node has a reading that can be parsed.
    pub loads: Vec<LoadReading>,
}

/// A device that pods share. Its figures are bookings, not measured use.
#[derive(Clone, Debug, PartialEq)]
pub struct CardReport {
    /// The cards that one device plugin serves, by the name of their chip or plugin.
    pub family: Text,
    pub id: Text,
    pub index: u32,
    /// Empty if the node does not say.
    pub model: Text,
    pub state: CardState,
    /// Whether memory is known to be in MiB. Otherwise it is in a unit that only the device plugin knows.
    pub in_mib: bool,
    /// [`CardShare::UNLIMITED`] slots, or no cores, mean that those are not counted.
    pub total: CardShare,
    /// The sum of the holders' shares. It exceeds `total` on an overbooked card.
    pub booked: CardShare,
    /// In order of name.
    pub holders: Vec<Holding>,
    /// Set if the card is in service and has free memory that is stranded.
    pub stranded_by: Option<StrandedBy>,
}

impl CardReport {
    fn free_memory(&self) -> Amount {
        self.total.memory.saturating_sub(self.booked.memory).max(0)
    }

    /// The free memory that a new pod could get: the card's largest free slice.
    pub fn available_memory(&self) -> Amount {
        if self.state == CardState::Usable && self.stranded_by.is_none() { self.free_memory() } else { 0 }
    }

    pub fn stranded_memory(&self) -> Amount {
        self.stranded_by.map_or(0, |_| self.free_memory())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CardState {
    #[default]
    Usable,
    Unhealthy,
    Cordoned,
    Mig,
}

impl CardState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Usable => "usable",
            Self::Unhealthy => "unhealthy",
            Self::Cordoned => "cordoned",
            Self::Mig => "mig",
        }
    }
}

/// A part of a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CardShare {
    /// One for each container.
    pub slots: Amount,
    pub memory: Amount,
    pub cores: Amount,
}

impl CardShare {
    pub const UNLIMITED: Amount = Amount::MAX;

    fn zip(self, other: Self, combine: impl Fn(Amount, Amount) -> Amount) -> Self {
        Self {
            slots: combine(self.slots, other.slots),
            memory: combine(self.memory, other.memory),
            cores: combine(self.cores, other.cores),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, Amount::saturating_add)
    }

    /// The difference. It is negative where `other` is larger, so an overbooked card never has room.
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, Amount::saturating_sub)
    }

    /// The larger of each amount.
    pub fn max(self, other: Self) -> Self {
        self.zip(other, Amount::max)
    }

    /// Whether any amount is over the limit's.
    pub fn exceeds(self, limit: Self) -> bool {
        self.max(limit) != limit
    }
}

impl std::iter::Sum for CardShare {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::default(), Self::plus)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub pod: Key,
    pub share: CardShare,
    /// The pod has no record of its cards, so it is counted on those with the most room.
    pub is_guess: bool,
}

/// Card memory is *stranded* when it is free, but a pod cannot take it because something else that a pod needs
/// is used up. If several things are, the first of these is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StrandedBy {
    /// All the card's cores are booked.
    Cores,
    /// All the card's slots are taken.
    Slots,
    /// The node has less than one CPU left to request.
    Cpu,
    /// The node has less than 1 GiB of memory left to request.
    Memory,
    /// The node has as many pods as it allows.
    Pods,
}

impl StrandedBy {
    pub const ALL: [Self; 5] = [Self::Cores, Self::Slots, Self::Cpu, Self::Memory, Self::Pods];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cores => "cores",
            Self::Slots => "slots",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
        }
    }
}

/// A lock on the node, or a bound pod that has not been given its devices. Other pods may have to wait for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Handover {
    pub is_lock: bool,
    /// `None` for a lock that names no pod.
    pub holder: Option<Key>,
    pub since: Timestamp,
    /// It has lasted so long that pods go elsewhere.
    pub is_stuck: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadReading {
    /// The annotation, such as `cpu_usage_avg_5m`.
    pub metric: Text,
    /// As measured: a share of the machine from 0 to 1, or bytes a second.
    pub value: f64,
    /// Above this the node takes no more pods.
    pub limit: Option<f64>,
    /// `None` if its stamp lies in the future, as when the writer's time zone is not the one assumed.
    pub written: Option<Timestamp>,
    /// It is too old, or from the future, and so is ignored.
    pub is_stale: bool,
}
