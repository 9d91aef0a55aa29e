//! Whose turn it is among the teams.
//!
//! The next pod is that of a team which stays within its guarantee with it, or else that of the team whose dominant
//! share over its weight is least. Teams are compared only with their siblings, from the top down.

use std::{collections::BTreeSet, slice, sync::Arc};

use berth_model::Pod;

use super::{
    account::TeamId,
    charge::{Charge, Sum},
    view::TeamView,
};

/// Pods that wait for their turn. Within a team they go in the order of their keys.
pub(crate) struct Turns<K> {
    /// By [`TeamId`].
    lines: Vec<Line<K>>,
    /// The keys that are in no line yet.
    arrivals: Vec<K>,
    /// The teams whose own line or use has changed.
    stale: BTreeSet<TeamId>,
    /// The ledger's generation and the cluster's totals when the lines were last ranked.
    formed: (u64, [Sum; 3]),
    /// How many more keys may come before those that no longer wait are swept out.
    until_sweep: usize,
}

struct Line<K> {
    own: BTreeSet<K>,
    /// The first of `own`, and what it would hold on each model.
    head: Option<(K, Arc<Pod>, Vec<Vec<Charge>>)>,
    /// The rank of each child that has a pod waiting.
    children: BTreeSet<Rank<K>>,
    /// Its own entry among its parent's children.
    rank: Option<Rank<K>>,
}

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank<K> {
    borrows: bool,
    share: u64,
    /// The next pod, and the team in whose line that is.
    pod: K,
    line: TeamId,
}

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self {
            lines: Vec::new(),
            arrivals: Vec::new(),
            stale: BTreeSet::new(),
            formed: Default::default(),
            until_sweep: 0,
        }
    }
}

/// The `pod_of` that these methods take gives no pod for a key that no longer waits, and the key is then dropped.
impl<K: Copy + Ord> Turns<K> {
    pub(crate) fn extend(&mut self, keys: impl IntoIterator<Item = K>, waits: impl Fn(K) -> bool) {
        let before = self.arrivals.len();
        self.arrivals.extend(keys);
        self.until_sweep = self.until_sweep.checked_sub(self.arrivals.len() - before).unwrap_or_else(|| {
            self.arrivals.retain(|&key| waits(key));
            self.lines.iter_mut().for_each(|line| line.own.retain(|&key| waits(key)));
            self.arrivals.len() + self.lines.iter().map(|line| 1 + line.own.len()).sum::<usize>()
        });
    }

    /// Call it with the teams whose use has changed.
    pub(crate) fn teams_changed(&mut self, teams: &[TeamId]) {
        self.stale.extend(teams);
    }

    /// Takes the key whose turn it is.
    pub(crate) fn pop<'p>(
        &mut self,
        teams: &TeamView,
        pod_of: impl Fn(K) -> Option<&'p Arc<Pod>>,
    ) -> Option<K> {
        let Rank { pod, line, .. } = self.first(teams, &pod_of)?;
        self.lines[line.0].own.remove(&pod);
        self.stale.insert(line);
        Some(pod)
    }

    /// The first key of each of the first `count` teams.
    pub(crate) fn heads<'p>(
        &mut self,
        teams: &TeamView,
        pod_of: impl Fn(K) -> Option<&'p Arc<Pod>>,
        count: usize,
    ) -> Vec<K> {
        let mut heads = Vec::new();
        while heads.len() < count
            && let Some(Rank { pod, line, .. }) = self.first(teams, &pod_of)
        {
            heads.push((pod, line, std::mem::take(&mut self.lines[line.0].own)));
            self.stale.insert(line);
        }
        let put_back = |(pod, line, own): (K, TeamId, _)| {
            self.lines[line.0].own = own;
            self.stale.insert(line);
            pod
        };
        heads.into_iter().map(put_back).collect()
    }

    fn first<'p>(
        &mut self,
        teams: &TeamView,
        pod_of: &impl Fn(K) -> Option<&'p Arc<Pod>>,
    ) -> Option<Rank<K>> {
        let formed = (teams.generation, teams.totals);
        match std::mem::replace(&mut self.formed, formed) {
            (generation, _) if generation != teams.generation => {
                self.arrivals.extend(self.lines.drain(..).flat_map(|line| line.own));
                let empty =
                    || Line { own: BTreeSet::new(), head: None, children: BTreeSet::new(), rank: None };
                self.lines.resize_with(teams.accounts.len(), empty);
                self.stale.clear();
            }
            (_, totals) if totals != teams.totals => {
                self.lines.iter_mut().for_each(|line| line.head = None);
                self.stale.extend((0..self.lines.len()).map(TeamId));
            }
            _ => {}
        }
        for key in self.arrivals.drain(..) {
            if let Some(team) = pod_of(key).map(|pod| teams.team_of(pod)) {
                self.lines[team.0].own.insert(key);
                self.stale.insert(team);
            }
        }
        loop {
            // Children come first, since a parent's rank follows from theirs.
            while let Some(team) = self.stale.pop_last() {
                self.rank(teams, team, pod_of);
            }
            let rank = self.lines[TeamId::ROOT.0].rank?;
            if pod_of(rank.pod).is_some() {
                return Some(rank);
            }
            self.stale.insert(rank.line);
        }
    }

    fn rank<'p>(&mut self, teams: &TeamView, team: TeamId, pod_of: impl Fn(K) -> Option<&'p Arc<Pod>>) {
        let (account, line) = (teams.account(team), &mut self.lines[team.0]);
        while line.own.first().is_some_and(|&key| pod_of(key).is_none()) {
            line.own.pop_first();
        }
        let first = line.own.first().copied();
        if line.head.as_ref().map(|(key, ..)| *key) != first {
            line.head = first.and_then(|key| {
                let pod = pod_of(key)?;
                let choices = account.has_guarantee.then(|| teams.choices(slice::from_ref(pod)));
                Some((key, pod.clone(), choices.into_iter().flatten().map(|it| it.charges).collect()))
            });
        }
        // A team's own pods compete with its children as one more child, which has no guarantee and a weight of 1.
        let own = first.map(|pod| Rank {
            borrows: true,
            share: teams.dominant_share(account.own, 1),
            pod,
            line: team,
        });
        let next = own.into_iter().chain(line.children.first().copied()).min();
        let rank = next.map(|next| {
            let is_within = self.lines[next.line.0].head.iter().any(|(_, pod, choices)| {
                choices
                    .iter()
                    .any(|charges| teams.check_guarantee(team, slice::from_ref(pod), charges).is_ok())
            });
            let share = teams.dominant_share(account.used, account.team.weight);
            Rank { borrows: next.borrows && !is_within, share, ..next }
        });
        let old = std::mem::replace(&mut self.lines[team.0].rank, rank);
        if let Some(parent) = account.parent {
            let children = &mut self.lines[parent.0].children;
            old.iter().for_each(|old| _ = children.remove(old));
            children.extend(rank);
            self.stale.insert(parent);
        }
    }
}
