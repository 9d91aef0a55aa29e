//! NVIDIA cards, shared by HAMi's device plugin.

use std::{collections::BTreeMap, slice};

use berth_engine::{Assignment, Reason};
use berth_model::{
    Amount, Container, Node, Pod, Text,
    tree::{self, Fault},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    container_patch::ContainerPatch,
    gpushare,
    hami::{self, bad_annotation, fill, list, listed, listed_ids, mig, registration, whole_number},
    settings::Settings,
    vendor::{Allocation, FamilySpec, Record, Vendor, VendorSpec, invalid},
};
use crate::devices::cards::{CardRequest, CardSelector, ContainerRequest, Family, Memory, Pool};

pub(super) const SPEC: VendorSpec = VendorSpec {
    annotations: &[MODELS, BARRED_MODELS, IDS, BARRED_IDS, NUMA, MODES],
    plugin_label: Some("hami-device-plugin"),
    model_label: Some("nvidia.com/gpu.product"),
    hami_section: Some("nvidia"),
    ..VendorSpec::new(build)
};

/// Its device lists are `hami.io/vgpu-devices-…`.
pub(super) const STEM: &str = "vgpu";
const REGISTRATION: &str = "hami.io/node-nvidia-register";
const LINKS: &str = "hami.io/node-nvidia-score";

const MODELS: &str = "nvidia.com/use-gputype";
const BARRED_MODELS: &str = "nvidia.com/nouse-gputype";
const IDS: &str = "nvidia.com/use-gpuuuid";
const BARRED_IDS: &str = "nvidia.com/nouse-gpuuuid";
const NUMA: &str = "nvidia.com/numa-bind";
const MODES: &str = "nvidia.com/vgpu-mode";

/// Installations that run beside NVIDIA's own plugin rename the count to this.
const USUAL_RENAME: &str = "nvidia.com/vgpu";

#[derive(PartialEq)]
struct Nvidia {
    config: Config,
    spec: FamilySpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    resource_count_name: Text,
    resource_memory_name: Text,
    resource_memory_percentage_name: Text,
    resource_core_name: Text,
    resource_priority_name: Text,
    default_memory: u32,
    default_cores: u32,
    #[serde(rename = "defaultGPUNum")]
    default_count: Option<u32>,
    memory_factor: u32,
    gpu_core_policy: Text,
    runtime_class_name: Text,
    overwrite_env: bool,
    /// Read only for a node that needs it, so that a fault here stops no other card.
    known_mig_geometries: Value,
}

#[derive(Deserialize)]
struct Links {
    uuid: Text,
    score: Option<BTreeMap<Text, i32>>,
}

fn build(vendor: usize, section: &Value) -> Result<Box<dyn Vendor>, Fault> {
    let mut config = tree::read::<Option<Config>>(section)?.unwrap_or_default();
    let spec = FamilySpec {
        family: Family { vendor, chip: "NVIDIA".into() },
        counts: vec![fill(&mut config.resource_count_name, "nvidia.com/gpu"), USUAL_RENAME.into()],
        memory: fill(&mut config.resource_memory_name, "nvidia.com/gpumem"),
        cores: fill(&mut config.resource_core_name, "nvidia.com/gpucores"),
        other_resources: vec![
            fill(&mut config.resource_memory_percentage_name, "nvidia.com/gpumem-percentage"),
            fill(&mut config.resource_priority_name, "nvidia.com/priority"),
        ],
        memory_factor: config.memory_factor,
        runtime_class: config.runtime_class_name.clone(),
        overwrite_env: config.overwrite_env,
        listed_instead: None,
    };
    Ok(Box::new(Nvidia { config, spec }))
}

impl Vendor for Nvidia {
    fn families(&self) -> &[FamilySpec] {
        slice::from_ref(&self.spec)
    }

