//! Compiles each expression once, and remembers its verdict on each device.

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
};

use berth_model::Text;
use rustc_hash::FxHashMap;

use super::{budget::Budget, cel, pool::Member};

/// A selector is given up once it has cost this much, plus so much for each device. A usual one costs under 300.
const MOST_COST: u64 = 2_000_000;
const MOST_COST_PER_DEVICE: u64 = 1_000;

/// How many selectors are kept that no cached demand uses.
const MOST_UNUSED: usize = 64;

#[derive(Default)]
pub(super) struct Selectors {
    by_text: RefCell<FxHashMap<Text, Rc<Selector>>>,
    /// How many were left by the last sweep.
    kept: Cell<usize>,
}

pub(super) struct Selector {
    pub(super) text: Text,
    compiled: OnceCell<Result<cel::Selector, String>>,
    /// By [`Member::id`].
    verdicts: RefCell<FxHashMap<u64, Result<bool, Text>>>,
    devices_seen: Cell<u64>,
}

pub(super) enum NoVerdict {
    Error(Text),
    /// The attempt has spent its budget. The next one goes on from here.
    Unfinished,
}

impl Selectors {
    pub(super) fn get(&self, text: &Text) -> Rc<Selector> {
        let mut by_text = self.by_text.borrow_mut();
        if by_text.len() > 2 * self.kept.get() + MOST_UNUSED {
            by_text.retain(|_, selector| Rc::strong_count(selector) > 1);
            self.kept.set(by_text.len());
        }
        let new = || {
            let (compiled, verdicts, devices_seen) = Default::default();
            Rc::new(Selector { text: text.clone(), compiled, verdicts, devices_seen })
        };
        by_text.entry(text.clone()).or_insert_with(new).clone()
    }

    /// Drops verdicts once most are of devices that no longer exist.
    pub(super) fn trim(&mut self, devices: usize) {
        for selector in self.by_text.get_mut().values() {
            let mut verdicts = selector.verdicts.borrow_mut();
            if verdicts.len() > 2 * devices + 1024 {
                verdicts.clear();
            }
        }
    }
}

impl Selector {
    pub(super) fn matches(&self, member: &Member, budget: &Budget) -> Result<bool, NoVerdict> {
        let cost = || self.compiled.get().and_then(|it| it.as_ref().ok()).map_or(0, cel::Selector::cost);
        let before = cost();
        if before > MOST_COST + MOST_COST_PER_DEVICE * self.devices_seen.get() {
            return Err(NoVerdict::Error("it costs more than Berth's limit for a selector".into()));
        }
        if let Some(verdict) = self.verdicts.borrow().get(&member.id) {
            return verdict.clone().map_err(NoVerdict::Error);
        }
        if !budget.may_evaluate() {
            return Err(NoVerdict::Unfinished);
        }
        let verdict = match self.compiled.get_or_init(|| cel::Selector::compile(&self.text)) {
            Ok(compiled) => compiled.matches(&member.device.properties).map_err(Text::from),
            Err(cause) => Err(cause.into()),
        };
        budget.evaluated((cost() - before).max(10));
        self.devices_seen.update(|seen| seen + 1);
        self.verdicts.borrow_mut().insert(member.id, verdict.clone());
        verdict.map_err(NoVerdict::Error)
    }
}
