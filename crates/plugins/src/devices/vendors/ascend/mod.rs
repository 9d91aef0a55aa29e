//! Huawei's Ascend chips, shared by HAMi's Ascend device plugin. Each kind of chip is a family.

mod chips;
mod request;

use berth_engine::{Assignment, Reason, Stamp};
use berth_model::{Amount, Node, Pod, Text, tree::Fault};
use chips::Chip;
use request::{LIMITER, MODE};
use serde::Serialize;
use serde_json::Value;

use super::{
    container_patch::ContainerPatch,
    hami::{self, registration},
    nvidia,
    settings::Settings,
    vendor::{Allocation, FamilySpec, Record, Vendor, VendorSpec},
};
use crate::devices::{
    cards::{CardRequest, Family, Pool, Slicing},
    limits::MAX_FAMILIES,
};

pub(super) const SPEC: VendorSpec = VendorSpec {
    name: "Ascend",
    annotations: &[MODE, SOFT_NODE],
    plugin_label: Some("hami-ascend-device-plugin"),
    hook_command: Some(LIMITER),
    whole_resources: &["huawei.com/Ascend310", "huawei.com/Ascend910"],
    hami_section: Some("vnpus"),
    ..VendorSpec::new(build)
};

const REGISTRATION_PREFIX: &str = "hami.io/node-register-";
/// Is `true` on a node whose plugin is in soft mode, where it slices in software.
const SOFT_NODE: &str = "hami-vnpu-core";

#[derive(PartialEq)]
struct Ascend {
    vendor: usize,
    chips: Vec<Chip>,
    /// One for each of `chips`.
    families: Vec<FamilySpec>,
}

fn build(vendor: usize, section: &Value) -> Result<Box<dyn Vendor>, Fault> {
    let chips = chips::read(section)?;
    let family = |chip: &Chip| FamilySpec {
        family: Family { vendor, chip: chip.common_word.clone() },
        counts: vec![chip.resource_name.clone()],
        memory: chip.resource_memory_name.clone(),
        cores: chip.resource_core_name.clone(),
        memory_factor: chip.memory_factor,
        runtime_class: chip.runtime_class_name.clone(),
        overwrite_env: chip.overwrite_env,
        ..FamilySpec::default()
    };
    Ok(Box::new(Ascend { vendor, families: chips.iter().map(family).collect(), chips }))
}

/// The annotations that list the cards to use, and those not to use.
fn id_annotations(family: &Family) -> [String; 2] {
    [format!("hami.io/use-{family}-uuid"), format!("hami.io/no-use-{family}-uuid")]
}

impl Vendor for Ascend {
    fn families(&self) -> &[FamilySpec] {
        &self.families
    }

    fn cards(&self, node: &Node) -> Vec<(Family, Result<Pool, String>)> {
        let with_mode = |mut pool: Pool| {
            if node.annotations.get(SOFT_NODE) != Some("true") {
                return Pool { slicing: Slicing::ByTemplates, ..pool };
            }
            // Only plugin 1.3 counts AI cores in soft mode, and only it needs the limiter hook. Later ones register
            // 100, or more if they oversell the cores.
            pool.plugin_variant = pool.cards.iter().any(|card| card.total.cores < 100).then_some(LIMITER);
            for card in &mut pool.cards {
                (card.total.cores, card.oversells_only_parts) = (card.total.cores.max(100), true);
            }
            pool
        };
        let pools = node.annotations.iter().filter_map(|(key, _)| {
            // Kunlunxin's plugin registers under the same prefix.
            let chip = key.strip_prefix(REGISTRATION_PREFIX).filter(|&chip| chip != "xpu")?.into();
            Some((Family { vendor: self.vendor, chip }, registration::read(node, key)?.map(with_mode)))
        });
        pools.take(MAX_FAMILIES).collect()
    }

    fn request(&self, pod: &Pod, settings: &Settings, into: &mut Vec<CardRequest>) -> Result<(), Reason> {
        for (chip, spec) in self.chips_asked_for(|name| pod.spec.requests.amount(name) != 0) {
            into.extend(request::read(pod, chip, &spec.family, settings.policy)?);
        }
        Ok(())
    }

    fn select(&self, pod: &Pod, _: &Settings, request: &mut CardRequest) -> Result<(), Reason> {
        let CardRequest { family, selector, .. } = request;
        let [ids, barred_ids] = id_annotations(family);
        selector.ids = hami::listed_ids(pod, &ids)?;
        selector.barred_ids = hami::listed_ids(pod, &barred_ids)?;
        hami::read_policy(pod, request)
    }

    fn pod_annotations(&self, family: &Family) -> Vec<Text> {
        id_annotations(family).map(Text::from).into()
    }

    /// The stem of a list is the chip's name, which can be any word. A list that no vendor claims therefore reads as
    /// a chip that no node has.
    fn held(&self, pod: &Pod, into: &mut Vec<Record>) {
        let family = |stem: &str| Family { vendor: self.vendor, chip: stem.into() };
        hami::held(pod, |stem| (stem != nvidia::STEM).then(|| family(stem)), into);
    }

    fn write(&self, allocation: &Allocation, into: &mut Assignment) {
        let (chip, is_soft) = (&allocation.request.family.chip, request::is_soft(allocation.pod));
        let entries = allocation.cuts().map(|(container, card, cut)| RuntimeEntry {
            id: &card.id,
            temp: container.template.as_ref(),
            memory: is_soft.then_some(cut.slice.share.memory),
            core: Some(container.cores).filter(|&cores| cores > 0),
        });
        let record = serde_json::to_string(&Vec::from_iter(entries)).unwrap_or_default();
        into.annotations =
            into.annotations.merged(&[(format!("huawei.com/{chip}"), record)].into_iter().collect());
        into.stamps.push(("predicate-time", Stamp::UnixSeconds));
        hami::write(chip, allocation, into);
    }

    fn admit(&self, pod: &Pod, patch: &mut ContainerPatch) {
        let container = patch.original;
        let is_on = |(chip, spec): &(&Chip, &FamilySpec)| {
            patch.asks(&chip.resource_name) || !spec.has_count_in(container)
        };
        let Some((chip, spec)) = self.chips_asked_for(|name| patch.asks(name)).find(is_on) else {
            if self.chips.iter().any(|chip| chip.overwrite_env) {
                patch.hide_devices("ASCEND_VISIBLE_DEVICES", "");
            }
            return;
        };
        if container.requests.amount(&chip.resource_name) <= 1 {
            patch.set_limit(&chip.resource_name, if chip.paired && chip.super_pod { 2 } else { 1 });
        }
        if let Some(memory) = request::rounded_memory(pod, container, chip) {
            patch.set_limit(&spec.memory, memory);
        }
    }
}

impl Ascend {
    fn chips_asked_for(&self, asks: impl Fn(&str) -> bool) -> impl Iterator<Item = (&Chip, &FamilySpec)> {
        let chips = self.chips.iter().zip(&self.families);
        chips.filter(move |(chip, spec)| asks(&chip.resource_name) || asks(&spec.memory) || asks(&spec.cores))
    }
}

/// An entry of the annotation `huawei.com/<chip>`. It lists only real devices: plugin 1.0 fails on an empty entry.
#[derive(Serialize)]
struct RuntimeEntry<'a> {
    #[serde(rename = "UUID")]
    id: &'a Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    temp: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    core: Option<Amount>,
}