    fn cards(&self, node: &Node) -> Vec<(Family, Result<Pool, String>)> {
        let Some(mut pool) = registration::read(node, REGISTRATION) else { return Vec::new() };
        // Links only affect a preference, so unreadable ones are ignored.
        let links = serde_json::from_str::<Vec<Links>>(node.annotations.get(LINKS).unwrap_or_default());
        if let (Ok(Pool { cards, .. }), Ok(links)) = (&mut pool, links) {
            let links: BTreeMap<_, _> =
                links.into_iter().filter_map(|it| Some((it.uuid, it.score?))).collect();
            for at in 0..cards.len() {
                if let Some(scores) = links.get(&cards[at].id) {
                    cards[at].links =
                        cards.iter().map(|to| scores.get(&to.id).copied().unwrap_or(0)).collect();
                }
            }
        }
        let pool = pool.and_then(|pool| mig::complete(pool, &self.config.known_mig_geometries));
        vec![(self.spec.family.clone(), pool)]
    }

    fn request(&self, pod: &Pod, settings: &Settings, into: &mut Vec<CardRequest>) -> Result<(), Reason> {
        let (config, usual, resource) = (&self.config, &self.spec.counts[0], self.spec.count_for(pod));
        let mut request = CardRequest::new(&self.spec.family, resource, settings.policy);
        for (at, container) in pod.spec.containers.iter().enumerate() {
            let (memory, cores) = self.stated_slice(container)?;
            let states_slice = memory.is_some() || cores.is_some_and(|cores| cores > 0);
            let cards = match whole_number(container, resource)?.unwrap_or(0) {
                0 if states_slice && !self.spec.has_count_in(container) => {
                    return Err(hami::lacks_count(container, resource));
                }
                0 => continue,
                cards => cards,
            };
            // As in HAMi's webhook, a container that takes all the memory and names no cores takes all cores.
            let cores = cores.unwrap_or(match memory {
                None | Some(Memory::WHOLE) => 100,
                Some(_) => config.default_cores.into(),
            });
            let memory = memory.unwrap_or(match config.default_memory {
                0 => Memory::WHOLE,
                default => Memory::Fixed(default.into()),
            });
            request.containers.push(ContainerRequest::new(at, container.role, cards, memory, cores.min(100)));
            request.is_slice |= states_slice;
        }
        if request.containers.is_empty() {
            return Ok(());
        }
        if resource != usual && pod.spec.requests.amount(usual) > 0 {
            let what = format!("pod asks for both {usual} and {resource}");
            return Err(invalid(what, "Use the one that the nodes list"));
        }
        into.push(request);
        Ok(())
    }

    fn select(&self, pod: &Pod, settings: &Settings, request: &mut CardRequest) -> Result<(), Reason> {
        request.selector = selector(pod, settings.exact_models)?;
        hami::read_policy(pod, request)
    }

    fn warn(&self, pod: &Pod, into: &mut Vec<String>) {
        let (memory, percentage) = (&self.spec.memory, &self.config.resource_memory_percentage_name);
        for Container { name, requests, .. } in &pod.spec.containers {
            if requests.amount(percentage) > 0 && requests.amount(memory) > 0 {
                into.push(format!("In container {name:?}, {percentage} has no effect beside {memory}."));
            }
            if requests.amount(&self.spec.cores) > 100 {
                let cores = &self.spec.cores;
                into.push(format!(
                    "In container {name:?}, {cores} counts as 100, which is all of each card."
                ));
            }
        }
    }

    fn held(&self, pod: &Pod, into: &mut Vec<Record>) {
        hami::held(pod, |stem| (stem == STEM).then(|| self.spec.family.clone()), into);
        mig::read_reservations(pod, &self.spec.family, into);
    }

    /// Also warns of the variables that HAMi's webhook would have set, since a scheduler cannot set them.
    fn write(&self, allocation: &Allocation, into: &mut Assignment) {
        for request in &allocation.request.containers {
            let container @ Container { name, .. } = &allocation.pod.spec.containers[request.index];
            for (setting, variable, _) in self.environment(container) {
                if !container.env_names.iter().any(|name| name == variable) {
                    into.warnings
                        .push(format!("{setting} has no effect unless container {name:?} sets {variable}"));
                }
            }
        }
        hami::write(STEM, allocation, into);
        mig::reserve(allocation, into);
    }

