//! The benchmark's own model of nodes and pods. It checks every contender, and shares no code with the engine.

/// The cores of one card.
pub(super) const CORES: i64 = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Request {
    /// In millicores.
    pub(super) cpu: i64,
    /// In MiB.
    pub(super) memory: i64,
    pub(super) cards: usize,
    /// What it needs of each card.
    pub(super) share: Slice,
    /// The card models that it accepts. Empty means any.
    pub(super) models: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Slice {
    /// In the workload's unit: thousandths of a card, or MiB.
    pub(super) memory: i64,
    pub(super) cores: i64,
}

impl Slice {
    /// A card without cores takes no more pods.
    pub(super) fn holds(self, need: Self) -> bool {
        self.memory >= need.memory && self.cores >= need.cores.max(1)
    }
}

impl Request {
    pub(super) fn demand(&self) -> i64 {
        self.cards as i64 * self.share.memory
    }
}

/// What a node has free.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Host {
    pub(super) cpu: i64,
    pub(super) memory: i64,
    pub(super) model: String,
    pub(super) cards: Vec<Slice>,
}

impl Host {
    pub(super) fn empty(cpu: i64, memory: i64, model: &str, cards: usize, card_memory: i64) -> Self {
        Self {
            cpu,
            memory,
            model: model.into(),
            cards: vec![Slice { memory: card_memory, cores: CORES }; cards],
        }
    }

    pub(super) fn card_memory(&self) -> i64 {
        self.cards.iter().map(|card| card.memory).sum()
    }

    pub(super) fn cards_for(&self, request: &Request) -> impl Iterator<Item = usize> {
        let share = request.share;
        (0..self.cards.len()).filter(move |&at| self.cards[at].holds(share))
    }

    pub(super) fn fits(&self, request: &Request) -> bool {
        self.cpu >= request.cpu
            && self.memory >= request.memory
            && self.cards_for(request).take(request.cards).count() == request.cards
            && (request.models.is_empty() || request.models.contains(&self.model))
    }

    /// Takes the request's room for a `sign` of 1, and gives it back for -1.
    pub(super) fn book(&mut self, request: &Request, cards: &[usize], sign: i64) {
        self.cpu -= sign * request.cpu;
        self.memory -= sign * request.memory;
        for &at in cards {
            self.cards[at].memory -= sign * request.share.memory;
            self.cards[at].cores -= sign * request.share.cores;
        }
    }
}

/// Where a pod goes.
pub(super) struct Placement {
    pub(super) host: usize,
    pub(super) cards: Vec<usize>,
}

pub(super) trait Contender {
    /// `None` only if the pod, the `number`th to arrive, fits on none of the `hosts`.
    fn place(&mut self, number: usize, request: &Request, hosts: &[Host]) -> Option<Placement>;

    /// Called when a pod that it placed has ended. `hosts` already show the freed room.
    fn depart(&mut self, _number: usize, _host: usize, _hosts: &[Host]) {}
}
