//! The ledger together with the plugins that it asks.

use std::{
    cell::{Ref, RefCell},
    ops::Deref,
    sync::Arc,
};

use berth_model::Pod;

use super::{
    account::TeamId,
    choices::Choice,
    ledger::{Ledger, Sources},
};
use crate::framework::NamedPlugin;

pub(crate) struct TeamState {
    /// The index of the plugin.
    pub(crate) plugin: usize,
    /// It catches up when it is read.
    pub(crate) ledger: RefCell<Ledger>,
}

impl TeamState {
    pub(crate) fn of(plugins: &[NamedPlugin]) -> Option<Self> {
        let plugin = plugins.iter().position(|named| named.plugin.extension_points().teams.is_some())?;
        Some(Self { plugin, ledger: RefCell::default() })
    }
}

/// The ledger, up to date.
pub(crate) struct TeamView<'a> {
    pub(crate) ledger: Ref<'a, Ledger>,
    pub(crate) sources: Sources<'a>,
    /// The name of the plugin.
    pub(crate) plugin: &'static str,
}

impl Deref for TeamView<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl TeamView<'_> {
    pub(crate) fn team_of(&self, pod: &Pod) -> TeamId {
        self.sources.team_of(pod)
    }

    /// `None` for a gang whose members are in several teams. No one guarantee covers that.
    pub(crate) fn team_of_all(&self, pods: &[Arc<Pod>]) -> Option<TeamId> {
        let (first, others) = pods.split_first()?;
        Some(self.team_of(first)).filter(|&team| others.iter().all(|pod| self.team_of(pod) == team))
    }

    pub(crate) fn choices(&self, pods: &[Arc<Pod>]) -> Vec<Choice<'_>> {
        self.ledger.choices(self.sources, pods)
    }

    /// The choices with which a guarantee would cover these unplaced pods, each with the covering team.
    pub(crate) fn covers(&self, pods: &[Arc<Pod>]) -> Vec<(Choice<'_>, TeamId)> {
        let Some(team) = self.team_of_all(pods).filter(|&team| self.account(team).has_guarantee) else {
            return Vec::new();
        };
        let with_cover = |choice| {
            let Choice { charges, .. } = &choice;
            self.would_cover(team, pods, charges).map(|cover| (choice, cover))
        };
        self.choices(pods).into_iter().filter_map(with_cover).collect()
    }
}
