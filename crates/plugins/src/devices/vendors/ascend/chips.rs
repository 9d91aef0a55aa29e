//! Ascend's chips and their templates: the `vnpus` section of HAMi's `device-config.yaml`, over `chips.yaml`.

use berth_model::{
    Amount, Text,
    tree::{self, Fault},
    yaml,
};
use serde::Deserialize;
use serde_json::Value;

use crate::devices::vendors::hami::fill;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Chip {
    pub(super) common_word: Text,
    pub(super) resource_name: Text,
    pub(super) resource_memory_name: Text,
    pub(super) resource_core_name: Text,
    pub(super) memory_allocatable: u32,
    pub(super) memory_capacity: u32,
    pub(super) memory_factor: u32,
    /// Sorted by memory, smallest first.
    pub(super) templates: Vec<Template>,
    pub(super) super_pod: bool,
    pub(super) paired: bool,
    pub(super) runtime_class_name: Text,
    pub(super) overwrite_env: bool,
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Template {
    pub(super) name: Text,
    pub(super) memory: u32,
}

impl Chip {
    /// The smallest template with this much memory.
    pub(super) fn template(&self, mib: Amount) -> Option<&Template> {
        self.templates.iter().find(|template| Amount::from(template.memory) >= mib)
    }
}

pub(super) fn read(section: &Value) -> Result<Vec<Chip>, Fault> {
    // The section is a list through HAMi 2.8, and an object around the list since.
    let mut chips = match section {
        Value::Object(_) => read_list(&section["configs"]).map_err(|fault| fault.under("configs"))?,
        list => read_list(list)?,
    };
    let built_in = yaml::documents(include_str!("chips.yaml")).map_err(Fault::new)?;
    for known in read_list(&built_in[0])? {
        let same = |chip: &&mut Chip| {
            chip.common_word == known.common_word || chip.resource_name == known.resource_name
        };
        match chips.iter_mut().find(same) {
            Some(chip) => chip.paired |= known.paired,
            None => chips.push(known),
        }
    }
    Ok(chips)
}

fn read_list(list: &Value) -> Result<Vec<Chip>, Fault> {
    let mut chips = tree::read::<Option<Vec<Chip>>>(list)?.unwrap_or_default();
    for (position, chip) in chips.iter_mut().enumerate() {
        if chip.common_word.is_empty() || chip.memory_allocatable == 0 {
            return Err(Fault::new("a chip needs commonWord and memoryAllocatable").under(position));
        }
        if chip.templates.iter().any(|template| template.memory == 0) {
            return Err(Fault::new("a template needs some memory").under("templates").under(position));
        }
        fill(&mut chip.resource_name, format!("huawei.com/{}", chip.common_word));
        fill(&mut chip.resource_memory_name, format!("{}-memory", chip.resource_name));
        fill(&mut chip.resource_core_name, format!("{}-core", chip.resource_name));
        chip.memory_capacity = chip.memory_capacity.max(chip.memory_allocatable);
        chip.paired |= chip.super_pod;
        chip.templates.sort_by_key(|template| template.memory);
    }
    Ok(chips)
}
