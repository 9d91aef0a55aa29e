//! The changes that only a webhook can make to a device pod, since its spec is fixed once it is created.

use berth_model::{Amount, Container, Key, Kind, Object, Pod, Text, tree::Fault};
use serde_json::{Value, json};

use super::{
    cards::Family,
    gpushare,
    hami::{
        ascend,
        catalog::{Catalog, Chip},
        nvidia,
    },
    settings::{CatalogSource, Settings},
    vendors::Vendors,
};
use crate::config::{Args, per_profile};

pub struct Admission {
    /// The first takes the pods that name no scheduler.
    profiles: Vec<(Text, Settings)>,
    vendors: Vendors,
    config_map: Option<Key>,
}

impl Admission {
    pub(crate) fn build(names: impl Iterator<Item = Text>, args: &[Args]) -> Result<Self, Fault> {
        let (catalog, config_map) = match CatalogSource::read(args)? {
            CatalogSource::File(catalog) => (*catalog, None),
            CatalogSource::ConfigMap(key) => (Catalog::default(), Some(key)),
        };
        let profiles = names.zip(per_profile(args, Settings::read)?).collect();
        Ok(Self { profiles, vendors: Vendors { catalog }, config_map })
    }

    /// Where HAMi's configuration is, unless it came from a file.
    pub fn config_map(&self) -> Option<&Key> {
        self.config_map.as_ref()
    }

    /// `None` if there is no such ConfigMap. One that cannot be read changes nothing.
    pub fn configure(&mut self, config_map: Option<&Value>) -> Result<(), Fault> {
        self.vendors.catalog = config_map.map(Catalog::read_any).transpose()?.unwrap_or_default();
        Ok(())
    }

    /// The limits of a container that any such webhook takes for a device container.
    pub fn sample_limits(&self) -> Value {
        let nvidia = &self.vendors.catalog.nvidia;
        json!({nvidia.count_names()[0]: "1", nvidia.resource_memory_name.as_str(): "1"})
    }

    /// Completes a pod that names us or no scheduler, and routes it to us if it wants devices. The error is why
    /// it must be denied. A pod that cannot be read is left as it is.
    pub fn admit(&self, manifest: &mut Value) -> Result<(), String> {
        let Some(pod) = decode(manifest) else { return Ok(()) };
        let named = self.profiles.iter().find(|(name, _)| *name == pod.scheduler);
        let unnamed = self.profiles.first().filter(|_| pod.scheduler == "default-scheduler");
        let Some((scheduler, settings)) = named.or(unnamed) else { return Ok(()) };

        let (catalog, mut read) = (&self.vendors.catalog, pod.spec.containers.iter());
        for list in ["/spec/initContainers", "/spec/containers"] {
            let containers = manifest.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            for (json, read) in containers.zip(read.by_ref()) {
                let mut draft = Draft { json, read };
                if settings.nvidia {
                    draft.complete_nvidia(catalog);
                }
                if settings.ascend {
                    draft.complete_ascend(catalog, &pod);
                }
            }
        }

        let Some(pod) = decode(manifest) else { return Ok(()) };
        let demands = self.vendors.demands(&pod, settings).map_err(|reason| {
            [reason.summary].into_iter().chain(reason.detail).collect::<Vec<_>>().join(". ")
        })?;
        let Some(demand) = demands.first() else { return Ok(()) };
        match &pod.node {
            Some(_) if demand.is_slice => {
                return Err("a pod with nodeName passes no scheduler, and so would get no share of a card. \
                            Use nodeSelector with kubernetes.io/hostname"
                    .into());
            }
            Some(_) => return Ok(()),
            None => manifest["spec"]["schedulerName"] = scheduler.as_str().into(),
        }
        let chip = catalog.chips.iter().find(|chip| chip.resource_name == demand.resource);
        let class = match (&demand.family, chip) {
            (Family::Nvidia, _) => catalog.nvidia.runtime_class_name.as_str(),
            (_, Some(chip)) => chip.runtime_class_name.as_str(),
            _ => "",
        };
        if !class.is_empty() && pod.spec.runtime_class.is_empty() {
            manifest["spec"]["runtimeClassName"] = class.into();
        }
        Ok(())
    }
}

fn decode(manifest: &Value) -> Option<Pod> {
    match Object::from_value(Kind::POD, manifest) {
        Ok(Object::Pod(pod)) if manifest["spec"].is_object() => Some(*pod),
        _ => None,
    }
}

