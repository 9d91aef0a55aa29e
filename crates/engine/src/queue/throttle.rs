//! Limits the share of the scheduler's time that goes to one tenant's refused pods.
//!
//! A refusal can take a search of the whole cluster, and refused pods are retried again and again. So each refusal
//! is charged to its tenant. A tenant that has used its share still has a pod outside a gang placed as soon as it
//! fits. Its gangs and its searches for victims wait in line.

use std::collections::VecDeque;

use berth_model::Text;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::work::QueueKey;

/// A step takes about 1 µs. Charging 20 µs limits a tenant to 5% of the time, and 4 µs to 25%.
const PER_STEP_WHEN_BUSY: SignedDuration = SignedDuration::from_micros(20);
const PER_STEP_WHEN_IDLE: SignedDuration = SignedDuration::from_micros(4);
/// For this long after a pod is placed, the scheduler counts as busy.
const BUSY_FOR: SignedDuration = SignedDuration::from_secs(2);
/// How far a tenant's charges may run ahead of the clock.
const BURST: SignedDuration = SignedDuration::from_secs(2);

/// The most that they may run ahead, which is the charge for one search that reaches its limit.
const LONGEST_DELAY: SignedDuration = SignedDuration::from_secs(40);
/// If a pod whose turn has come is not decided within this time, the next in line gets its turn too.
const TURN_TIMEOUT: SignedDuration = SignedDuration::from_secs(1);

/// Priorities, gangs and the pods within a guarantee have their own share, so that a namespace's crowd does not delay
/// its urgent pods or its jobs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tenant {
    pub(crate) namespace: Text,
    pub(crate) priority: i32,
    pub(crate) is_gang: bool,
    pub(crate) may_reclaim: bool,
}

#[derive(Default)]
pub(crate) struct Throttle {
    accounts: FxHashMap<Tenant, Account>,
    /// Tenants that are under their share and have no pod in line are dropped whenever there are this many.
    sweep_at: usize,
    busy_until: Timestamp,
}

#[derive(Default)]
struct Account {
    charged_until: Timestamp,
    waiting: VecDeque<QueueKey>,
    /// Until when the last turn that was given is still open.
    turn_ends: Timestamp,
}

impl Account {
    fn next_turn(&self) -> Timestamp {
        (self.charged_until - BURST).max(self.turn_ends)
    }
}

impl Throttle {
    pub(crate) fn pod_placed(&mut self, now: Timestamp) {
        self.busy_until = now + BUSY_FOR;
    }

    /// Also ends the open turn.
    pub(crate) fn charge(&mut self, tenant: &Tenant, steps: usize, now: Timestamp) {
        if self.accounts.len() >= self.sweep_at {
            self.accounts.retain(|_, account| now < account.charged_until || !account.waiting.is_empty());
            self.sweep_at = 2 * self.accounts.len() + 64;
        }
        let per_step = if now < self.busy_until { PER_STEP_WHEN_BUSY } else { PER_STEP_WHEN_IDLE };
        let account = self.accounts.entry(tenant.clone()).or_default();
        let cost = per_step * i32::try_from(steps).unwrap_or(i32::MAX);
        account.charged_until = (account.charged_until.max(now) + cost).min(now + LONGEST_DELAY);
        account.turn_ends = now;
    }

    /// Whether the tenant has time left, and no pod in line.
    pub(crate) fn allows(&self, tenant: &Tenant, now: Timestamp) -> bool {
        self.accounts
            .get(tenant)
            .is_none_or(|account| account.waiting.is_empty() && account.next_turn() <= now)
    }

    pub(crate) fn wait(&mut self, tenant: &Tenant, pod: QueueKey) {
        self.accounts.entry(tenant.clone()).or_default().waiting.push_back(pod);
    }

    /// When the next pod in any line may search.
    pub(crate) fn next_turn(&self) -> Option<Timestamp> {
        self.accounts.values().filter(|account| !account.waiting.is_empty()).map(Account::next_turn).min()
    }

    /// Gives a turn to the first pod that `is_waiting` in the line of the tenant that has used the least.
    pub(crate) fn grant_turn(
        &mut self,
        now: Timestamp,
        is_waiting: impl Fn(QueueKey) -> bool,
    ) -> Option<QueueKey> {
        let due = self.accounts.values_mut().filter(|it| !it.waiting.is_empty() && it.next_turn() <= now);
        let account = due.min_by_key(|account| (account.charged_until, account.waiting.front().copied()))?;
        let pod = std::iter::from_fn(|| account.waiting.pop_front()).find(|&pod| is_waiting(pod))?;
        account.turn_ends = now + TURN_TIMEOUT;
        Some(pod)
    }

    pub(crate) fn end_waits(&mut self, now: Timestamp) {
        self.busy_until = now;
        self.accounts
            .values_mut()
            .for_each(|account| (account.charged_until, account.turn_ends) = (now, now));
    }
}
