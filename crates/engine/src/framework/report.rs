//! What plugins know of the cluster, as rows for metrics, `top` and `doctor`.

use berth_model::{Amount, Key, Text};
use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeReport {
    /// Why the node takes no new pod, as one word for a label, such as `cordoned`.
    pub blocked_by: Option<&'static str>,
    pub cards: Vec<CardReport>,
    pub handovers: Vec<Handover>,
    /// Only the metrics for which the node has a reading that can be parsed.
    pub loads: Vec<LoadReading>,
}

/// What belongs to no one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterReport {
    /// The devices that several nodes reach.
    pub cards: Vec<CardReport>,
    pub quotas: Vec<QuotaReport>,
}

/// One physical device. Its figures are bookings, not measured use.
///
/// A plugin says what the card has and who holds it. The engine adds what the node's state means for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CardReport {
    /// The cards that one device plugin or driver serves. Amounts of two families are never added together.
    pub family: Text,
    pub id: Text,
    /// What exporters call the card, if that is not its id.
    pub uuid: Option<Text>,
    pub index: u32,
    /// Empty if the node does not say.
    pub model: Text,
    pub state: CardState,
    /// Whether memory is known to be in MiB. Otherwise it is in a unit that only the device plugin knows.
    pub in_mib: bool,
    /// [`CardShare::UNLIMITED`] slots, no memory or no cores mean that those are not counted.
    pub total: CardShare,
    /// The sum of the holders' shares. It exceeds `total` on an overbooked card.
    pub booked: CardShare,
    /// In order of name.
    pub holders: Vec<Holding>,
    /// For a card that is cut into fixed sizes: the memory of the largest that it could still give.
    pub largest_slice: Option<Amount>,
    /// Why no new pod can have the card whatever its own state, as one word for a label.
    pub blocked_by: Option<&'static str>,
    /// Set by the engine if the card is in service, and a pod cannot take what is left of it.
    pub stranded_by: Option<StrandedBy>,
}

impl CardReport {
    /// Why the card is out of service: its own state, or else what blocks it.
    pub fn obstacle(&self) -> Option<&'static str> {
        match self.state {
            CardState::Usable => self.blocked_by,
            CardState::Mig if self.largest_slice.is_some() => self.blocked_by,
            state => Some(state.name()),
        }
    }

    /// Whether a pod could have a part of the card now. Every figure that is called free or idle depends on this.
    fn takes_pods(&self) -> bool {
        self.obstacle().is_none() && self.stranded_by.is_none()
    }

    /// Whether a pod could have the whole card now.
    pub fn is_idle(&self) -> bool {
        self.takes_pods() && self.holders.is_empty()
    }

    pub(crate) fn unbooked_memory(&self) -> Amount {
        self.total.memory.saturating_sub(self.booked.memory).max(0)
    }

    /// The memory that a new pod could get: the card's largest free slice.
    pub fn available_memory(&self) -> Amount {
        let largest = self.largest_slice.unwrap_or(Amount::MAX);
        if self.takes_pods() { self.unbooked_memory().min(largest) } else { 0 }
    }

    pub fn stranded_memory(&self) -> Amount {
        self.stranded_by.map_or(0, |_| self.unbooked_memory())
    }

    /// If the card is unhealthy, the pods that are known to hold it.
    pub fn pods_on_failed_card(&self) -> Vec<&Key> {
        let is_affected =
            |it: &&Holding| self.state == CardState::Unhealthy && !it.is_guess && !it.pod.name.is_empty();
        let mut pods: Vec<_> = self.holders.iter().filter(is_affected).map(|it| &it.pod).collect();
        pods.dedup();
        pods
    }

    /// A share in cards: the larger of its parts of the memory and of the cores. Slots count only on a card that has
    /// neither.
    pub fn in_cards(&self, share: CardShare) -> f64 {
        let part = |amount: Amount, all: Amount| if all > 0 { amount as f64 / all as f64 } else { 0.0 };
        match self.total {
            CardShare { memory: ..=0, cores: ..=0, slots } => part(share.slots, slots),
            CardShare { memory, cores, .. } => part(share.memory, memory).max(part(share.cores, cores)),
        }
    }
}

/// Whether `name` occurs in a card's model, ignoring case. With `exact`, only at word boundaries.
pub fn names_model(name: &str, model: &str, exact: bool) -> bool {
    let (model, name) = (model.as_bytes(), name.as_bytes());
    let in_word = |at: Option<usize>| at.and_then(|at| model.get(at)).is_some_and(u8::is_ascii_alphanumeric);
    model.windows(name.len().max(1)).enumerate().any(|(at, part)| {
        part.eq_ignore_ascii_case(name)
            && !(exact && (in_word(at.checked_sub(1)) || in_word(Some(at + name.len()))))
    })
}

/// A node's devices of which only the number is known, since their plugin serves them whole and records nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct WholeDevices {
    /// The family and the model, with one slot.
    pub card: CardReport,
    /// A pod holds as many as it requests of this.
    pub resource: Text,
    pub count: Amount,
}

/// A resource by which pods ask for the memory or the cores of a family's cards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CardResource {
    pub name: Text,
    pub family: Text,
    pub is_cores: bool,
    /// What one of it comes to in a [`CardShare`].
    pub factor: Amount,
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
    pub const ALL: [Self; 4] = [Self::Usable, Self::Unhealthy, Self::Cordoned, Self::Mig];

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

    pub fn times(self, count: Amount) -> Self {
        self.zip(self, |amount, _| amount.saturating_mul(count))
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holding {
    /// For a claim that no pod has reserved, only the namespace is set.
    pub pod: Key,
    /// The name of the claim through which it is held. Of a claim's several pods, only the first has the share.
    pub claim: Option<Text>,
    /// The name of its size on a card that is cut into fixed sizes, such as `1g.5gb`.
    pub profile: Option<Text>,
    pub share: CardShare,
    /// The pod has no record of its cards, so it is counted on those with the most room.
    pub is_guess: bool,
}

/// Card memory is *stranded* when it is free, but a pod cannot take it because something else that a pod needs
/// is used up. If several things are, the card's own comes before the node's.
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
    /// None of the card's fixed sizes fits between those in use.
    Placements,
}

impl StrandedBy {
    pub const ALL: [Self; 6] =
        [Self::Cores, Self::Slots, Self::Cpu, Self::Memory, Self::Pods, Self::Placements];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cores => "cores",
            Self::Slots => "slots",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
            Self::Placements => "placements",
        }
    }

    /// The word for a card that nobody holds, and that no pod can take for this cause.
    pub(crate) fn lack(self) -> &'static str {
        match self {
            Self::Cpu => "no-cpu",
            Self::Memory => "no-memory",
            Self::Pods => "too-many-pods",
            Self::Cores | Self::Slots | Self::Placements => "no-slots",
        }
    }
}

/// A ResourceQuota's cap that a plugin enforces. The API server shows no use against it.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaReport {
    pub quota: Key,
    pub resource: Text,
    /// What `booked` and `allowed` count, such as `MiB`.
    pub unit: &'static str,
    pub booked: Amount,
    pub allowed: Amount,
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