/// A container to change, and what it asked for at first.
struct Draft<'a> {
    json: &'a mut Value,
    read: &'a Container,
}

impl Draft<'_> {
    fn asks(&self, resource: &str) -> bool {
        self.read.requests.amount(resource) > 0
    }

    fn complete_nvidia(&mut self, Catalog { nvidia: config, .. }: &Catalog) {
        let percentage = &config.resource_memory_percentage_name;
        let slices = [&config.resource_memory_name, percentage, &config.resource_core_name];
        if !config.count_names().iter().any(|name| self.asks(name)) {
            if !slices.iter().any(|name| self.asks(name)) {
                // gpushare's plugin hands over its card in the same variable.
                let hides = config.overwrite_env && !self.asks(gpushare::MEMORY);
                return self.hide_devices(hides, "NVIDIA_VISIBLE_DEVICES", "none");
            }
            let count = config.default_count.unwrap_or(1);
            if count > 0 {
                self.set_limit(config.count_names()[0], count.into());
            }
        }
        // A bare count books every core too, but writing that down would bar it from nodes with whole devices.
        let takes_all =
            self.read.requests.amount(percentage) == 100 && !self.asks(&config.resource_memory_name);
        if takes_all && self.read.requests.get(&config.resource_core_name).is_none() {
            self.set_limit(&config.resource_core_name, 100);
        }
        for (_, variable, value) in nvidia::environment(self.read, config) {
            self.set_variable(variable, &value);
        }
    }

    fn complete_ascend(&mut self, catalog: &Catalog, pod: &Pod) {
        let is_asked = |chip: &&Chip| {
            [&chip.resource_name, &chip.resource_memory_name, &chip.resource_core_name]
                .iter()
                .any(|it| self.asks(it))
        };
        let Some(chip) = catalog.chips.iter().find(is_asked) else {
            let overwrites = catalog.chips.iter().any(|chip| chip.overwrite_env);
            return self.hide_devices(overwrites, "ASCEND_VISIBLE_DEVICES", "");
        };
        let count = self.read.requests.amount(&chip.resource_name);
        if count <= 1 {
            self.set_limit(&chip.resource_name, if chip.paired && chip.super_pod { 2 } else { 1 });
        }
        if let Some(memory) = ascend::rounded_memory(pod, self.read, chip) {
            self.set_limit(&chip.resource_memory_name, memory);
        }
    }

    /// A privileged container sees every device anyway, and is mostly one that manages them.
    fn hide_devices(&mut self, wanted: bool, variable: &str, value: &str) {
        if wanted && self.json["securityContext"]["privileged"] != true {
            self.set_variable(variable, value);
        }
    }

    fn set_limit(&mut self, resource: &str, amount: Amount) {
        if self.read.requests.amount(resource) != amount {
            for list in ["limits", "requests"] {
                let Some(resources) = entry(self.json, "resources").and_then(|it| entry(it, list)) else {
                    return;
                };
                resources[resource] = amount.to_string().into();
            }
        }
    }

    /// In place of any other value, so that a second call changes nothing.
    fn set_variable(&mut self, name: &str, value: &str) {
        let mut variables = self.json["env"].as_array().cloned().unwrap_or_default();
        let is_set =
            |it: &Value| it["value"].as_str().unwrap_or_default() == value && it["valueFrom"].is_null();
        if !variables.iter().rfind(|it| it["name"] == name).is_some_and(is_set) {
            variables.retain(|it| it["name"] != name);
            variables.push(json!({"name": name, "value": value}));
            self.json.as_object_mut().map(|container| container.insert("env".into(), variables.into()));
        }
    }
}

