//! What a pod asks of NVIDIA cards, in HAMi's resources and annotations.

use berth_engine::{Assignment, Reason};
use berth_model::{Container, Pod};

use super::{
    bad_annotation, catalog::Nvidia, invalid, lacks_count, listed, memory_in_mib, read_policy,
    warn_of_runtime_class, whole_number,
};
use crate::devices::cards::{
    Family,
    demand::{Ask, Demand, Memory, Wishes},
    policy::Policy,
};

const MODELS: &str = "nvidia.com/use-gputype";
const BARRED_MODELS: &str = "nvidia.com/nouse-gputype";
const IDS: &str = "nvidia.com/use-gpuuuid";
const BARRED_IDS: &str = "nvidia.com/nouse-gpuuuid";
const NUMA: &str = "nvidia.com/numa-bind";
const MODES: &str = "nvidia.com/vgpu-mode";
pub(crate) const ANNOTATIONS: [&str; 6] = [MODELS, BARRED_MODELS, IDS, BARRED_IDS, NUMA, MODES];

pub(crate) fn demand(
    pod: &Pod,
    config: &Nvidia,
    mut policy: Policy,
    exact_models: bool,
) -> Result<Option<Demand>, Reason> {
    let [usual, renamed] = config.count_names();
    let resource = if pod.spec.requests.amount(renamed) > 0 { renamed } else { usual };
    let (mut asks, mut is_slice) = (Vec::new(), false);
    for (position, container) in pod.spec.containers.iter().enumerate() {
        let (memory, cores) = stated_slice(container, config)?;
        let states_slice = memory.is_some() || cores.is_some_and(|cores| cores > 0);
        match whole_number(container, resource)?.unwrap_or(0) {
            0 if states_slice => return Err(lacks_count(container, resource)),
            0 => continue,
            cards => asks.push(Ask {
                container: position,
                role: container.role,
                cards: cards.try_into().unwrap_or(usize::MAX),
                memory: memory.unwrap_or(match config.default_memory {
                    0 => Memory::WHOLE,
                    default => Memory::Fixed(default.into()),
                }),
                // As HAMi's webhook has it: all the memory and no word on cores means the whole card.
                cores: match memory {
                    None | Some(Memory::WHOLE) => cores.unwrap_or(100),
                    Some(_) => cores.unwrap_or(config.default_cores.into()),
                }
                .min(100),
                template: None,
            }),
        }
        is_slice |= states_slice;
    }
    if asks.is_empty() {
        return Ok(None);
    }
    if resource != usual && pod.spec.requests.amount(usual) > 0 {
        return Err(invalid(
            format!("pod asks for both {usual} and {renamed}"),
            "Use the one that the nodes list",
        ));
    }
    let mut wishes = wishes(pod, exact_models)?;
    read_policy(pod, &mut policy, &mut wishes)?;
    let is_slice = is_slice || wishes.restrict();
    Ok(Some(Demand {
        family: Family::Nvidia,
        resource: resource.into(),
        asks,
        wishes,
        policy,
        is_slice,
        unshareable: None,
    }))
}

/// The memory and cores that a container names. Memory of 0 would lift the limit, so it counts as not named.
fn stated_slice(container: &Container, config: &Nvidia) -> Result<(Option<Memory>, Option<i64>), Reason> {
    let fixed = memory_in_mib(container, &config.resource_memory_name, config.memory_factor)?;
    let percentage = &config.resource_memory_percentage_name;
    let percent = whole_number(container, percentage)?.filter(|&percent| percent > 0);
    if let Some(percent @ 101..) = percent {
        let what = format!("container {:?} asks for {percent} {percentage}", container.name);
        return Err(invalid(what, "Ask for at most 100, which is all of each card"));
    }
    Ok((
        fixed.map(Memory::Fixed).or(percent.map(Memory::Percent)),
        whole_number(container, &config.resource_core_name)?,
    ))
}

fn wishes(pod: &Pod, exact_models: bool) -> Result<Wishes, Reason> {
    let one_numa_node = match pod.annotations.get(NUMA).unwrap_or_default().trim().to_lowercase().as_str() {
        "true" | "t" | "1" => true,
        "false" | "f" | "0" | "" => false,
        other => return Err(bad_annotation(NUMA, other, "true or false")),
    };
    let modes = listed(pod, MODES);
    if let Some(mode) = modes.iter().find(|mode| !["hami-core", "mig", "mps"].contains(&mode.as_str())) {
        return Err(bad_annotation(MODES, mode, "hami-core, mig or mps"));
    }
    Ok(Wishes {
        models: listed(pod, MODELS),
        barred_models: listed(pod, BARRED_MODELS),
        ids: listed(pod, IDS),
        barred_ids: listed(pod, BARRED_IDS),
        modes,
        exact_models,
        one_numa_node,
        ..Wishes::default()
    })
}

/// The plugin needs nothing beyond the device list, but the pod may lack what HAMi's webhook would have added.
pub(crate) fn assign(pod: &Pod, demand: &Demand, config: &Nvidia, into: &mut Assignment) {
    warn_of_runtime_class(pod, &config.runtime_class_name, into);
    for container in demand.asks.iter().map(|ask| &pod.spec.containers[ask.container]) {
        for (setting, variable, _) in environment(container, config) {
            if !container.env_names.iter().any(|name| name == variable) {
                let name = &container.name;
                into.warnings
                    .push(format!("{setting} has no effect unless container {name:?} sets {variable}"));
            }
        }
    }
}

/// The variables that the limiter in a device container reads: the setting behind each, its name and its value.
pub(crate) fn environment<'a>(
    container: &Container,
    config: &'a Nvidia,
) -> impl Iterator<Item = (&'a str, &'static str, String)> + use<'a> {
    let (priority, policy) = (config.resource_priority_name.as_str(), config.gpu_core_policy.as_str());
    let priority =
        container.requests.get(priority).map(|it| (priority, "CUDA_TASK_PRIORITY", it.units().to_string()));
    let has_policy = !matches!(policy, "" | "default");
    priority
        .into_iter()
        .chain(has_policy.then(|| ("gpuCorePolicy", "GPU_CORE_UTILIZATION_POLICY", policy.into())))
}
