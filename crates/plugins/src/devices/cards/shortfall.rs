//! Why a node's cards cannot serve a request.

use std::fmt::Display;

use berth_engine::{ClusterEvents, Reason};
use berth_model::Amount;

use super::{
    card::Pool,
    container::{ContainerRequest, Memory},
    request::CardRequest,
};

/// What a node or a card lacks. Of those that apply to one card, a later one is closer to fitting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lack {
    Registration,
    /// The plugin runs, and has not registered yet.
    RegistrationYet,
    ReadableRegistration,
    LivePlugin,
    /// The position of the request's mismatch that applies.
    Mismatch(u8),
    Cards,
    Model,
    Id,
    Mode,
    Health,
    NotCordoned,
    /// The card is in MIG mode, and nothing says how it can be cut.
    Geometry,
    /// The cards cannot be cut to the size of the request.
    Size,
    Memory,
    Cores,
    Slot,
    /// The memory is free, but no placement of a profile that has it.
    Placement,
    /// Some of the container's MIG instances fit, but not all.
    Instances,
    Idle,
    /// The card holds slices that the request cannot join.
    Tags,
    Numa,
    Pairs,
    /// Too few fitting cards go together, by the vendor's rule.
    Group,
    /// Each container fits alone, and they do not fit together.
    Together,
    /// A pod on the node may hold more of the card than any record says.
    KnownUse,
    /// The search for a way to place all containers was cut off, so the pod may fit.
    FinishedSearch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shortfall {
    pub(crate) lack: Lack,
    /// The position, in the request, of the container that does not fit.
    pub(crate) container: usize,
    /// The most that is available of what is lacking.
    pub(crate) most: Amount,
    pub(super) need: Need,
}

/// What a container comes to on one node: its cards, and the memory and cores on each, in the cards' own units. Zero
/// stands for the request's own figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Need {
    cards: u16,
    memory: u32,
    cores: u32,
}

impl Need {
    pub(super) fn of(container: &ContainerRequest, pool: &Pool) -> Self {
        let memory = if let Memory::Fixed(amount) = container.memory { amount } else { 0 };
        let cores = pool.cards.first().map_or(0, |card| card.cores_for(container.cores));
        let [memory, cores] = [memory, cores].map(|amount| amount.try_into().unwrap_or(0));
        Self { cards: container.cards.try_into().unwrap_or(0), memory, cores }
    }
}

impl From<Lack> for Shortfall {
    fn from(lack: Lack) -> Self {
        Self { lack, container: 0, most: 0, need: Need::default() }
    }
}

impl Shortfall {
    /// What the `count`th best card lacks, given the result of checking each card.
    pub(super) fn nearest(container: usize, count: usize, checks: &[Result<(), (Lack, Amount)>]) -> Self {
        let mut misses: Vec<_> = checks.iter().filter_map(|check| check.err()).collect();
        let still_needed = count - (checks.len() - misses.len());
        misses.sort_unstable_by(|a, b| b.cmp(a));
        let (lack, most) =
            misses.get(still_needed - 1).copied().unwrap_or((Lack::Cards, checks.len() as Amount));
        Self { container, most, ..lack.into() }
    }

    /// The one that is closer to fitting.
    pub(crate) fn nearer(self, other: Self) -> Self {
        if (other.lack, other.most) > (self.lack, self.most) { other } else { self }
    }

