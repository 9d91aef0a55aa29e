//! What pods that have no node yet would hold.

use std::{slice, sync::Arc};

use berth_model::{Pod, ResourceClaim};
use rustc_hash::FxHashSet;

use super::{
    charge::{Charge, Held},
    ledger::{Ledger, Nominee, Sources},
};
use crate::nodes::{NodeId, NodeSet};

/// What some unplaced pods would hold on the cards of one model. It is an estimate, since no card has been chosen.
pub(crate) struct Choice<'a> {
    /// The nodes that have the model. `None` stands for all.
    pub(crate) nodes: Option<&'a NodeSet>,
    pub(crate) charges: Vec<Charge>,
}

impl Choice<'_> {
    pub(crate) fn is_on(&self, node: NodeId) -> bool {
        self.nodes.is_none_or(|nodes| nodes.contains(node))
    }
}

impl Ledger {
    /// One for each model that some of the pods accept. A pod that does not is counted on its own first model.
    pub(crate) fn choices<'p>(&self, sources: Sources, pods: &'p [Arc<Pod>]) -> Vec<Choice<'_>> {
        let bare: Vec<_> = pods.iter().map(|pod| Charge::of(pod)).collect();
        let mut choices = Vec::new();
        if bare.iter().any(Charge::may_have_cards) {
            // A claim is allocated once. A pod that shares one is taken to need nothing more, which errs low.
            let (mut claims, models) = (FxHashSet::default(), self.inventory.models().count());
            let demand = |pod: &'p Arc<Pod>| {
                let named =
                    pod.spec.resource_claims.iter().filter(|it| matches!(it, ResourceClaim::Named(_)));
                let shared = named.filter(|&claim| !claims.insert(claim)).count();
                if shared > 0 { vec![None; models] } else { self.demand(sources, pod) }
            };
            let demands: Vec<_> = pods.iter().map(demand).collect();
            for (at, model) in self.inventory.models().enumerate() {
                if demands.iter().any(|demand| demand[at].is_some()) {
                    let charge = |(bare, demand): (&Charge, &Vec<Option<Held>>)| {
                        let held = demand[at].as_ref().or_else(|| demand.iter().flatten().next());
                        Charge { cards: held.cloned().into_iter().collect(), ..bare.clone() }
                    };
                    let charges = bare.iter().zip(&demands).map(charge).collect();
                    choices.push(Choice { nodes: model.nodes(), charges });
                }
            }
        }
        if choices.is_empty() {
            choices.push(Choice { nodes: None, charges: bare });
        }
        choices
    }

    /// What the pod would hold of each model that it accepts.
    fn demand(&self, sources: Sources, pod: &Pod) -> Vec<Option<Held>> {
        let cards: Vec<_> = self.inventory.models().map(|model| &model.card).collect();
        let (profile, mut shares) = (sources.cluster.profile_of(pod).unwrap_or(0), vec![None; cards.len()]);
        sources.describers().for_each(|plugin| plugin.demand(pod, profile, &cards, &mut shares));
        (self.inventory.models().zip(shares))
            .map(|(model, share)| match model.resource.as_ref().map(|it| pod.spec.requests.amount(it)) {
                Some(count) => (count > 0).then(|| Held::whole(&model.card, count)),
                None => share.map(|share| Held::of(&model.card, share)),
            })
            .collect()
    }

    pub(super) fn as_nominee(&self, sources: Sources, pod: &Arc<Pod>, node: Option<NodeId>) -> Nominee {
        let mut choices = self.choices(sources, slice::from_ref(pod)).into_iter();
        let there =
            choices.find(|it| node.is_none_or(|node| it.is_on(node))).and_then(|mut it| it.charges.pop());
        Nominee { team: sources.team_of(pod), charge: there.unwrap_or_else(|| Charge::of(pod)) }
    }
}
