//! The order and the cost of victims. It follows kube-scheduler's order, and also spares gangs and the pods that can
//! run nowhere else.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_model::{Amount, Key, Pod};
use jiff::Timestamp;
use rustc_hash::FxHashSet;

use super::{
    claimant::{PODS_PER_STEP, Standing},
    gang_losses::GangLosses,
    permission::Permission,
};
use crate::{
    framework::{ClusterEvents, RetryHint, TeamMax},
    nodes::NodeId,
    plan::{
        group::size,
        make_room::{Rule, Victim},
    },
    state::State,
    teams::{Sum, Unit},
};

/// As upstream, the search ends once it has found room on this many nodes, or on a tenth of them if that is more.
const ENOUGH_NODES: usize = 100;
/// How many of its own team's pods are considered for a pod at the team's max.
const MOST_DISPLACED: usize = 256;

pub(in crate::plan) struct Evicting {
    pub(in crate::plan) permission: Permission,
    pub(super) losses: GangLosses,
    enough: usize,
    /// Whether the larger of two victims goes first. Its room may let several members in.
    pub(super) takes_largest: bool,
    /// The victims that a draft has so far. Costs are those of further victims.
    pub(super) taken: Vec<Victim>,
    /// The pods for which that draft has found no other place.
    pub(super) unmovable: FxHashSet<Key>,
}

/// Compared field by field.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::plan) struct Cost {
    pub(super) harm: Harm,
    /// The size of the largest victim, if large ones go first.
    freed: Reverse<(Amount, Amount, Amount)>,
    /// The start of the oldest victim with the top priority. The later it is, the less work is lost.
    start: Reverse<Timestamp>,
}

/// The part of a cost that is more than a tie-break.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Harm {
    broken_budgets: usize,
    /// The gangs that fall below their minimum. Each stops a whole job.
    broken_gangs: usize,
    /// Those, and the gangs that lose a member while they are below it already.
    short_gangs: usize,
    /// Of the victim whose team borrows least.
    borrowed: Reverse<u64>,
    top_priority: Option<i32>,
    priority_sum: i64,
    pub(super) evictions: usize,
    /// DaemonSet pods and static pods.
    node_pods: usize,
}

fn by_gang(victims: &[Victim]) -> BTreeMap<&Key, Vec<&Key>> {
    let mut gangs = BTreeMap::<_, Vec<_>>::new();
    for victim in victims {
        if let Some(gang) = &victim.gang {
            gangs.entry(gang).or_default().push(&victim.pod().key);
        }
    }
    gangs
}

impl Evicting {
    pub(in crate::plan) fn new(permission: Permission, nodes: usize) -> Self {
        let (losses, taken, unmovable) = Default::default();
        Self {
            permission,
            losses,
            enough: ENOUGH_NODES.max(nodes / 10),
            takes_largest: false,
            taken,
            unmovable,
        }
    }

    /// A moved pod runs again, so only the number of moves counts.
    fn priority(&self, pod: &Pod) -> i32 {
        if self.permission.is_move() { 0 } else { pod.spec.priority }
    }

    fn taken_from(&self, gang: &Key) -> Vec<&Key> {
        self.taken.iter().filter(|it| it.gang.as_ref() == Some(gang)).map(|it| &it.pod().key).collect()
    }

