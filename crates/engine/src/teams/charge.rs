//! What a pod counts for, in each unit that a guarantee or a max can name.

use std::sync::Arc;

use berth_model::{Amount, CPU, Pod, PodSpec, Resources, Text, is_extended, show_amount};

use crate::framework::{CARDS, CardReport, CardResource, CardShare, names_model};

/// A sum of amounts. It cannot overflow, so taking an amount away always undoes adding it.
pub(crate) type Sum = i128;

/// Cards are counted in millionths, rounded down, so that the slices of a card never come to more than one.
pub(super) const ONE_CARD: Sum = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Requested(Text),
    /// Card memory or cores.
    Booked(CardResource),
    /// Of the models that this names, or of all.
    Cards(Option<Text>),
}

impl Unit {
    pub(super) fn named(name: &Text, booked: &[CardResource]) -> Self {
        match name.split_once('/') {
            None if name == CARDS => Self::Cards(None),
            Some((CARDS, model)) => Self::Cards(Some(model.into())),
            _ => match booked.iter().find(|resource| resource.name == *name) {
                Some(resource) => Self::Booked(resource.clone()),
                None => Self::Requested(name.clone()),
            },
        }
    }

    pub(crate) fn name(&self) -> Text {
        match self {
            Self::Requested(name) | Self::Booked(CardResource { name, .. }) => name.clone(),
            Self::Cards(None) => CARDS.into(),
            Self::Cards(Some(model)) => format!("{CARDS}/{model}").into(),
        }
    }

    /// What a 1 in a team's settings comes to.
    fn one(&self) -> Sum {
        match self {
            Self::Requested(name) if name == CPU => 1000,
            Self::Requested(_) => 1,
            Self::Booked(resource) => resource.factor.max(1).into(),
            Self::Cards(_) => ONE_CARD,
        }
    }

    pub(super) fn amount_in(&self, settings: &Resources) -> Option<Sum> {
        let nanos = Sum::try_from(settings.get(&self.name())?.nanos()).ok()?;
        Some(nanos.saturating_mul(self.one()) / 1_000_000_000)
    }

    /// An amount as the team's settings would have it: CPUs, bytes or cards.
    pub(crate) fn value(&self, amount: Sum) -> f64 {
        amount as f64 / self.one() as f64
    }

    /// Cards have at most three decimals.
    pub(crate) fn show(&self, amount: Sum) -> String {
        match self {
            Self::Requested(name) => show_amount(name, amount.try_into().unwrap_or(Amount::MAX)),
            _ => ((self.value(amount) * 1000.0).round() / 1000.0).to_string(),
        }
    }

    /// Such as `2 cpu`, `1 card` or `0.5 A100 cards`.
    pub(crate) fn show_with_name(&self, amount: Sum) -> String {
        let (shown, noun) = (self.show(amount), if amount == ONE_CARD { "card" } else { CARDS });
        match self {
            Self::Cards(None) => format!("{shown} {noun}"),
            Self::Cards(Some(model)) => format!("{shown} {model} {noun}"),
            _ => format!("{shown} {}", self.name()),
        }
    }

    pub(super) fn amount_of(&self, held: &Held) -> Sum {
        match self {
            Self::Booked(CardResource { family, is_cores, .. }) if *family == held.family => {
                if *is_cores { held.share.cores } else { held.share.memory }.into()
            }
            Self::Cards(None) => held.cards,
            Self::Cards(Some(names))
                if names.split(',').any(|it| names_model(it.trim(), &held.model, false)) =>
            {
                held.cards
            }
            _ => 0,
        }
    }
}

/// A share of the cards of one model.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Held {
    family: Text,
    model: Text,
    share: CardShare,
    cards: Sum,
    /// Whether the cards belong to no one node.
    pub(super) is_remote: bool,
    /// Whether they are those of a claim for which another of its pods is charged.
    pub(super) is_shared: bool,
}

impl Held {
    pub(super) fn of(card: &CardReport, share: CardShare) -> Self {
        let cards = (card.in_cards(share) * ONE_CARD as f64) as Amount;
        let (family, model) = (card.family.clone(), card.model.clone());
        Self { family, model, share, cards: cards.into(), is_remote: false, is_shared: false }
    }

    /// This many whole cards like `card`.
    pub(super) fn whole(card: &CardReport, count: Amount) -> Self {
        Self { cards: Sum::from(count) * ONE_CARD, ..Self::of(card, card.total.times(count)) }
    }
}

/// What one pod holds, or would.
#[derive(Clone, Debug)]
pub(crate) struct Charge {
    pub(super) spec: Arc<PodSpec>,
    pub(super) cards: Vec<Held>,
}

impl Charge {
    /// Without its cards.
    pub(super) fn of(pod: &Pod) -> Self {
        Self { spec: pod.spec.clone(), cards: Vec::new() }
    }

    pub(crate) fn amount(&self, unit: &Unit) -> Sum {
        match unit {
            Unit::Requested(name) if name == berth_model::PODS => 1,
            Unit::Requested(name) => self.spec.requests.amount(name).into(),
            _ => self.cards.iter().filter(|held| !held.is_shared).map(|held| unit.amount_of(held)).sum(),
        }
    }

    /// Whether it has any of the unit, even if another pod is charged for that.
    pub(crate) fn holds(&self, unit: &Unit) -> bool {
        self.amount(unit) > 0 || self.cards.iter().any(|held| unit.amount_of(held) > 0)
    }

    pub(super) fn may_have_cards(&self) -> bool {
        !self.spec.resource_claims.is_empty() || self.spec.requests.names().any(|name| is_extended(name))
    }
}

pub(super) fn total(charges: &[Charge], unit: &Unit) -> Sum {
    charges.iter().map(|charge| charge.amount(unit)).sum()
}
