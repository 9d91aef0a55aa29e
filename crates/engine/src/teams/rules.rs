//! What the teams' use means for a pod: whether a guarantee covers it, and whether it would pass a max.

use std::{slice, sync::Arc};

use berth_model::{Key, Pod};
use jiff::Timestamp;

use super::{
    account::{Account, Limit, TeamId},
    charge::{Charge, Sum, Unit, total},
    ledger::Ledger,
};

/// A share of the cluster is counted in billionths.
const WHOLE_CLUSTER: f64 = 1e9;

/// A max or a guarantee that some pods would pass.
pub(crate) struct Excess<'a> {
    pub(crate) account: &'a Account,
    pub(crate) unit: &'a Unit,
    pub(crate) need: Sum,
    /// By the team's other pods, with those for which room is being made.
    pub(crate) used: Sum,
    pub(crate) allowed: Sum,
    /// When a terminating pod stops counting, if it has not gone by then.
    pub(crate) expires: Option<Timestamp>,
}

/// What the victims that have been chosen so far hold, by team.
#[derive(Default)]
pub(crate) struct Losses<'a>(Vec<(TeamId, &'a Charge)>);

impl Ledger {
    pub(crate) fn account(&self, team: TeamId) -> &Account {
        &self.accounts[team.0]
    }

    /// The team, and then each team above it.
    pub(crate) fn path(&self, team: TeamId) -> impl Iterator<Item = TeamId> {
        std::iter::successors(Some(team), |&team| self.account(team).parent)
    }

    /// Whether `team` is `above`, or one of the teams below that.
    pub(crate) fn is_within(&self, team: TeamId, above: TeamId) -> bool {
        self.path(team).any(|it| it == above)
    }

    /// The path of `team`, as far as it is not also that of `other`.
    fn path_apart_from(&self, team: TeamId, other: TeamId) -> impl Iterator<Item = TeamId> {
        self.path(team).take_while(move |&team| !self.is_within(other, team))
    }

    pub(crate) fn charge_of(&self, placed: &Key) -> Option<(TeamId, &Charge)> {
        self.placed.get(placed).map(|it| (it.team, &it.charge))
    }

    pub(crate) fn total(&self, unit: &Unit) -> Sum {
        self.inventory.total(unit)
    }

    /// The largest of the shares of the cluster's cards, CPU and memory, over a weight.
    pub(crate) fn dominant_share(&self, used: [Sum; 3], weight: u32) -> u64 {
        let shares = used.into_iter().zip(self.totals).map(|(used, total)| share(used, total));
        shares.max().unwrap_or(0) / u64::from(weight.max(1))
    }

    /// What the team's nominated pods will hold, other than these.
    fn nominated(&self, limit: &Limit, except: &[Arc<Pod>]) -> Sum {
        if limit.nominated == 0 {
            return 0;
        }
        let own = except.iter().filter(|pod| !self.placed.contains_key(&pod.key));
        let own = own.filter_map(|pod| self.nominees.get(&pod.key)).map(|it| it.charge.amount(&limit.unit));
        limit.nominated - own.sum::<Sum>()
    }
}

// Maxes.
impl Ledger {
    /// The first max that the team would pass if these unplaced pods held `charges`.
    pub(crate) fn over_max(
        &self,
        team: TeamId,
        (pods, charges): (&[Arc<Pod>], &[Charge]),
        now: Timestamp,
    ) -> Option<Excess<'_>> {
        let accounts = self.path(team).map(|team| self.account(team));
        accounts.flat_map(|account| account.limits.iter().map(move |limit| (account, limit))).find_map(
            |(account, limit)| {
                let (unit, allowed) = (&limit.unit, limit.max?);
                let need = Some(total(charges, unit)).filter(|&need| need > 0)?;
                // A pod that is stuck on a dead node would otherwise block its own replacement for ever.
                let stuck = account.terminating.iter().take_while(|(at, _)| *at <= now);
                let stuck = stuck.filter_map(|(_, pod)| self.charge_of(pod)).map(|(_, it)| it.amount(unit));
                let used = limit.used + self.nominated(limit, pods) - stuck.sum::<Sum>();
                let expires = || account.terminating.iter().map(|&(at, _)| at).find(|&at| at > now);
                (used + need > allowed).then(|| Excess {
                    account,
                    unit,
                    need,
                    used,
                    allowed,
                    expires: expires(),
                })
            },
        )
    }
}

