//! HAMi's `device-config.yaml`: resource names, defaults, and Ascend's chips and templates.

use berth_model::{
    Text,
    tree::{self, Fault},
    yaml,
};
use serde::Deserialize;
use serde_json::Value;

/// The keys of HAMi's ConfigMap: since 2.4.1, and in 2.4.0.
const CONFIG_MAP_KEYS: [&str; 2] = ["device-config.yaml", "ascend-config.yaml"];

/// Installations that run beside NVIDIA's own plugin rename the count to this.
const USUAL_RENAME: &str = "nvidia.com/vgpu";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Catalog {
    pub(crate) nvidia: Nvidia,
    pub(crate) chips: Vec<Chip>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Nvidia {
    resource_count_name: Text,
    pub(crate) resource_memory_name: Text,
    pub(crate) resource_memory_percentage_name: Text,
    pub(crate) resource_core_name: Text,
    pub(crate) resource_priority_name: Text,
    pub(crate) default_memory: u32,
    pub(crate) default_cores: u32,
    #[serde(rename = "defaultGPUNum")]
    pub(crate) default_count: Option<u32>,
    pub(crate) memory_factor: u32,
    pub(crate) gpu_core_policy: Text,
    pub(crate) runtime_class_name: Text,
    pub(crate) overwrite_env: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Chip {
    pub(crate) common_word: Text,
    pub(crate) resource_name: Text,
    pub(crate) resource_memory_name: Text,
    pub(crate) resource_core_name: Text,
    pub(crate) memory_allocatable: u32,
    pub(crate) memory_capacity: u32,
    pub(crate) memory_factor: u32,
    /// Smallest first.
    pub(crate) templates: Vec<Template>,
    pub(crate) super_pod: bool,
    pub(crate) paired: bool,
    pub(crate) runtime_class_name: Text,
    pub(crate) overwrite_env: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Template {
    pub(crate) name: Text,
    pub(crate) memory: u32,
}

fn fill(name: &mut Text, default: impl Into<Text>) {
    if name.is_empty() {
        *name = default.into();
    }
}

impl Default for Catalog {
    fn default() -> Self {
        Self::read(&Value::Object(Default::default())).expect("the built-in chips are valid")
    }
}

impl Catalog {
    /// Reads the file itself, or a ConfigMap that holds it. Unknown keys and vendors are HAMi's business.
    pub(crate) fn read_any(value: &Value) -> Result<Self, Fault> {
        if value.get("data").is_none() && value["kind"] != "ConfigMap" {
            let is_config = value.get("nvidia").or(value.get("vnpus")).is_some();
            return if is_config {
                Self::read(value)
            } else {
                Err(Fault::new("expected the key \"nvidia\" or \"vnpus\""))
            };
        }
        let found = CONFIG_MAP_KEYS.into_iter().find_map(|key| Some((key, value["data"][key].as_str()?)));
        let (key, text) =
            found.ok_or_else(|| Fault::new(format_args!("the key {:?} is missing", CONFIG_MAP_KEYS[0])))?;
        let config = yaml::documents(text).map_err(Fault::new).and_then(|documents| {
            Self::read_any(&documents.into_iter().find(|document| !document.is_null()).unwrap_or_default())
        });
        config.map_err(|fault| fault.under(key).under("data"))
    }

    fn read(config: &Value) -> Result<Self, Fault> {
        let nvidia: Option<Nvidia> = tree::read(&config["nvidia"]).map_err(|fault| fault.under("nvidia"))?;
        let mut nvidia = nvidia.unwrap_or_default();
        fill(&mut nvidia.resource_count_name, "nvidia.com/gpu");
        fill(&mut nvidia.resource_memory_name, "nvidia.com/gpumem");
        fill(&mut nvidia.resource_memory_percentage_name, "nvidia.com/gpumem-percentage");
        fill(&mut nvidia.resource_core_name, "nvidia.com/gpucores");
        fill(&mut nvidia.resource_priority_name, "nvidia.com/priority");

        // A list through 2.8; an object around the list since.
        let chips = match &config["vnpus"] {
            Value::Object(vnpus) => {
                read_chips(vnpus.get("configs").unwrap_or(&Value::Null)).map_err(|f| f.under("configs"))
            }
            list => read_chips(list),
        };
        let mut chips = chips.map_err(|fault| fault.under("vnpus"))?;
        let built_in = yaml::documents(include_str!("chips.yaml")).map_err(Fault::new)?;
        for known in read_chips(&built_in[0])? {
            let same = |chip: &&mut Chip| {
                chip.common_word == known.common_word || chip.resource_name == known.resource_name
            };
            match chips.iter_mut().find(same) {
                Some(chip) => chip.paired |= known.paired,
                None => chips.push(known),
            }
        }
        Ok(Self { nvidia, chips })
    }

    /// What the configuration asks of HAMi's webhook and a scheduler cannot give.
    pub(crate) fn lost_isolation(&self) -> Option<&'static str> {
        (self.nvidia.overwrite_env || self.chips.iter().any(|chip| chip.overwrite_env)).then_some(
            "overwriteEnv needs HAMi's webhook or Berth's; without one, a container that asks for no card may see them all",
        )
    }

    /// The resources that nodes do not list, because the ledger accounts for them.
    pub(crate) fn unlisted_resources(&self, nvidia: bool, ascend: bool) -> impl Iterator<Item = &Text> {
        let names = &self.nvidia;
        let of_nvidia = [
            &names.resource_memory_name,
            &names.resource_memory_percentage_name,
            &names.resource_core_name,
            &names.resource_priority_name,
        ];
        let of_ascend =
            self.chips.iter().flat_map(|chip| [&chip.resource_memory_name, &chip.resource_core_name]);
        of_nvidia.into_iter().filter(move |_| nvidia).chain(of_ascend.filter(move |_| ascend))
    }

    pub(crate) fn knows(&self, resource: &str) -> bool {
        self.nvidia.count_names().contains(&resource)
            || self.chips.iter().any(|chip| chip.resource_name == resource)
            || self.unlisted_resources(true, true).any(|name| name == resource)
    }
}

impl Nvidia {
    pub(crate) fn count_names(&self) -> [&str; 2] {
        [&self.resource_count_name, USUAL_RENAME]
    }
}

fn read_chips(list: &Value) -> Result<Vec<Chip>, Fault> {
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
