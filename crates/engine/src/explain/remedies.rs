//! The smallest changes that would place a pod or a gang. Each is found by trying it.

use std::sync::Arc;

use berth_model::{Pod, Text};
use jiff::Timestamp;

use super::{
    edit::Edit,
    subject::{changed, names, place},
};
use crate::{
    cycle::Cycle,
    nodes::NodeSet,
    plan::{Group, mistakes, vocabulary},
    state::State,
};

const MOST_REMEDIES: usize = 3;
/// After this much work no further change is tried, and those that are known to work are kept.
const MOST_STEPS: usize = 8_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    /// In the imperative. All are needed.
    pub changes: Vec<String>,
    /// A node that would then take the pod, or some of those of a gang.
    pub node: Text,
}

/// With `is_gang`, each change is made to all the waiting members.
pub(super) fn remedies(state: &mut State, pod: &Arc<Pod>, is_gang: bool, now: Timestamp) -> Vec<Remedy> {
    Search { until: state.steps() + MOST_STEPS, state, pod, is_gang, now }.remedies()
}

struct Search<'a> {
    state: &'a mut State,
    pod: &'a Arc<Pod>,
    is_gang: bool,
    now: Timestamp,
    until: usize,
}

impl Search<'_> {
    /// The corrections, if they are enough. Otherwise those with each edit that is then enough by itself, or failing
    /// that with several, of which none can be left out.
    fn remedies(mut self) -> Vec<Remedy> {
        let (corrections, corrected) = self.corrections();
        let mut edits = self.loosenings(&corrections, &corrected);
        let with = |edits: &[Edit]| [&corrections, edits].concat();
        let mut found = Vec::new();
        if self.works(&corrections) {
            found.push(corrections.clone());
        } else {
            found.extend(edits.chunks(1).map(with).filter(|edits| self.works(edits)));
        }
        if found.is_empty() {
            // A gang that is kept whole comes before one that is not.
            let whole = edits.iter().filter(|it| !matches!(it, Edit::Minimum { .. })).cloned().collect();
            let each = [whole, std::mem::take(&mut edits)];
            found.extend(each.iter().map(|edits| with(edits)).find(|edits| self.works(edits)));
        }
        for edits in &mut found {
            self.drop_needless(edits);
            self.raise_amounts(edits);
        }
        let cost = |edits: &[Edit]| edits.iter().map(Edit::cost).sum::<f64>();
        found.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        found.iter().take(MOST_REMEDIES).filter_map(|edits| self.remedy(edits)).collect()
    }

    /// The corrections of the pod's mistakes, and the pod with them made. Units come first, since a plugin reads no
    /// further in a request that has a wrong one.
    fn corrections(&mut self) -> (Vec<Edit>, Arc<Pod>) {
        let cycle = Cycle::start(self.state, self.pod, self.now);
        let mut edits = Edit::units(self.pod, &vocabulary(&cycle, self.state));
        let pod = Arc::new(Edit::applied(&edits, self.pod));
        let cycle = Cycle::start(self.state, &pod, self.now);
        edits.extend(mistakes(&cycle, self.state).into_iter().filter_map(Edit::correcting));
        let corrected = Arc::new(Edit::applied(&edits, self.pod));
        (edits, corrected)
    }

    fn loosenings(&mut self, corrections: &[Edit], corrected: &Arc<Pod>) -> Vec<Edit> {
        let (cycle, mut proposals) = (Cycle::start(self.state, corrected, self.now), Vec::new());
        for (_, plugin) in cycle.enabled(self.state, |it| it.describe) {
            plugin.propose(&cycle.context(self.state), &mut proposals);
        }
        // A value that can be corrected is not dropped.
        let undoes = |edit: &Edit, correction: &Edit| {
            let both = [correction.clone(), edit.clone()];
            Edit::applied(&both, self.pod) == Edit::applied(&both[1..], self.pod)
        };
        let mut edits = Edit::rules(self.pod, &self.state.cluster);
        edits.retain(|edit| !corrections.iter().any(|correction| undoes(edit, correction)));
        edits.extend(Edit::requests(corrected, proposals));
        if self.is_gang
            && let Group::Gang(gang) = Group::of(self.state, self.pod)
            && gang.minimum > 1
        {
            edits.push(Edit::Minimum { amount: 1, most: (gang.minimum - 1).try_into().unwrap_or(1) });
        }
        edits
    }

    fn place_after(&mut self, edits: &[Edit]) -> Option<NodeSet> {
        let apply = |pod: &mut Pod| edits.iter().for_each(|edit| edit.apply(pod));
        let mut group = changed(self.state, self.pod, self.is_gang, apply);
        for edit in edits {
            if let (Edit::Minimum { amount, .. }, Group::Gang(gang)) = (edit, &mut group) {
                gang.minimum = (*amount).try_into().unwrap_or(1);
            }
        }
        place(self.state, &group, self.now)
    }

    fn works(&mut self, edits: &[Edit]) -> bool {
        !edits.is_empty() && self.state.steps() < self.until && self.place_after(edits).is_some()
    }

    /// Drops each edit without which the pod still fits.
    fn drop_needless(&mut self, edits: &mut Vec<Edit>) {
        for at in (0..edits.len()).rev() {
            let edit = edits.remove(at);
            if !self.works(edits) {
                edits.insert(at, edit);
            }
        }
    }

    /// Finds the largest amounts that fit, by bisection. The result is always an amount that was tried and worked.
    fn raise_amounts(&mut self, edits: &mut [Edit]) {
        for at in 0..edits.len() {
            let Some((mut good, mut most)) = edits[at].range() else { continue };
            while good < most {
                let amount = most - (most - good) / 2;
                edits[at].set_amount(amount);
                if self.works(edits) { good = amount } else { most = amount - 1 }
            }
            edits[at].set_amount(good);
        }
    }

    fn remedy(&mut self, edits: &[Edit]) -> Option<Remedy> {
        let nodes = self.place_after(edits)?;
        let mut changes = Vec::new();
        for change in edits.iter().filter_map(|edit| edit.describe(self.pod, self.state, &nodes)) {
            if !changes.contains(&change) {
                changes.push(change);
            }
        }
        (!changes.is_empty()).then(|| Remedy { changes, node: names(self.state, &nodes) })
    }
}