    /// Sorts victims in the order in which they are put back: the pods that a guarantee would come to cover, those under
    /// a budget, the members that a gang needs, and then the others by their team's borrowing, priority and age.
    pub(super) fn sort(&self, state: &State, victims: &mut [Victim]) {
        if let Some((claimant, teams)) = self.permission.claimant.as_ref().zip(state.teams())
            && self.permission.may_reclaim()
        {
            for victim in victims.iter_mut() {
                let borrows = self.permission.standing(state, victim.pod()) == Standing::Borrower;
                victim.borrowed =
                    if borrows { teams.borrowed_share(&victim.pod().key, claimant.team).max(1) } else { 0 };
            }
        }
        victims.sort_by_cached_key(|victim| {
            let pod = victim.pod();
            let age = (pod.started.unwrap_or(self.permission.now), pod.node.is_none());
            let size = self.takes_largest.then(|| size(pod));
            (
                pod.deletion.is_some(),
                victim.borrowed,
                Reverse(self.priority(pod)),
                !pod.belongs_to_node(),
                size,
                age,
                pod.key.clone(),
            )
        });
        let running: Vec<_> =
            victims.iter().map(Victim::pod).take_while(|pod| pod.deletion.is_none()).collect();
        let protected = self.permission.over_budget(state, self.taken.iter().map(Victim::pod), &running);

        // A gang's last few members are those that it can lose.
        let mut lost = BTreeMap::new();
        let mut marks = Vec::new();
        for &pod in running.iter().rev() {
            let gang = state.cluster.gang_of(&pod.key);
            let is_needed = gang.is_some_and(|gang| {
                let standing = self.losses.look_up(state, &self.permission, gang, pod);
                let (lost, is_broken) = lost.entry(gang).or_insert_with(|| {
                    let taken = self.taken_from(gang);
                    let is_broken = !taken.is_empty() && standing.is_broken_by(&taken);
                    (taken, is_broken)
                });
                lost.push(&pod.key);
                let is_needed = !*is_broken && standing.is_broken_by(lost);
                if is_needed {
                    lost.pop();
                }
                is_needed
            });
            marks.push((gang.cloned(), is_needed));
        }
        for ((victim, protected), mark) in victims.iter_mut().zip(protected).zip(marks.into_iter().rev()) {
            (victim.breaks_budget, (victim.gang, victim.breaks_gang)) = (protected, mark);
        }
        victims.sort_by_key(|victim| (!victim.breaks_budget, !victim.breaks_gang));

        if let Some(claimant) = &self.permission.claimant {
            let in_turn: Vec<_> = victims.iter().rev().map(|it| self.to_judge([it])).collect();
            let covered = claimant.covered_in_turn(state, &in_turn);
            let is_taken_back = |pods: &Vec<&Key>| claimant.would_be_taken_back(state, pods.iter().copied());
            let must_stay = in_turn.iter().zip(covered).map(|(pods, covered)| covered || is_taken_back(pods));
            for (must_stay, victim) in Vec::from_iter(must_stay).into_iter().zip(victims.iter_mut().rev()) {
                victim.breaks_guarantee = must_stay;
            }
            victims.sort_by_key(|victim| !victim.breaks_guarantee);
        }
    }