// Guarantees. One covers a pod that holds something which it names, if the team is over on no such thing.
impl Ledger {
    /// Whether the guarantee of this one team would cover these unplaced pods. The error is `None` if it names
    /// nothing that they hold.
    pub(crate) fn check_guarantee(
        &self,
        team: TeamId,
        pods: &[Arc<Pod>],
        charges: &[Charge],
    ) -> Result<(), Option<Excess<'_>>> {
        self.check_guarantee_after(team, pods, charges, &Losses::default())
    }

    fn check_guarantee_after(
        &self,
        team: TeamId,
        pods: &[Arc<Pod>],
        charges: &[Charge],
        losses: &Losses,
    ) -> Result<(), Option<Excess<'_>>> {
        let (account, mut verdict) = (self.account(team), Err(None));
        for (limit, allowed) in account.guarantees() {
            let unit = &limit.unit;
            let used = limit.staying() + self.nominated(limit, pods) - self.lost(team, unit, losses);
            match total(charges, unit) {
                0 => {}
                need if used + need <= allowed => verdict = Ok(()),
                need => return Err(Some(Excess { account, unit, need, used, allowed, expires: None })),
            }
        }
        verdict
    }

    /// The lowest of the team and those above it whose guarantee would cover these unplaced pods. It covers them
    /// against every team that is not within it.
    pub(crate) fn would_cover(&self, team: TeamId, pods: &[Arc<Pod>], charges: &[Charge]) -> Option<TeamId> {
        self.path(team).find(|&team| self.check_guarantee(team, pods, charges).is_ok())
    }

    /// Whether a placed pod is safe from the team `against`, once the victims in `losses` are gone. Only the teams
    /// below the place where the two paths part count.
    pub(crate) fn is_covered(&self, pod: &Key, against: TeamId, losses: &Losses) -> bool {
        let Some((team, charge)) = self.charge_of(pod) else { return false };
        self.path_apart_from(team, against).any(|team| {
            let account = self.account(team);
            let mut held = account.guarantees().filter(|(limit, _)| charge.holds(&limit.unit)).peekable();
            !account.team.is_reclaimable
                || (held.peek().is_some()
                    && held.all(|(limit, allowed)| {
                        limit.staying() - self.lost(team, &limit.unit, losses) <= allowed
                    }))
        })
    }

    /// Whether a waiting pod of `team` would be covered against another team only once these victims are gone.
    pub(crate) fn is_covered_after(
        &self,
        team: TeamId,
        charges: &[Charge],
        against: TeamId,
        losses: &Losses,
    ) -> bool {
        self.path_apart_from(team, against).any(|team| {
            matches!(self.check_guarantee(team, &[], charges), Err(Some(_)))
                && self.check_guarantee_after(team, &[], charges, losses).is_ok()
        })
    }

    /// Whether the replacement of one of these victims would be covered, once all of them are gone.
    pub(crate) fn covers_a_replacement(&self, against: TeamId, losses: &Losses) -> bool {
        losses
            .0
            .iter()
            .any(|&(team, charge)| self.is_covered_after(team, slice::from_ref(charge), against, losses))
    }

    /// Whether these victims would leave some team below its guarantee.
    pub(crate) fn takes_below_guarantee(&self, against: TeamId, losses: &Losses) -> bool {
        let teams = losses.0.iter().flat_map(|&(team, _)| self.path_apart_from(team, against));
        teams.flat_map(|team| self.account(team).guarantees().map(move |it| (team, it))).any(
            |(team, (limit, allowed))| {
                let lost = self.lost(team, &limit.unit, losses);
                lost > 0 && limit.staying() - lost < allowed
            },
        )
    }

    fn lost(&self, team: TeamId, unit: &Unit, losses: &Losses) -> Sum {
        losses
            .0
            .iter()
            .filter(|&&(of, _)| self.is_within(of, team))
            .map(|(_, charge)| charge.amount(unit))
            .sum()
    }

    /// A pod that counts as leaving already is not lost twice.
    pub(crate) fn add_loss<'a>(&'a self, pod: &Key, losses: &mut Losses<'a>) {
        losses.0.extend(self.placed.get(pod).filter(|it| !it.is_leaving).map(|it| (it.team, &it.charge)));
    }

    /// Whether a placed pod holds something that the guarantee of `team` names.
    pub(crate) fn holds_what_is_guaranteed(&self, pod: &Key, team: TeamId) -> bool {
        let Some((_, charge)) = self.charge_of(pod) else { return false };
        self.account(team).guarantees().any(|(limit, _)| charge.holds(&limit.unit))
    }

    /// How far a placed pod's team is over its guarantee, where its path parts from that of `against`. It is a share
    /// of the cluster, and is the team's whole share if its guarantee names nothing that the pod holds.
    pub(crate) fn borrowed_share(&self, pod: &Key, against: TeamId) -> u64 {
        let Some((team, charge)) = self.charge_of(pod) else { return 0 };
        let Some(top) = self.path_apart_from(team, against).last() else {
            return self.dominant_share(self.account(team).own, 1);
        };
        let account = self.account(top);
        let held = account.guarantees().filter(|(limit, _)| charge.holds(&limit.unit));
        let over =
            held.map(|(limit, allowed)| share(limit.staying() - allowed, self.total(&limit.unit))).max();
        over.unwrap_or_else(|| self.dominant_share(account.used, 1))
    }
}

fn share(amount: Sum, total: Sum) -> u64 {
    if total > 0 { (amount as f64 / total as f64 * WHOLE_CLUSTER) as u64 } else { 0 }
}
