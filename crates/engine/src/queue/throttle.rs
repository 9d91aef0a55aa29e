//! Limits the share of the scheduler's time that goes to one tenant's refused pods.
//!
//! A refusal can take a search of the whole cluster, and refused pods are retried again and again. So each refusal
//! is charged to its tenant. A tenant that has used its share still has its pods placed as soon as they fit, but
//! their searches wait in line.

use std::collections::VecDeque;

use berth_model::Text;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::work::QueueKey;

/// What a step of about a microsecond is charged: 5% of the time while other pods are being placed, and else 25%.
const PER_STEP_WHEN_BUSY: SignedDuration = SignedDuration::from_micros(20);
const PER_STEP_WHEN_IDLE: SignedDuration = SignedDuration::from_micros(4);
/// For this long after a pod is placed, the scheduler counts as busy.
const BUSY_FOR: SignedDuration = SignedDuration::from_secs(2);
/// How far a tenant's charges may run ahead of the clock.
const BURST: SignedDuration = SignedDuration::from_secs(2);

/// Priorities and gangs have their own share, so that a namespace's crowd does not delay its urgent pods or its jobs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tenant {
    pub(crate) namespace: Text,
    pub(crate) priority: i32,
    pub(crate) is_gang: bool,
}

#[derive(Default)]
pub(crate) struct Throttle {
    accounts: FxHashMap<Tenant, Account>,
    /// Settled accounts are dropped whenever there are this many.
    sweep_at: usize,
    busy_until: Timestamp,
}

#[derive(Default)]
struct Account {
    charged_until: Timestamp,
    waiting: VecDeque<QueueKey>,
}

impl Account {
    fn next_turn(&self) -> Timestamp {
        self.charged_until - BURST
    }
}

impl Throttle {
    pub(crate) fn pod_placed(&mut self, now: Timestamp) {
        self.busy_until = now + BUSY_FOR;
    }

    pub(crate) fn charge(&mut self, tenant: &Tenant, steps: usize, now: Timestamp) {
        if self.accounts.len() >= self.sweep_at {
            self.accounts.retain(|_, account| now < account.charged_until || !account.waiting.is_empty());
            self.sweep_at = 2 * self.accounts.len() + 64;
        }
        let per_step = if now < self.busy_until { PER_STEP_WHEN_BUSY } else { PER_STEP_WHEN_IDLE };
        let account = self.accounts.entry(tenant.clone()).or_default();
        account.charged_until =
            account.charged_until.max(now) + per_step * i32::try_from(steps).unwrap_or(i32::MAX);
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

    /// Takes a pod whose turn has come, from the tenant that has used the least.
    pub(crate) fn pop(&mut self, now: Timestamp) -> Option<QueueKey> {
        let due = self.accounts.values_mut().filter(|it| !it.waiting.is_empty() && it.next_turn() <= now);
        due.min_by_key(|account| (account.charged_until, account.waiting.front().copied()))?
            .waiting
            .pop_front()
    }

    pub(crate) fn end_waits(&mut self, now: Timestamp) {
        self.busy_until = now;
        self.accounts.values_mut().for_each(|account| account.charged_until = now);
    }
}
