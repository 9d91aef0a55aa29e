//! Serves any row of the table.

use std::sync::Arc;

use berth_engine::{Assignment, CardShare, Reason, Stamp};
use berth_model::{
    Amount, Node, Pod, Text,
    tree::{self, Fault},
};
use serde_json::Value;

use super::row::{Asking, Cards, Protocol, Row, SeveralCards, SeveralContainers, comma_list, numbered_card};
use crate::devices::{
    cards::{Card, CardRequest, ContainerRequest, Family, Pool},
    limits::MAX_NAME_BYTES,
    vendors::{
        container_patch::ContainerPatch,
        hami::{self, registration},
        settings::Settings,
        vendor::{Allocation, FamilySpec, Record, Vendor, invalid, quoted},
    },
};

struct Served {
    row: &'static Row,
    /// For each chip, one for each of its sets of resource names.
    specs: Vec<FamilySpec>,
    /// Whether the device configuration has the vendor's section.
    is_configured: bool,
}

impl PartialEq for Served {
    fn eq(&self, other: &Self) -> bool {
        self.specs == other.specs && (self.is_configured == other.is_configured || !self.row.is_ambiguous())
    }
}

/// A name or key of the table, for one chip.
fn named(template: &str, family: &Family) -> Text {
    template.replace('*', &family.chip).into()
}

pub(super) fn build(row: &'static Row, vendor: usize, section: &Value) -> Result<Box<dyn Vendor>, Fault> {
    let mut specs = Vec::new();
    if row.chips.is_empty() {
        add_family(row, Family { vendor, chip: row.family.into() }, section, &mut specs)?;
    } else {
        for (at, chip) in tree::read::<Option<Vec<Value>>>(section)?.iter().flatten().enumerate() {
            let is_word = |it: &&str| {
                (1..=MAX_NAME_BYTES).contains(&it.len())
                    && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            };
            let word = chip["commonWord"].as_str().filter(is_word);
            let word = word.ok_or_else(|| {
                Fault::new("a chip needs a commonWord of letters, digits, '-', '_' and '.'").under(at)
            })?;
            add_family(row, Family { vendor, chip: word.into() }, chip, &mut specs)
                .map_err(|it| it.under(at))?;
        }
        for &chip in row.chips {
            if specs.iter().all(|spec| spec.family.chip != chip) {
                add_family(row, Family { vendor, chip: chip.into() }, &Value::Null, &mut specs)?;
            }
        }
    }
    Ok(Box::new(Served { row, specs, is_configured: !section.is_null() }))
}

/// Adds the family under each protocol's resource names, unless the count is taken.
fn add_family(row: &Row, family: Family, section: &Value, specs: &mut Vec<FamilySpec>) -> Result<(), Fault> {
    let factor =
        tree::read::<Option<u32>>(&section["memoryFactor"]).map_err(|it| it.under("memoryFactor"))?;
    for (nth, protocol) in row.protocols.iter().enumerate() {
        let mut names = protocol.resources.map(|name| named(name, &family));
        for (name, key) in names.iter_mut().zip(row.keys).filter(|(name, _)| nth == 0 && !name.is_empty()) {
            let renamed = tree::read::<Option<Text>>(&section[key]).map_err(|fault| fault.under(key))?;
            *name = renamed.filter(|it| !it.is_empty()).unwrap_or(name.clone());
        }
        let [count, memory, cores] = names;
        if specs.iter().all(|spec| spec.counts[0] != count) {
            let memory_factor = factor.filter(|_| row.has_memory_factor).unwrap_or(row.mib_per_unit);
            let (family, counts) = (family.clone(), vec![count]);
            row.own.resources(specs.push_mut(FamilySpec {
                family,
                counts,
                memory,
                cores,
                memory_factor,
                ..Default::default()
            }));
        }
    }
    Ok(())
}

impl Served {
    /// Each family once.
    fn distinct(&self) -> impl Iterator<Item = &FamilySpec> {
        self.specs.chunk_by(|a, b| a.family == b.family).map(|alike| &alike[0])
    }

    /// The node's cards under one protocol, if it has any.
    fn pool(
        &self,
        node: &Node,
        spec: &FamilySpec,
        protocol: &'static Protocol,
    ) -> Option<Result<Pool, String>> {
        let pool = match protocol.cards {
            Cards::Registered(key) => {
                let key = named(key, &spec.family);
                node.annotations.has(&key).then(|| self.row.own.registration(node, &key))?
            }
            Cards::Derived { by, per_card, infix, each } => {
                let resource = [&spec.counts[0], &spec.memory, &spec.cores][by];
                let count = Some(node.capacity.amount(resource) / per_card).filter(|&count| count > 0)?;
                let memory =
                    node.capacity.amount(&spec.memory).saturating_mul(spec.memory_factor.into()) / count;
                let total = CardShare { memory: each.memory.max(memory), ..each };
                let cards =
                    || (0..count as u32).map(|index| numbered_card(node, infix, index, total)).collect();
                let cards =
                    registration::check_count(count as usize).and_then(|()| registration::checked(cards()));
                let is_unconfirmed = self.row.is_ambiguous() && !self.is_configured;
                (cards.map(|cards| Pool { cards, is_unconfirmed, ..Pool::default() }))
                    .map_err(|cause| format!("its capacity of {resource} cannot be served: {cause}"))
            }
        };
        Some(pool.and_then(|pool| self.complete(node, spec, protocol, pool)))
    }