    /// The message, with memory in `unit`.
    pub(crate) fn reason(self, request: &CardRequest, unit: &str) -> Reason {
        let Self { lack, container, most, need: Need { cards, memory, cores } } = self;
        let (family, container, selector) =
            (&request.family, &request.containers[container], &request.selector);
        let count = if cards > 0 { cards.into() } else { container.cards };
        let cores = if cores > 0 { cores.into() } else { container.cores };
        let memory = || match container.memory {
            _ if memory > 0 => format!("{memory} {unit}"),
            Memory::Fixed(amount) => format!("{amount} {unit}"),
            Memory::WHOLE => "all the memory".into(),
            Memory::Percent(percent) => format!("{percent}% of the memory"),
        };
        let noun = if count == 1 { "card" } else { "cards" };
        let cards = if count == 1 { "one card".into() } else { format!("each of {count} cards") };
        let (summary, detail) = match lack {
            Lack::Registration if let Some(count) = &request.shared_count => (
                format!("had no {family} cards registered for sharing"),
                format!("The pod asks for {count}, which only a sharing device plugin serves"),
            ),
            Lack::Registration => (
                format!("had no {family} cards registered for sharing"),
                "The pod asks for more than whole cards, which only a sharing device plugin can honour"
                    .into(),
            ),
            Lack::RegistrationYet => (
                format!("had not registered their {family} cards yet"),
                "HAMi's device plugin runs there; restart it if this lasts".into(),
            ),
            Lack::ReadableRegistration => (
                format!("had an unreadable {family} registration"),
                "Berth's log names the annotation".into(),
            ),
            Lack::LivePlugin => {
                (format!("had no allocatable {}", request.resource), "The device plugin is down".into())
            }
            Lack::Mismatch(at) => {
                let mismatch = &request.mismatches[usize::from(at)];
                (mismatch.summary.into(), mismatch.detail.into())
            }
            Lack::Cards => (
                format!("had too few {family} cards"),
                format!("The pod needs {count} distinct cards; the most on a node is {most}"),
            ),
            Lack::Geometry => (
                "had MIG cards with no known geometry".into(),
                "Add their model to knownMigGeometries in HAMi's device configuration".into(),
            ),
            Lack::Model => (
                "didn't have the requested card model".into(),
                format!("The pod needs a model {}", listing(&selector.models, &selector.barred_models)),
            ),
            Lack::Id => (
                "didn't have the requested card UUID".into(),
                format!("The pod needs a card {}", listing(&*selector.ids, &*selector.barred_ids)),
            ),
            Lack::Mode => (
                "didn't have cards in the requested mode".into(),
                format!("The pod needs the mode {}", listing(&selector.modes, [""; 0])),
            ),
            Lack::Health => ("had unhealthy cards".into(), format!("The pod needs {count} healthy {noun}")),
            Lack::NotCordoned => {
                ("had cordoned or excluded cards".into(), format!("The pod needs {count} {noun} in service"))
            }
            Lack::Memory => (
                "had insufficient card memory".into(),
                format!("The pod needs {} on {cards}; the most free is {most} {unit}", memory()),
            ),
            Lack::Cores if cores == 0 => (
                "had insufficient card cores".into(),
                format!("The pod needs some cores left on {cards}; all are booked"),
            ),
            Lack::Cores => (
                "had insufficient card cores".into(),
                format!("The pod needs {cores} cores on {cards}; the most free is {most}"),
            ),
            Lack::Slot => {
                ("had no free card slot".into(), format!("The pod needs a slot on {cards}; all are taken"))
            }
            Lack::Idle => {
                ("had no idle card".into(), format!("The pod needs {count} {noun} that no other pod uses"))
            }
            Lack::Numa => (
                "had too few cards on one NUMA node".into(),
                format!("The pod needs {count} {noun} together; the most that fit is {most}"),
            ),
            Lack::Pairs => (
                "had too few free modules".into(),
                format!("The pod needs {count} chips in whole pairs; the most free in pairs is {most}"),
            ),
            Lack::Together => {
                let all = request.containers.len();
                let detail = match request.least_total().memory {
                    need if need > most => format!(
                        "The pod needs {need} {unit} for its {all} containers together; the most free on one node is {most} {unit}"
                    ),
                    _ => format!(
                        "The pod needs room for its {all} containers at once; each fits by itself, and not all together"
                    ),
                };
                ("had no room on their cards for all of the pod's containers".into(), detail)
            }
            Lack::Size => (
                format!("had {family} cards that cannot be cut to that size"),
                match request.rules.sizes {
                    "" => format!("The pod needs {}; the largest instance has {most} {unit}", memory()),
                    sizes => sizes.into(),
                },
            ),
            Lack::Placement => (
                "had the card memory but no free placement".into(),
                format!(
                    "The pod needs {} in one instance; the largest that fits has {most} {unit}",
                    memory()
                ),
            ),
            Lack::Instances => (
                "had room for too few MIG instances".into(),
                format!("The pod needs {count} with {} each; the most that fit is {most}", memory()),
            ),
            Lack::Tags => (
                format!("had cards in use by pods of another {}", request.rules.tags),
                format!("The pod needs {count} with room and no such pod"),
            ),
            Lack::Group => (
                format!("had too few free {family} cards that go together"),
                format!("The pod needs {count} {}; the most that fit is {most}", request.rules.group),
            ),
            Lack::KnownUse => (
                format!("had {family} cards whose use is unknown"),
                "A pod there has no sound record of what it holds; berth doctor names it".into(),
            ),
            Lack::FinishedSearch => (
                "were not searched to the end for a way to place the pod's containers on cards".into(),
                format!(
                    "The search for its {} containers was cut off, so the pod may fit. Give more of them the same size, or split the pod",
                    request.containers.len()
                ),
            ),
        };
        let room = if lack >= Lack::Memory || matches!(lack, Lack::RegistrationYet) {
            ClusterEvents::POD_REMOVED
        } else {
            ClusterEvents::empty()
        };
        let reason = Reason::new(format!("node(s) {summary}")).detail(detail);
        let reason = reason.retry_on(ClusterEvents::NODE_ANNOTATIONS | ClusterEvents::OBJECT | room);
        match lack {
            Lack::FinishedSearch => reason.inconclusive(),
            Lack::Registration | Lack::Mismatch(_) | Lack::Model | Lack::Id | Lack::Mode => {
                reason.hidden_from_autoscalers().unpreemptable().other_kind()
            }
            _ if lack < Lack::Memory => reason.hidden_from_autoscalers().unpreemptable(),
            _ => reason.hidden_from_autoscalers().node_local(),
        }
    }
}

/// Describes a choice by the first few names of its two lists.
fn listing(wanted: impl IntoIterator<Item: Display>, barred: impl IntoIterator<Item: Display>) -> String {
    match (any_of(wanted), any_of(barred)) {
        (wanted, barred) if barred.is_empty() => wanted,
        (wanted, barred) if wanted.is_empty() => format!("other than {barred}"),
        (wanted, barred) => format!("{wanted} but not {barred}"),
    }
}

fn any_of(names: impl IntoIterator<Item: Display>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(3).map(|name| name.to_string()).collect::<Vec<_>>().join(" or ");
    match names.count() {
        0 => first,
        more => format!("{first} or {more} more"),
    }
}
