//! What administrators say of devices: their classes, and the rules that taint them.

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use berth_model::Text;
use rustc_hash::FxHashMap;

use super::{
    budget::Budget,
    objects::{Class, PoolName, Taint, TaintRule},
    pool::Member,
    selectors::{NoVerdict, Selectors},
};
use crate::index::replace;

/// With a class's name, an extended resource that the class always serves.
const CLASS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Default)]
pub(super) struct Catalog {
    pub(super) classes: FxHashMap<Text, Rc<Class>>,
    pub(super) rules: BTreeMap<Text, TaintRule>,
    pub(super) selectors: Selectors,
    /// The class that serves each `extendedResourceName`.
    serving: FxHashMap<Text, Text>,
    /// Counts the changes.
    pub(super) revision: u64,
}

impl Catalog {
    /// Returns whether anything changed.
    pub(super) fn set_class(&mut self, name: &Text, class: Option<Class>) -> bool {
        let has_changed = replace(&mut self.classes, name, class.map(Rc::new));
        // The newest class wins, and then the first by name.
        let mut classes: Vec<_> =
            self.classes.iter().filter(|(_, it)| it.extended_resource.is_some()).collect();
        classes.sort_by_key(|&(name, class)| (class.created, Reverse(name)));
        let serving =
            classes.into_iter().filter_map(|(name, it)| Some((it.extended_resource.clone()?, name.clone())));
        self.serving = serving.collect();
        self.revision += u64::from(has_changed);
        has_changed
    }

    /// Returns whether anything changed.
    pub(super) fn set_rule(&mut self, name: &Text, rule: Option<TaintRule>) -> bool {
        let has_changed = self.rules.remove(name) != rule;
        self.rules.extend(rule.map(|rule| (name.clone(), rule)));
        self.revision += u64::from(has_changed);
        has_changed
    }

    /// The name of the class that serves an extended resource.
    pub(super) fn class_serving(&self, resource: &str) -> Option<&Text> {
        match resource.strip_prefix(CLASS_RESOURCE) {
            Some(class) => self.classes.get_key_value(class).map(|(name, _)| name),
            None => self.serving.get(resource),
        }
    }

    pub(super) fn taints_in(&self, pool: &PoolName) -> Taints<'_> {
        Taints { catalog: self, rules: self.rules.values().filter(|rule| rule.applies_in(pool)).collect() }
    }
}

/// The taints of one pool's devices.
pub(super) struct Taints<'a> {
    catalog: &'a Catalog,
    rules: Vec<&'a TaintRule>,
}

impl<'a> Taints<'a> {
    /// The first taint on the device that is not tolerated. A rule that could not be evaluated in time applies.
    pub(super) fn untolerated(
        &self,
        member: &'a Member,
        is_tolerated: impl Fn(&Taint) -> bool,
        budget: &Budget,
    ) -> Option<&'a Taint> {
        let by_rule =
            self.rules.iter().filter(|rule| self.selects(rule, member, budget)).map(|rule| &rule.taint);
        member.device.taints.iter().chain(by_rule).find(|taint| !is_tolerated(taint))
    }

    fn selects(&self, rule: &TaintRule, member: &Member, budget: &Budget) -> bool {
        let Catalog { classes, selectors, .. } = self.catalog;
        let passes = |texts: &[Text]| {
            let mut verdicts = texts.iter().map(|text| selectors.get(text).matches(member, budget));
            verdicts.all(|verdict| matches!(verdict, Ok(true) | Err(NoVerdict::Unfinished)))
        };
        rule.device.as_ref().is_none_or(|device| *device == member.device.name)
            && rule
                .class
                .as_ref()
                .is_none_or(|class| classes.get(class).is_some_and(|it| passes(&it.selectors)))
            && passes(&rule.selectors)
    }
}
