//! The three vendors behind one face: reading a pod's request, and writing its allocation.

use berth_engine::{Assignment, Reason};
use berth_model::{Amount, Labels, Node, Pod, Text, is_extended};

use super::{
    cards::{
        Family, Pool,
        choose::Picks,
        demand::{Ask, Demand, Memory},
    },
    gpushare,
    hami::{self, ascend, catalog::Catalog, invalid, list, lock, nvidia, registration},
    settings::Settings,
};

#[derive(Default)]
pub(super) struct Vendors {
    pub(super) catalog: Catalog,
}

pub(super) fn reads_annotation(key: &str) -> bool {
    (key.starts_with("hami.io/") && !key.starts_with("hami.io/node-handshake") && !key.ends_with("-time"))
        || key.starts_with(gpushare::ANNOTATION_PREFIX)
        || nvidia::ANNOTATIONS.contains(&key)
        || [ascend::MODE, registration::SOFT_MODE, lock::FENCED].contains(&key)
}

/// Blanks for the records that an unbound pod already carries, which would count once it is bound.
pub(super) fn blank_leftovers(pod: &Pod) -> Labels {
    let is_record =
        |key: &str| list::is_list(key) || key == hami::PHASE || key.starts_with(gpushare::ANNOTATION_PREFIX);
    pod.annotations
        .iter()
        .filter(|(key, value)| is_record(key) && !value.is_empty())
        .map(|(key, _)| (key, ""))
        .collect()
}

impl Vendors {
    /// One demand for each family that the pod asks for. The error is a request that can never work.
    pub(super) fn demands(&self, pod: &Pod, settings: &Settings) -> Result<Vec<Demand>, Reason> {
        let mut demands = Vec::new();
        if !pod.spec.requests.names().any(|name| is_extended(name)) {
            return Ok(demands);
        }
        if settings.nvidia {
            demands.extend(nvidia::demand(
                pod,
                &self.catalog.nvidia,
                settings.policy,
                settings.exact_models,
            )?);
        }
        for chip in self.catalog.chips.iter().filter(|_| settings.ascend) {
            demands.extend(ascend::demand(pod, chip, settings.policy)?);
        }
        if settings.gpushare {
            gpushare::check_unit(pod)?;
            demands.extend(gpushare::demand(pod, settings));
        }

        if let [first, second, ..] = demands.as_slice() {
            let what = format!("pod asks for both {} and {}", first.resource, second.resource);
            let mixed = invalid(what, "Sharing plugins hand over one kind of card to a pod; split it in two");
            if demands.iter().any(|demand| demand.is_slice) {
                return Err(mixed);
            }
            demands.iter_mut().for_each(|demand| demand.unshareable = Some(mixed.clone()));
        }
        // A slice has no whole-device node to fall back on, but gpushare's limit spares one-card nodes.
        let hopeless = demands.iter().filter(|demand| demand.is_slice && demand.family != Family::GpuShare);
        match hopeless.filter_map(|demand| demand.unshareable.clone()).next() {
            Some(reason) => Err(reason),
            None => Ok(demands),
        }
    }

    /// What a placed pod must be taken to hold if it has no record: whole cards, if its request makes no sense.
    pub(super) fn asks_of(&self, pod: &Pod) -> Vec<(Family, Vec<Ask>)> {
        if let Ok(demands) = self.demands(pod, &Settings::every_vendor()) {
            return demands.into_iter().map(|demand| (demand.family, demand.asks)).collect();
        }
        let whole_cards = |(family, resource): (Family, &str)| {
            let asks = pod.spec.containers.iter().enumerate().filter_map(|(position, container)| {
                let cards =
                    usize::try_from(container.requests.amount(resource)).ok().filter(|&cards| cards > 0)?;
                Some(Ask {
                    container: position,
                    role: container.role,
                    cards,
                    memory: Memory::WHOLE,
                    cores: 0,
                    template: None,
                })
            });
            Some((family, asks.collect::<Vec<_>>())).filter(|(_, asks)| !asks.is_empty())
        };
        let gpushare =
            gpushare::demand(pod, &Settings::every_vendor()).map(|demand| (demand.family, demand.asks));
        self.count_resources().filter_map(whole_cards).chain(gpushare).collect()
    }

    pub(super) fn serves(&self, resource: &str, settings: &Settings) -> bool {
        let is_on = |family| if family == Family::Nvidia { settings.nvidia } else { settings.ascend };
        (settings.gpushare && resource == gpushare::MEMORY)
            || self.count_resources().any(|(family, name)| name == resource && is_on(family))
            || self.catalog.unlisted_resources(settings.nvidia, settings.ascend).any(|name| name == resource)
    }

    fn count_resources(&self) -> impl Iterator<Item = (Family, &str)> {
        let chips = self
            .catalog
            .chips
            .iter()
            .map(|chip| (Family::Ascend(chip.common_word.clone()), chip.resource_name.as_str()));
        self.catalog.nvidia.count_names().into_iter().map(|name| (Family::Nvidia, name)).chain(chips)
    }

    /// The count that a node lists for one of HAMi's families, and under which name.
    pub(super) fn count_capacity(&self, family: &Family, node: &Node) -> Option<(&str, Amount)> {
        let names = self.count_resources().filter(|(other, _)| other == family);
        names
            .map(|(_, name)| (name, node.capacity.amount(name)))
            .filter(|&(_, listed)| listed > 0)
            .max_by_key(|it| it.1)
    }

    pub(super) fn assign(
        &self,
        pod: &Pod,
        demand: &Demand,
        node: &Text,
        pool: &Pool,
        picks: &Picks,
        into: &mut Assignment,
    ) {
        match &demand.family {
            Family::GpuShare => return gpushare::assign(pod, demand, &pool.cards[picks[0][0]], into),
            Family::Nvidia => nvidia::assign(pod, demand, &self.catalog.nvidia, into),
            Family::Ascend(_) => {
                let chips = self.catalog.chips.iter().filter(|chip| chip.resource_name == demand.resource);
                chips.take(1).for_each(|chip| ascend::assign(pod, demand, chip, pool, picks, into));
            }
        }
        hami::assign(pod, demand, node, pool, picks, into);
    }
}
