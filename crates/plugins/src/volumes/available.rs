//! The volumes that a claim could still get, indexed for the search for the smallest that matches.

use std::collections::BTreeSet;

use berth_model::{Amount, LabelSelector, Text};
use rustc_hash::FxHashMap;

use super::objects::Volume;
use crate::index::Delta;

/// A StorageClass, and one label with its value. `None` stands for all volumes of the class.
type Group = (Text, Option<(Text, Text)>);

/// The size and name of each volume, in each group that it belongs to.
#[derive(Default)]
pub(super) struct Available(FxHashMap<Group, BTreeSet<(Amount, Text)>>);

impl Available {
    /// Adding a volume that is present, or removing one that is absent, changes nothing.
    pub(super) fn update(&mut self, name: &Text, volume: &Volume, delta: Delta) {
        for label in volume.labels.0.iter().cloned().map(Some).chain([None]) {
            let (group, entry) = ((volume.class.clone(), label), (volume.size, name.clone()));
            match delta {
                Delta::Add => _ = self.0.entry(group).or_default().insert(entry),
                Delta::Remove => {
                    if self.0.get_mut(&group).is_some_and(|it| it.remove(&entry) && it.is_empty()) {
                        self.0.remove(&group);
                    }
                }
            }
        }
    }

    pub(super) fn largest(&self, class: &str) -> Option<&Text> {
        self.0.get(&(class.into(), None))?.last().map(|(_, name)| name)
    }

    /// The volumes of a class with at least `size`, smallest first. Of the labels for which `selector` needs one
    /// value, they have the rarest.
    pub(super) fn candidates<'a>(
        &'a self,
        class: &str,
        size: Amount,
        selector: Option<&LabelSelector>,
    ) -> impl Iterator<Item = &'a Text> + use<'a> {
        let choices = selector.into_iter().flat_map(LabelSelector::choices);
        let labels = choices.filter_map(|(key, values)| match values {
            [value] => Some((key.clone(), value.clone())),
            _ => None,
        });
        let groups = labels.map(Some).chain([None]).map(|label| self.0.get(&(class.into(), label)));
        let smallest = groups.min_by_key(|volumes| volumes.map(BTreeSet::len)).flatten();
        smallest
            .into_iter()
            .flat_map(move |volumes| volumes.range((size, Text::default())..))
            .map(|(_, name)| name)
    }
}