/// The object under `key`, made if it is missing.
fn entry<'a>(parent: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    let child = parent.as_object_mut()?.entry(key).or_insert(Value::Null);
    if !child.is_object() {
        *child = json!({});
    }
    Some(child)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(config: Value, spec: Value) -> Result<Value, String> {
        let mut admission = crate::admission(&[], &|_| Ok(None)).unwrap();
        admission.configure(Some(&config).filter(|it| !it.is_null())).unwrap();
        let mut pod = json!({"metadata": {"generateName": "a-"}, "spec": spec});
        admission.admit(&mut pod)?;
        let mut again = pod.clone();
        admission.admit(&mut again).unwrap();
        assert_eq!(again, pod, "a second call must change nothing");
        Ok(pod["spec"].take())
    }

    fn asking(limits: Value) -> Value {
        json!({"containers": [{"name": "a", "resources": {"limits": limits}}]})
    }

    #[test]
    fn limits_are_completed_as_hami_completes_them() {
        for (asked, completed) in [
            (json!({"nvidia.com/gpumem": "3000"}), json!({"nvidia.com/gpu": "1"})),
            (json!({"nvidia.com/gpu": "2"}), json!({})),
            (
                json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem-percentage": "100"}),
                json!({"nvidia.com/gpucores": "100"}),
            ),
            (json!({"aliyun.com/gpu-mem": "3"}), json!({})),
            (json!({"huawei.com/Ascend910C": "1"}), json!({"huawei.com/Ascend910C": "2"})),
            (
                json!({"huawei.com/Ascend310P-memory": "4000"}),
                json!({"huawei.com/Ascend310P": "1", "huawei.com/Ascend310P-memory": "6144"}),
            ),
            (
                json!({"huawei.com/Ascend310P": "1", "huawei.com/Ascend310P-memory": "13000"}),
                json!({"huawei.com/Ascend310P-memory": "21527"}),
            ),
        ] {
            let spec = admit(Value::Null, asking(asked.clone())).unwrap();
            let mut expected = asked;
            expected.as_object_mut().unwrap().extend(completed.as_object().unwrap().clone());
            assert_eq!(
                (&spec["containers"][0]["resources"]["limits"], &spec["schedulerName"]),
                (&expected, &json!("berth"))
            );
        }
    }

    #[test]
    fn the_configuration_gives_environment_and_runtime_class() {
        let config = json!({"nvidia": {
            "resourceCountName": "example.com/gpu", "defaultGPUNum": 2, "overwriteEnv": true,
            "gpuCorePolicy": "force", "runtimeClassName": "nvidia",
        }});
        let mut spec = asking(json!({"nvidia.com/gpucores": "30", "nvidia.com/priority": "0"}));
        spec["initContainers"] = json!([
            {"name": "plain", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]},
            {"name": "driver", "securityContext": {"privileged": true}},
        ]);
        let spec = admit(config, spec).unwrap();
        assert_eq!(spec["runtimeClassName"], "nvidia");
        assert_eq!(spec["containers"][0]["resources"]["limits"]["example.com/gpu"], "2");
        assert_eq!(
            spec["containers"][0]["env"],
            json!([{"name": "CUDA_TASK_PRIORITY", "value": "0"}, {"name": "GPU_CORE_UTILIZATION_POLICY", "value": "force"}])
        );
        assert_eq!(
            spec["initContainers"][0]["env"],
            json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}])
        );
        assert_eq!(spec["initContainers"][1]["env"], Value::Null);
    }

    #[test]
    fn a_gpushare_container_keeps_its_card_where_others_have_theirs_hidden() {
        let spec =
            admit(json!({"nvidia": {"overwriteEnv": true}}), asking(json!({"aliyun.com/gpu-mem": "3"})));
        assert_eq!(spec.unwrap()["containers"][0]["env"], Value::Null);
    }

    #[test]
    fn other_pods_are_left_alone() {
        let mut theirs = asking(json!({"nvidia.com/gpumem": "3000"}));
        theirs["schedulerName"] = "volcano".into();
        let mut pinned = asking(json!({"nvidia.com/gpu": "1"}));
        pinned["nodeName"] = "n1".into();
        for spec in
            [theirs, pinned, asking(json!({"cpu": "1"})), asking(json!({"cpu": "lots"})), json!(7), json!([])]
        {
            assert_eq!(admit(Value::Null, spec.clone()), Ok(spec));
        }
    }

    #[test]
    fn a_pod_that_could_never_get_its_devices_is_denied_with_the_cure() {
        let mut pinned = asking(json!({"nvidia.com/gpumem": "3000"}));
        pinned["nodeName"] = "n1".into();
        for (spec, cure) in [
            (pinned, "Use nodeSelector"),
            (asking(json!({"nvidia.com/gpumem": "16Gi"})), "such as 16384"),
            (asking(json!({"huawei.com/Ascend310P-memory": "30000"})), "at most 24576 MiB"),
            (
                asking(json!({"huawei.com/Ascend310P": "2", "huawei.com/Ascend310P-memory": "3000"})),
                "only whole",
            ),
            (
                asking(json!({"huawei.com/Ascend910C": "3", "huawei.com/Ascend910C-memory": "65536"})),
                "ask for 4",
            ),
        ] {
            let denial = admit(Value::Null, spec).unwrap_err();
            assert!(denial.contains(cure), "{denial}");
        }
    }
}
