//! What a pod asks of one family of cards, in terms that are the same for every vendor.

use std::borrow::Cow;

use berth_engine::{CardShare, Reason};
use berth_model::Text;

use super::{
    card::{Card, Family, Pool, Slicing},
    container::{ContainerRequest, Memory},
    policy::Policy,
    rules::{NO_RULES, Rules},
    selector::CardSelector,
    slice::peak_by_card,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CardRequest {
    pub(crate) family: Family,
    /// The resource that makes the kubelet call the device plugin.
    pub(crate) resource: Text,
    /// The count that the pod names, if no plugin for whole devices serves one of that name.
    pub(crate) shared_count: Option<Text>,
    /// One for each container that wants cards, in spec order.
    pub(crate) containers: Vec<ContainerRequest>,
    pub(crate) selector: CardSelector,
    pub(crate) policy: Policy,
    /// Whether it asks for more than a count. A plugin that serves whole devices would silently ignore the rest.
    pub(crate) is_slice: bool,
    /// Whether it takes a busy card only if the others are not enough.
    pub(crate) avoids_busy_cards: bool,
    /// Why the sharing plugin cannot serve it, though a plugin for whole devices could.
    pub(crate) unshareable: Option<Reason>,
    pub(crate) mismatches: &'static [Mismatch],
    pub(crate) rules: &'static Rules,
}

/// A kind of pool that cannot serve a request, however much is free, and the message that says so.
#[derive(Debug, PartialEq)]
pub(crate) struct Mismatch {
    pub(crate) slicing: Slicing,
    /// `None` stands for every variant.
    pub(crate) plugin_variant: Option<&'static str>,
    pub(crate) summary: &'static str,
    pub(crate) detail: &'static str,
}

impl Mismatch {
    pub(super) fn applies_to(&self, pool: &Pool) -> bool {
        self.slicing == pool.slicing && self.plugin_variant.is_none_or(|it| pool.plugin_variant == Some(it))
    }
}

impl CardRequest {
    pub(crate) fn avoids(&self, card: &Card) -> bool {
        // A reading outlasts the pods that caused it, and an instance has cores of its own.
        self.avoids_busy_cards && card.is_busy && card.used.slots > 0 && card.profiles.is_empty()
    }

    /// A request that has no containers yet, and accepts any card.
    pub(crate) fn new(family: &Family, resource: &Text, policy: Policy) -> Self {
        let (family, resource, containers, selector) =
            (family.clone(), resource.clone(), Vec::new(), CardSelector::default());
        Self {
            family,
            resource,
            containers,
            selector,
            policy,
            shared_count: None,
            is_slice: false,
            avoids_busy_cards: false,
            unshareable: None,
            mismatches: &[],
            rules: &NO_RULES,
        }
    }

    /// The least that the pod takes in all, whichever cards it gets. Memory that is a percentage is not counted.
    pub(crate) fn least_total(&self) -> CardShare {
        let per_container = self.containers.iter().map(|container| {
            let memory = if let Memory::Fixed(amount) = container.memory { amount } else { 0 };
            (
                container.role,
                (),
                container.on_all_cards(CardShare { slots: 1, memory, cores: container.cores }),
            )
        });
        peak_by_card(per_container).into_iter().map(|((), slice)| slice.share).sum()
    }

    /// The request in terms of a node's cards. The error is the position of a container that they cannot serve.
    pub(crate) fn on(&self, pool: &Pool) -> Result<Cow<'_, Self>, usize> {
        let Some(resize) = self.rules.resize else { return Ok(Cow::Borrowed(self)) };
        let mut request = self.clone();
        let misfit = request.containers.iter_mut().position(|container| !resize(container, pool));
        misfit.map_or(Ok(Cow::Owned(request)), Err)
    }
}