    /// Those of the victims that a guarantee could still save.
    fn to_judge<'a>(&self, victims: impl IntoIterator<Item = &'a Victim>) -> Vec<&'a Key> {
        let running = victims.into_iter().map(Victim::pod).filter(|pod| pod.deletion.is_none());
        running.map(|pod| &pod.key).filter(|key| !self.permission.known_victims.contains(key)).collect()
    }

    /// A victim that a guarantee covers once the others are gone. The smallest are judged first, since a team may fall
    /// below its guarantee by its last victim. A gang that goes whole counts as one victim.
    fn first_covered<'a>(&self, state: &State, victims: &'a [Victim]) -> Option<&'a Victim> {
        let (claimant, teams) = (self.permission.claimant.as_ref()?, state.teams()?);
        let mut whole = self.gangs_broken_by(victims);
        whole.retain(|gang| !self.losses.of(gang).whole.is_empty());
        let mut units = BTreeMap::<_, Vec<_>>::new();
        for victim in victims {
            let gang = victim.gang.as_ref().filter(|gang| whole.contains(gang));
            units.entry((gang.is_some(), gang.unwrap_or(&victim.pod().key))).or_default().push(victim);
        }
        let mut units: Vec<_> = units.into_values().collect();
        units.sort_by_cached_key(|unit| {
            let charges = unit.iter().filter_map(|it| teams.charge_of(&it.pod().key));
            (
                charges.map(|(_, charge)| charge.amount(&Unit::Cards(None))).sum::<Sum>(),
                unit.len(),
                size(unit[0].pod()),
            )
        });
        let in_turn: Vec<_> = units.iter().map(|unit| self.to_judge(unit.iter().copied())).collect();
        let covered = claimant.covered_in_turn(state, &in_turn).into_iter().position(|covered| covered);
        // The replacements of a gang that goes whole come back only together.
        let is_taken_back =
            || whole.is_empty() && claimant.would_be_taken_back(state, in_turn.iter().flatten().copied());
        let at = covered.or_else(|| is_taken_back().then(|| units.len() - 1))?;
        self.permission.note_guarantee();
        // Room that is freed in any other way may spare this victim.
        let changes = ClusterEvents::OBJECT | ClusterEvents::NODE | ClusterEvents::NODE_ANNOTATIONS;
        self.permission.withhold(RetryHint::on(changes));
        Some(units[at][0])
    }

    /// The least important running pods that count towards a max and may go for the newcomers, in the order of `sort`.
    /// They are those of their own team, and under a parent's max those of its other children that borrow.
    pub(super) fn displaceable(&self, state: &State, max: &TeamMax) -> Vec<Victim> {
        let (permission, teams) = (&self.permission, state.teams());
        let found = permission.claimant.as_ref().zip(teams.as_ref()).and_then(|(claimant, teams)| {
            let capped = teams.path(claimant.team).find(|&team| teams.account(team).team.name == max.team)?;
            let limit = teams.account(capped).limits.iter().find(|it| it.unit.name() == max.unit)?;
            Some((claimant.team, teams, capped, &limit.unit))
        });
        let Some((own, teams, capped, unit)) = found else { return Vec::new() };
        let counts = |pod: &Pod| {
            teams.charge_of(&pod.key).is_some_and(|(team, charge)| {
                teams.is_within(team, capped)
                    && charge.holds(unit)
                    && (team == own || permission.standing(state, pod) == Standing::Borrower)
            })
        };
        let pods = state
            .cluster
            .pods()
            .filter(|pod| pod.spec.priority < permission.priority || permission.may_reclaim());
        let own =
            pods.filter(|pod| pod.deletion.is_none() && counts(pod) && permission.may_remove(state, pod));
        let mut own: Vec<_> = own.filter_map(|pod| state.cluster.placement(&pod.key)).collect();
        state.count_steps(state.cluster.pods().len() / PODS_PER_STEP + own.len());
        if own.iter().any(|it| it.sent().is_some()) {
            self.permission.withhold(RetryHint::on(ClusterEvents::POD_STATUS));
        }
        own.retain(|it| it.sent().is_none());
        own.sort_by_key(|it| {
            (it.pod.spec.priority, Reverse(it.pod.started.unwrap_or(self.permission.now)), &it.pod.key)
        });
        let mut victims: Vec<_> = own.into_iter().take(MOST_DISPLACED).cloned().map(Victim::new).collect();
        self.sort(state, &mut victims);
        victims
    }

    /// The gangs that are below their minimum with these victims gone, and that the draft has not broken before.
    pub(super) fn gangs_broken_by<'a>(&self, victims: &'a [Victim]) -> Vec<&'a Key> {
        let is_broken = |(gang, lost): &(&Key, Vec<&Key>)| {
            let (standing, taken) = (self.losses.of(gang), self.taken_from(gang));
            (taken.is_empty() || !standing.is_broken_by(&taken))
                && standing.is_broken_by(&[&taken[..], &lost[..]].concat())
        };
        by_gang(victims).into_iter().filter(is_broken).map(|(gang, _)| gang).collect()
    }

    /// The other members of the gangs that these victims break, if those are evicted only as a whole.
    pub(super) fn companions(&self, victims: &[Victim]) -> Vec<Victim> {
        let mut companions = Vec::new();
        for gang in self.gangs_broken_by(victims) {
            let is_new =
                |it: &&Victim| victims.iter().chain(&self.taken).all(|other| other.pod().key != it.pod().key);
            companions.extend(self.losses.of(gang).whole.iter().filter(is_new).cloned());
        }
        companions
    }

    /// Whether these victims break a gang that is evicted only as a whole.
    pub(in crate::plan) fn involves_whole_gang(&self, state: &State, victims: &mut [Victim]) -> bool {
        self.sort(state, victims);
        self.gangs_broken_by(victims).into_iter().any(|gang| !self.losses.of(gang).whole.is_empty())
    }

    /// A victim that the permission allows alone, but not together with the others.
    pub(super) fn first_forbidden<'a>(&self, state: &State, victims: &'a [Victim]) -> Option<&'a Victim> {
        if self.permission.is_move() {
            let pods: Vec<_> = victims.iter().map(Victim::pod).collect();
            let protected = self.permission.over_budget(state, self.taken.iter().map(Victim::pod), &pods);
            return victims.iter().zip(protected).find_map(|(victim, protected)| protected.then_some(victim));
        }
        match self.gangs_broken_by(victims).into_iter().find(|gang| self.losses.of(gang).must_stay) {
            Some(gang) => victims.iter().find(|victim| victim.gang.as_ref() == Some(gang)),
            None => self.first_covered(state, victims),
        }
    }
}

