//! The changes that only a webhook can make to a device pod, since its spec is fixed once it is created.

use berth_model::{Key, Kind, Object, Pod, Text, tree::Fault};
use serde_json::{Value, json};

use super::vendors::{ConfigSource, ContainerPatch, Settings, Vendors, read_device_config, read_settings};
use crate::config::{Args, per_profile};

pub struct Admission {
    /// The first profile takes the pods that name no scheduler.
    profiles: Vec<(Text, Settings)>,
    vendors: Vendors,
    config_map: Option<Key>,
}

impl Admission {
    pub(crate) fn build(names: impl Iterator<Item = Text>, args: &[Args]) -> Result<Self, Fault> {
        let (vendors, config_map) = ConfigSource::read(args)?;
        Ok(Self { profiles: names.zip(per_profile(args, read_settings)?).collect(), vendors, config_map })
    }

    /// Where HAMi's configuration is, unless it came from a file.
    pub fn config_map(&self) -> Option<&Key> {
        self.config_map.as_ref()
    }

    /// Applies HAMi's ConfigMap, or the defaults for `None`. One that cannot be read changes nothing.
    pub fn configure(&mut self, config_map: Option<&Value>) -> Result<(), Fault> {
        self.vendors = config_map.map(read_device_config).transpose()?.unwrap_or_default();
        Ok(())
    }

    /// Limits that make both HAMi's webhook and Berth's treat a container as one with devices.
    pub fn sample_limits(&self) -> Value {
        let first = self.vendors.families().next();
        first.map_or(Value::Null, |spec| json!({spec.counts[0].as_str(): "1", spec.memory.as_str(): "1"}))
    }

    /// Completes a pod that names us or no scheduler, and routes it to us if it wants devices. The error is why
    /// it must be denied. A pod that cannot be read is left as it is.
    pub fn admit(&self, manifest: &mut Value) -> Result<(), String> {
        let Some(pod) = decode(manifest) else { return Ok(()) };
        let named = self.profiles.iter().find(|(name, _)| *name == pod.scheduler);
        let unnamed = self.profiles.first().filter(|_| pod.scheduler == "default-scheduler");
        let Some((scheduler, settings)) = named.or(unnamed) else { return Ok(()) };

        let mut originals = pod.spec.containers.iter();
        for list in ["/spec/initContainers", "/spec/containers"] {
            let containers = manifest.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            for (json, original) in containers.zip(originals.by_ref()) {
                let mut patch = ContainerPatch { json, original };
                self.vendors.enabled(settings).for_each(|vendor| vendor.admit(&pod, &mut patch));
            }
        }

        let Some(pod) = decode(manifest) else { return Ok(()) };
        let requests = self.vendors.requests(&pod, settings).map_err(|reason| {
            [reason.summary].into_iter().chain(reason.detail).collect::<Vec<_>>().join(". ")
        })?;
        let Some(request) = requests.first() else { return Ok(()) };
        match &pod.node {
            Some(_) if request.is_slice => {
                return Err("a pod with nodeName passes no scheduler, and so would get no share of a card. \
                            Use nodeSelector with kubernetes.io/hostname"
                    .into());
            }
            Some(_) => return Ok(()),
            None => manifest["spec"]["schedulerName"] = scheduler.as_str().into(),
        }
        let class = self.vendors.family_of(request).map_or("", |spec| &spec.runtime_class);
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