    fn complete(
        &self,
        node: &Node,
        spec: &FamilySpec,
        protocol: &'static Protocol,
        mut pool: Pool,
    ) -> Result<Pool, String> {
        if self.row.protocols.len() > 1 {
            pool.plugin_variant = Some(protocol.lists[0]);
            // The ids in records from before the renaming may be the old names of these cards.
            pool.needs_every_record = protocol.lists != self.row.protocols[0].lists;
        }
        let counts_only_slots = spec.memory.is_empty() && matches!(protocol.cards, Cards::Registered(_));
        for card in &mut pool.cards {
            if protocol.kind.is_none() && card.model.contains([',', ':', ';']) {
                return Err(format!(
                    "the {} model {} would break a device list",
                    spec.family,
                    quoted(&card.model)
                ));
            }
            card.core_unit = self.row.core_unit;
            if counts_only_slots {
                (card.total.memory, card.total.cores) = (0, 0);
            }
        }
        self.row.own.cards(node, spec, &mut pool)?;
        Ok(pool)
    }

    fn asking<'a>(&'a self, pod: &'a Pod, spec: &'a FamilySpec) -> impl Iterator<Item = Asking<'a>> {
        let containers = pod.spec.containers.iter().enumerate();
        containers.map(move |(index, container)| Asking { row: self.row, spec, index, container })
    }

    fn specs_named_by(&self, pod: &Pod) -> impl Iterator<Item = &FamilySpec> {
        self.specs.iter().filter(|spec| pod.spec.requests.amounts().any(|(name, _)| spec.has_resource(name)))
    }

    /// Applies the vendor's rule for a pod with several containers.
    fn check_containers(&self, request: &mut CardRequest, count: &Text) {
        let (containers, rule) = (request.containers.len(), &self.row.several_containers);
        let fix = match rule {
            _ if containers == 1 => return,
            SeveralContainers::AnyCards => return,
            SeveralContainers::OneCard if request.containers.iter().all(|it| it.cards == 1) => {
                return request.selector.one_card = true;
            }
            SeveralContainers::OneCard => {
                "Ask for 1 in each or split the pod, since its containers share one card"
            }
            SeveralContainers::Refused => {
                "Its plugin serves one container of a pod; move the others to pods of their own"
            }
        };
        request.unshareable =
            Some(invalid(format!("pod has {containers} containers that ask for {count}"), fix));
    }
}

impl Vendor for Served {
    fn families(&self) -> &[FamilySpec] {
        &self.specs
    }

    /// Nothing removes an old registration, so of two the one whose count the node lists wins, or else the newer.
    fn cards(&self, node: &Node) -> Vec<(Family, Result<Pool, String>)> {
        let of_family = |spec: &FamilySpec| {
            let pools = self.row.protocols.iter().filter_map(|it| Some((it, self.pool(node, spec, it)?)));
            let (_, pool) = pools.max_by_key(|(it, _)| node.capacity.amount(it.resources[0]) > 0)?;
            Some((spec.family.clone(), pool))
        };
        self.distinct().filter_map(of_family).collect()
    }

    fn request(&self, pod: &Pod, settings: &Settings, into: &mut Vec<CardRequest>) -> Result<(), Reason> {
        for spec in self.specs_named_by(pod) {
            let count = spec.count_for(pod);
            let mut request = CardRequest::new(
                &spec.family,
                spec.listed_instead.as_ref().unwrap_or(count),
                settings.policy,
            );
            for asking in self.asking(pod, spec) {
                request.containers.extend(self.row.own.container(&asking)?);
            }
            if request.containers.is_empty() {
                continue;
            }
            request.rules = self.row.rules;
            request.shared_count = (!self.row.has_stock_plugin).then(|| count.clone());
            request.is_slice =
                !self.row.has_stock_plugin || spec.unlisted().any(|it| pod.spec.requests.amount(it) > 0);
            self.check_containers(&mut request, count);
            self.row.own.request(pod, spec, &mut request)?;
            into.push(request);
        }
        Ok(())
    }