    /// The plugin removes each device that it has served from the list to allocate.
    fn is_served(&self, pod: &Pod) -> Option<bool> {
        let list = || list::decode(pod.annotations.get(&list::to_allocate_key(STEM))?).ok();
        let has_devices = || list().is_some_and(|list| list.iter().any(|it| !it.is_empty()));
        (hami::is_allocating(pod) && has_devices()).then_some(false)
    }

    fn admit(&self, _: &Pod, patch: &mut ContainerPatch) {
        let FamilySpec { counts, memory, cores, overwrite_env, .. } = &self.spec;
        let (percentage, requests) = (&self.config.resource_memory_percentage_name, &patch.original.requests);
        if !counts.iter().any(|name| patch.asks(name)) {
            let asks_for_slice = [memory, percentage, cores].iter().any(|name| patch.asks(name));
            if !asks_for_slice || self.spec.has_count_in(patch.original) {
                // gpushare's plugin hands over its card in the same variable.
                if *overwrite_env && !patch.asks(gpushare::MEMORY) {
                    patch.hide_devices("NVIDIA_VISIBLE_DEVICES", "none");
                }
                return;
            }
            if let count @ 1.. = self.config.default_count.unwrap_or(1) {
                patch.set_limit(&counts[0], count.into());
            }
        }
        // A bare count books all cores too, but writing them would keep the pod off nodes with whole devices.
        if requests.amount(percentage) == 100 && !patch.asks(memory) && requests.get(cores).is_none() {
            patch.set_limit(cores, 100);
        }
        for (_, variable, value) in self.environment(patch.original) {
            patch.set_variable(variable, &value);
        }
    }
}

impl Nvidia {
    /// The memory and cores that a container names. Memory of 0 would lift the limit, so it counts as not named.
    fn stated_slice(&self, container: &Container) -> Result<(Option<Memory>, Option<Amount>), Reason> {
        let fixed = hami::memory_in_mib(container, &self.spec.memory, self.spec.memory_factor)?;
        let percentage = &self.config.resource_memory_percentage_name;
        let percent = whole_number(container, percentage)?.filter(|&percent| percent > 0);
        if let Some(percent @ 101..) = percent {
            let what = format!("container {:?} asks for {percent} {percentage}", container.name);
            return Err(invalid(what, "Ask for at most 100, which is all of each card"));
        }
        let memory = fixed.map(Memory::Fixed).or(percent.map(Memory::Percent));
        Ok((memory, whole_number(container, &self.spec.cores)?))
    }

    /// The variables that HAMi's library reads in a container: the setting behind each, its name and its value.
    fn environment(&self, container: &Container) -> impl Iterator<Item = (&str, &'static str, String)> {
        let (name, policy) = (&*self.config.resource_priority_name, &*self.config.gpu_core_policy);
        let priority =
            container.requests.get(name).map(|it| (name, "CUDA_TASK_PRIORITY", it.units().to_string()));
        let policy = (!matches!(policy, "" | "default"))
            .then(|| ("gpuCorePolicy", "GPU_CORE_UTILIZATION_POLICY", policy.into()));
        priority.into_iter().chain(policy)
    }
}

fn selector(pod: &Pod, exact_models: bool) -> Result<CardSelector, Reason> {
    let one_numa_node = match pod.annotations.get(NUMA).unwrap_or_default().trim().to_lowercase().as_str() {
        "true" | "t" | "1" => true,
        "false" | "f" | "0" | "" => false,
        other => return Err(bad_annotation(NUMA, other, "true or false")),
    };
    let modes = listed(pod, MODES)?;
    if let Some(mode) = modes.iter().find(|mode| !["hami-core", "mig", "mps"].contains(&mode.as_str())) {
        return Err(bad_annotation(MODES, mode, "hami-core, mig or mps"));
    }
    Ok(CardSelector {
        models: listed(pod, MODELS)?,
        barred_models: listed(pod, BARRED_MODELS)?,
        ids: listed_ids(pod, IDS)?,
        barred_ids: listed_ids(pod, BARRED_IDS)?,
        modes,
        exact_models,
        one_numa_node,
        ..CardSelector::default()
    })
}
