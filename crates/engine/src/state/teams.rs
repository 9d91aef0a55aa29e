//! The teams' ledger as a part of the state. With no plugin for teams there is none, and it costs nothing.

use std::{slice, sync::Arc};

use berth_model::Pod;

use super::{State, nominations::Nomination};
use crate::teams::{Ledger, Sources, TeamId, TeamState, TeamView};

impl State {
    pub(crate) fn has_teams(&self) -> bool {
        self.teams.is_some()
    }

    pub(crate) fn teams(&self) -> Option<TeamView<'_>> {
        let TeamState { plugin, ledger } = self.teams.as_ref()?;
        let sources = self.team_sources(*plugin)?;
        // Only a change of the state makes it stale, so no other view exists now.
        if ledger.borrow().is_stale() {
            let nominated = |pod: &_| Some((&self.nominations.get(pod)?.pod, self.nominated_node(pod)));
            ledger.borrow_mut().refresh(sources, nominated);
        }
        Some(TeamView { ledger: ledger.borrow(), sources, plugin: self.plugins[*plugin].name })
    }

    /// The teams whose use has changed since the last call.
    pub(crate) fn take_changed_teams(&mut self) -> Vec<TeamId> {
        drop(self.teams());
        self.teams.iter_mut().flat_map(|it| std::mem::take(&mut it.ledger.get_mut().changed)).collect()
    }

    /// Whether a guarantee would cover the pod, so that it may take back what other teams borrow.
    pub(crate) fn may_reclaim(&self, pod: &Arc<Pod>) -> bool {
        self.teams().is_some_and(|teams| !teams.covers(slice::from_ref(pod)).is_empty())
    }

    /// Whether some placed pod might be evicted for this one, or be awaited by it.
    pub(crate) fn may_have_victims(&self, pod: &Arc<Pod>) -> bool {
        self.cluster.has_priority_below(pod.spec.priority)
            || (self.has_teams() && (self.is_preempting(&pod.key) || self.may_reclaim(pod)))
    }

    /// Whether `other` must leave a nominated pod's room alone. Priority decides, unless a guarantee does.
    pub(crate) fn keeps_out(&self, nomination: &Nomination, other: &Arc<Pod>) -> bool {
        let by_guarantee = self.teams().and_then(|teams| {
            if teams.team_of(&nomination.pod) == teams.team_of(other) {
                self.keeps_out_own_team(nomination, other)
            } else {
                self.keeps_out_other_team(&teams, nomination, other)
            }
        });
        by_guarantee.unwrap_or_else(|| nomination.keeps_out(other, &self.cluster))
    }

    /// Reclaimed room goes only to a covered pod. If a hold or an uncovered pod got it, a victim's replacement could
    /// take it back.
    fn keeps_out_own_team(&self, nomination: &Nomination, other: &Arc<Pod>) -> Option<bool> {
        let is_reclaim = |it: &Nomination| it.evictions().is_some() && self.may_reclaim(&it.pod);
        if nomination.is_hold() {
            return self.nominations.get(&other.key).is_some_and(is_reclaim).then_some(false);
        }
        let own = &nomination.pod.key;
        let shares_room = *own == other.key || self.cluster.in_same_gang(own, &other.key);
        (is_reclaim(nomination) && !shares_room && !self.may_reclaim(other)).then_some(true)
    }

    /// Room that was cleared for one team is no other's to take, whatever its priority or guarantee: a victim's
    /// replacement could have either. A hold evicts nobody, so it yields to a covered pod.
    fn keeps_out_other_team(
        &self,
        teams: &TeamView,
        nomination: &Nomination,
        other: &Arc<Pod>,
    ) -> Option<bool> {
        let (own, theirs) = (teams.team_of(&nomination.pod), teams.team_of(other));
        if [own, theirs].iter().all(|&team| !teams.account(team).has_guarantee) {
            return None;
        }
        let node = self.cluster.node_id(&nomination.node)?;
        if nomination.evictions().is_some() {
            return Some(true);
        }
        let is_covered = |pod, against| {
            let mut covers = teams.covers(slice::from_ref(pod)).into_iter();
            covers.any(|(choice, cover)| choice.is_on(node) && !teams.is_within(against, cover))
        };
        (nomination.is_hold() && is_covered(other, own) && !is_covered(&nomination.pod, theirs))
            .then_some(false)
    }

    /// Tells the ledger of a change, if there is one.
    pub(super) fn tell_ledger(&self, change: impl FnOnce(&mut Ledger, Sources)) {
        if let Some(TeamState { plugin, ledger }) = &self.teams
            && let Some(sources) = self.team_sources(*plugin)
        {
            change(&mut ledger.borrow_mut(), sources);
        }
    }

    fn team_sources(&self, plugin: usize) -> Option<Sources<'_>> {
        let teams = self.plugins[plugin].plugin.extension_points().teams?;
        Some(Sources { cluster: &self.cluster, plugins: &self.plugins, teams })
    }
}