    fn select(&self, pod: &Pod, settings: &Settings, request: &mut CardRequest) -> Result<(), Reason> {
        let CardRequest { family, selector, .. } = request;
        for keys in self.row.ids {
            let [ids, barred] = keys.map(|key| hami::listed_ids(pod, &named(key, family)));
            // Where a vendor has two spellings, both apply.
            let (ids, barred) = (ids?, barred?);
            if selector.ids.is_empty() {
                selector.ids = ids;
            } else if !ids.is_empty() {
                Arc::make_mut(&mut selector.barred_ids).extend(selector.ids.difference(&ids).cloned());
            }
            if !barred.is_empty() {
                Arc::make_mut(&mut selector.barred_ids).extend(barred.iter().cloned());
            }
        }
        for [models, barred] in self.row.models {
            selector.models.extend(hami::listed(pod, models)?);
            selector.barred_models.extend(hami::listed(pod, barred)?);
        }
        selector.exact_models = settings.exact_models;
        hami::read_policy(pod, request)
    }

    fn pod_annotations(&self, family: &Family) -> Vec<Text> {
        self.row.ids.iter().chain(self.row.models).flatten().map(|key| named(key, family)).collect()
    }

    fn warn(&self, pod: &Pod, into: &mut Vec<String>) {
        for spec in self.specs_named_by(pod).filter(|_| self.row.several_cards == SeveralCards::Whole) {
            for Asking { container, .. } in self.asking(pod, spec) {
                let [cards, cores] =
                    [&spec.counts[0], &spec.cores].map(|name| container.requests.amount(name));
                let is_part = container.requests.amount(&spec.memory) > 0 || cores > 0;
                if cards > 1 && is_part && cores < cards.saturating_mul(self.row.all_cores) {
                    into.push(format!(
                        "Container {:?} gets {cards} whole cards: {} and {} apply only to one card.",
                        container.name, spec.memory, spec.cores
                    ));
                }
            }
        }
    }

    fn record_keys(&self) -> Vec<Text> {
        let of_family = |spec| self.row.protocols.iter().map(move |it| named(it.lists[0], spec));
        self.distinct().map(|spec| &spec.family).flat_map(of_family).collect()
    }

    fn held(&self, pod: &Pod, into: &mut Vec<Record>) {
        for spec in self.distinct() {
            let read = |protocol: &Protocol| {
                let key = named(protocol.lists[0], &spec.family);
                let empty = || Record { family: spec.family.clone(), segments: Vec::new(), fault: None };
                let text = pod.annotations.get(&key)?;
                let mut record = hami::read_list(pod, &key, text, spec.family.clone()).unwrap_or_else(empty);
                self.row.own.record(pod, spec, &mut record);
                (record.devices() > 0 || record.fault.is_some()).then_some(record)
            };
            into.extend(self.row.protocols.iter().find_map(read));
        }
    }

    fn write(&self, allocation: &Allocation, into: &mut Assignment) {
        let (row, Allocation { request, pool, node, .. }) = (self.row, allocation);
        let protocol = row.protocols.iter().find(|it| pool.plugin_variant == Some(it.lists[0]));
        let protocol = protocol.unwrap_or(&row.protocols[0]);
        let keys: Vec<_> = protocol.lists.iter().map(|key| named(key, &request.family)).collect();
        let kind = protocol.kind.map(|kind| named(kind, &request.family));
        let fields =
            |card: &Card, slice| (kind.clone().unwrap_or_else(|| card.model.clone()), row.own.listed(slice));
        hami::write_lists(&keys, allocation, fields, into);

        let mut written: Vec<_> = row.flags.iter().map(|&flag| (flag, "false".to_owned())).collect();
        written.extend(row.node_key.map(|key| (key, node.to_string())));
        written.extend(
            row.indexes_key.map(|key| (key, comma_list(allocation.cuts().map(|(_, card, _)| card.index)))),
        );
        written.extend(pool.takes_plain_counts.then(|| (hami::UNCONFIRMED, "true".to_owned())));
        row.own.write(allocation, &mut written, &mut into.warnings);
        into.annotations = into.annotations.merged(&written.into_iter().collect());
        into.stamps.extend(row.time_key.map(|key| (key, Stamp::UnixNanoseconds)));
    }

    fn is_served(&self, pod: &Pod) -> Option<bool> {
        self.row.flags.iter().filter_map(|flag| pod.annotations.get(flag)?.parse().ok()).max()
    }

    fn admit(&self, _: &Pod, patch: &mut ContainerPatch) {
        if let Some(spec) = self.specs.iter().find(|spec| patch.asks(&spec.counts[0])) {
            self.row.own.admit(spec, patch);
        }
    }

    /// A container counts if it has the count, or the resource for which the kubelet calls the plugin.
    fn assume(&self, pod: &Pod, into: &mut Vec<(Family, Vec<ContainerRequest>)>) {
        for spec in self.specs_named_by(pod) {
            let whole = |asking: Asking| {
                let asks = |name: &Text| asking.container.requests.amount(name);
                let is_called = spec.listed().iter().any(|name| asks(name) > 0);
                let cards = asks(&spec.counts[0]).max(Amount::from(is_called));
                (cards > 0).then(|| asking.request(cards, asking.all_memory(), 0))
            };
            let containers: Vec<_> = self.asking(pod, spec).filter_map(whole).collect();
            into.extend((!containers.is_empty()).then(|| (spec.family.clone(), containers)));
        }
    }
}
