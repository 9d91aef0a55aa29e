//! One team's limits and use. The use of a team includes that of the teams below it.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{CPU, Key, MEMORY, Resources, Text};
use jiff::Timestamp;

use super::charge::{Sum, Unit};
use crate::framework::{CardResource, Team};

/// A parent has a lower number than its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TeamId(pub(crate) usize);

impl TeamId {
    /// The parent of the teams that name none. Its own pods are those of no team.
    pub(crate) const ROOT: Self = Self(0);

    pub(super) fn of(index: Option<usize>) -> Self {
        index.map_or(Self::ROOT, |index| Self(index + 1))
    }
}

/// The units of which a dominant share is the largest.
pub(super) static SHARED: [Unit; 3] =
    [Unit::Cards(None), Unit::Requested(Text::new_static(CPU)), Unit::Requested(Text::new_static(MEMORY))];

pub(crate) struct Account {
    pub(crate) team: Team,
    pub(crate) parent: Option<TeamId>,
    pub(crate) limits: Vec<Limit>,
    /// Whether it or a team above it has any max, and any guarantee.
    pub(crate) has_max: bool,
    pub(crate) has_guarantee: bool,
    /// In the units of [`SHARED`].
    pub(crate) used: [Sum; 3],
    /// The part of `used` that is not that of a team below it.
    pub(crate) own: [Sum; 3],
    /// How many of its own placed pods have each priority.
    pub(super) priorities: BTreeMap<i32, usize>,
    /// Its terminating pods, by the time at which each is no longer expected to go.
    pub(super) terminating: BTreeSet<(Timestamp, Key)>,
}

/// A unit that the team's guarantee or max names.
pub(crate) struct Limit {
    pub(crate) unit: Unit,
    pub(crate) guarantee: Option<Sum>,
    pub(crate) max: Option<Sum>,
    pub(crate) used: Sum,
    /// The part of `used` that is held by pods which are terminating, or have been chosen as victims.
    pub(super) leaving: Sum,
    /// What the pods will hold for which others are being evicted.
    pub(super) nominated: Sum,
}

impl Limit {
    pub(super) fn staying(&self) -> Sum {
        self.used - self.leaving
    }
}

impl Account {
    pub(super) fn root() -> Self {
        let (guarantee, max, source) = (Resources::default(), Resources::default(), String::new());
        let team = Team {
            name: "<none>".into(),
            source,
            parent: None,
            guarantee,
            max,
            weight: 1,
            is_reclaimable: true,
        };
        Self::new(&team, None, &[])
    }

    pub(super) fn new(team: &Team, parent: Option<(TeamId, &Self)>, booked: &[CardResource]) -> Self {
        let names: BTreeSet<_> = team.guarantee.names().chain(team.max.names()).collect();
        let limit = |name| {
            let unit = Unit::named(name, booked);
            let (guarantee, max) = (unit.amount_in(&team.guarantee), unit.amount_in(&team.max));
            Limit { unit, guarantee, max, used: 0, leaving: 0, nominated: 0 }
        };
        Self {
            team: team.clone(),
            parent: parent.map(|(id, _)| id),
            limits: names.into_iter().map(limit).collect(),
            has_max: !team.max.is_empty() || parent.is_some_and(|(_, it)| it.has_max),
            has_guarantee: !team.guarantee.is_empty() || parent.is_some_and(|(_, it)| it.has_guarantee),
            used: [0; 3],
            own: [0; 3],
            priorities: BTreeMap::new(),
            terminating: BTreeSet::new(),
        }
    }

    /// The limits that have a guarantee, each with it.
    pub(crate) fn guarantees(&self) -> impl Iterator<Item = (&Limit, Sum)> {
        self.limits.iter().filter_map(|limit| Some((limit, limit.guarantee?)))
    }

    pub(crate) fn has_priority_below(&self, priority: i32) -> bool {
        self.priorities.keys().next().is_some_and(|&lowest| lowest < priority)
    }
}