impl Rule for Evicting {
    const EVICTS: bool = true;
    type Cost = Cost;

    fn victims(&self, state: &State, node: NodeId) -> Vec<Victim> {
        let may_remove =
            |pod: &Pod| self.permission.may_remove(state, pod) && !self.unmovable.contains(&pod.key);
        let mut victims = Victim::all_on(state, node, may_remove);
        self.sort(state, &mut victims);
        victims.retain(|victim| {
            let must_stay = || victim.gang.as_ref().is_some_and(|gang| self.losses.of(gang).must_stay);
            let is_spent = || self.first_forbidden(state, std::slice::from_ref(victim)).is_some();
            !((victim.breaks_gang && must_stay())
                || (victim.breaks_budget && self.permission.is_move() && is_spent()))
        });
        victims
    }

    fn cost(&self, victims: &[Victim]) -> Cost {
        let (now, short, companions) =
            (self.permission.now, self.gangs_broken_by(victims), self.companions(victims));
        let evicted =
            || victims.iter().chain(&companions).map(Victim::pod).filter(|pod| pod.deletion.is_none());
        let top_priority = evicted().map(|pod| self.priority(pod)).max();
        let at_top = evicted().filter(|pod| Some(self.priority(pod)) == top_priority);
        let harm = Harm {
            broken_budgets: victims
                .iter()
                .filter(|it| it.breaks_budget && !self.permission.is_move())
                .count(),
            broken_gangs: short.iter().filter(|gang| !self.losses.of(gang).is_broken_by(&[])).count(),
            short_gangs: short.len(),
            borrowed: Reverse(
                victims
                    .iter()
                    .filter(|it| it.pod().deletion.is_none())
                    .map(|it| it.borrowed)
                    .min()
                    .unwrap_or(u64::MAX),
            ),
            top_priority,
            // Shifted, so that one more victim costs more even if its priority is negative.
            priority_sum: evicted().map(|pod| i64::from(self.priority(pod)) + (1 << 31)).sum(),
            evictions: evicted().count(),
            node_pods: evicted().filter(|pod| pod.belongs_to_node()).count(),
        };
        Cost {
            harm,
            freed: Reverse(evicted().filter(|_| self.takes_largest).map(size).max().unwrap_or_default()),
            start: Reverse(at_top.map(|pod| pod.started.unwrap_or(now)).min().unwrap_or(now)),
        }
    }

    fn allows(&self, state: &State, victims: &[Victim]) -> bool {
        self.permission.is_move() || self.first_covered(state, victims).is_none()
    }

    fn is_enough(&self, found: usize, Cost { harm, .. }: &Cost) -> bool {
        harm.evictions == 0 || (found >= self.enough && harm.broken_budgets + harm.short_gangs == 0)
    }
}
