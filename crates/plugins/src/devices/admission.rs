//! The changes that only a webhook can make to a device pod, since its spec is fixed once it is created.

use berth_model::{Key, Kind, Node, Object, Pod, Text, tree::Fault};
use serde_json::{Value, json};

use super::{
    cards::CardRequest,
    vendors::{
        ConfigSource, ContainerPatch, Found, Settings, Vendors, holds_device_config, read_device_config,
        read_settings,
    },
};
use crate::config::{Args, per_profile};

const USE_NODE_SELECTOR: &str = "Use nodeSelector with kubernetes.io/hostname";

pub struct Admission {
    /// The first profile takes the pods that name no scheduler.
    profiles: Vec<(Text, Settings)>,
    vendors: Vendors,
    config: ConfigSource,
}

/// A pod with `nodeName` that asks for whole cards. Whether that works depends on the node's device plugin.
pub struct PinnedPod {
    pub node: Text,
    requests: Vec<CardRequest>,
}

impl Admission {
    pub(crate) fn build(names: impl Iterator<Item = Text>, args: &[Args]) -> Result<Self, Fault> {
        let (config, vendors) = ConfigSource::read(args)?;
        Ok(Self { profiles: names.zip(per_profile(args, read_settings)?).collect(), vendors, config })
    }

    /// Where HAMi's configuration is, unless it came from a file.
    pub fn config_map(&self) -> Option<&Key> {
        self.config.config_map()
    }

    /// Applies HAMi's ConfigMap, or the defaults for `None`. The error says what is in force instead.
    pub fn configure(&mut self, config_map: Option<&Value>) -> Result<(), String> {
        self.vendors = self.config.update(config_map)?;
        Ok(())
    }

    /// A sentence that says which device configuration is in use.
    pub fn configuration(&self) -> String {
        self.config.to_string()
    }

    /// Whether this ConfigMap holds a device configuration of which the one in use is not a copy.
    pub fn overlooks(&self, config_map: &Value) -> bool {
        let has_none = matches!(self.config, ConfigSource::ConfigMap(_, Found::Absent));
        holds_device_config(config_map)
            && (has_none || !read_device_config(config_map).is_ok_and(|it| it == self.vendors))
    }

    /// Limits that make both HAMi's webhook and Berth's treat a container as one with devices.
    pub fn sample_limits(&self) -> Value {
        let first = self.vendors.families().next();
        first.map_or(Value::Null, |spec| json!({spec.counts[0].as_str(): "1", spec.memory.as_str(): "1"}))
    }

    /// Completes a pod that names us or no scheduler, and routes it to us if it wants devices. The error is why
    /// it must be denied. A pod that cannot be read is left as it is.
    pub fn admit(&self, manifest: &mut Value) -> Result<Option<PinnedPod>, String> {
        let Some(pod) = decode(manifest) else { return Ok(None) };
        let named = self.profiles.iter().find(|(name, _)| *name == pod.scheduler);
        let unnamed = self.profiles.first().filter(|_| pod.scheduler == "default-scheduler");
        let Some((scheduler, settings)) = named.or(unnamed) else { return Ok(None) };
        if let Some(cure) = self.config.fault() {
            let mut families = self.vendors.enabled(settings).flat_map(|vendor| vendor.families());
            if families.any(|it| pod.spec.requests.amounts().any(|(name, _)| it.has_resource(name))) {
                return Err(format!("the pod needs HAMi's device configuration, which is malformed. {cure}"));
            }
        }

        let mut originals = pod.spec.containers.iter();
        for list in ["/spec/initContainers", "/spec/containers"] {
            let containers = manifest.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            for (json, original) in containers.zip(originals.by_ref()) {
                let mut patch = ContainerPatch { json, original };
                self.vendors.enabled(settings).for_each(|vendor| vendor.admit(&pod, &mut patch));
            }
        }

        let Some(pod) = decode(manifest) else { return Ok(None) };
        let requests = self.vendors.requests(&pod, settings).map_err(|reason| {
            [reason.summary].into_iter().chain(reason.detail).collect::<Vec<_>>().join(". ")
        })?;
        if let Some(node) = pod.node.clone() {
            if requests.iter().any(|request| request.is_slice) {
                return Err(format!(
                    "a pod with nodeName passes no scheduler, and so would get no share of a card. {USE_NODE_SELECTOR}"
                ));
            }
            // A static pod runs anyway, and denying its mirror would only hide it.
            return Ok(
                (!requests.is_empty() && !pod.is_owned_by(&["Node"])).then_some(PinnedPod { node, requests })
            );
        }
        // A pod whose count is 0 gets no card, but the default scheduler would look for its card memory on a node.
        if !requests.is_empty() || self.vendors.asks_for_unlisted(&pod, settings) {
            manifest["spec"]["schedulerName"] = scheduler.as_str().into();
        }
        if let Some(family) = requests.first().and_then(|request| self.vendors.family_of(request))
            && !family.runtime_class.is_empty()
            && pod.spec.runtime_class.is_empty()
        {
            manifest["spec"]["runtimeClassName"] = family.runtime_class.as_str().into();
        }
        Ok(None)
    }

    /// Denies a pinned pod whose node shares the cards that it asks for. Returns a warning if the node is not known.
    pub fn check_node(&self, pod: &PinnedPod, node: Option<&Node>) -> Result<Option<String>, String> {
        const CAUSE: &str = "a pod with nodeName passes no scheduler, and so gets no card";
        let Some(node) = node else {
            return Ok(Some(format!(
                "{CAUSE} if HAMi's device plugin serves that node. {USE_NODE_SELECTOR}"
            )));
        };
        let mut registered = self
            .vendors
            .iter()
            .flat_map(|vendor| vendor.cards(node))
            .filter(|(_, pool)| !pool.as_ref().is_ok_and(|pool| pool.is_unconfirmed));
        if registered.any(|(family, _)| pod.requests.iter().any(|request| request.family == family)) {
            return Err(format!("{CAUSE} from HAMi's device plugin on {}. {USE_NODE_SELECTOR}", node.name));
        }
        Ok(None)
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
    fn a_count_of_zero_stays_and_the_pod_is_routed() {
        for (count, part) in [
            ("nvidia.com/gpu", "nvidia.com/gpumem"),
            ("nvidia.com/gpu", "nvidia.com/gpumem-percentage"),
            ("nvidia.com/vgpu", "nvidia.com/gpucores"),
            ("huawei.com/Ascend310P", "huawei.com/Ascend310P-memory"),
            ("huawei.com/Ascend910C", "huawei.com/Ascend910C-core"),
        ] {
            let mut spec = asking(json!({count: "0", part: "100"}));
            let admitted = admit(json!({"nvidia": {"runtimeClassName": "nvidia"}}), spec.clone());
            spec["schedulerName"] = "berth".into();
            assert_eq!(admitted, Ok(spec));
        }
    }

    #[test]
    fn whole_cards_with_node_name_are_denied_only_where_that_family_is_registered() {
        let admission = crate::admission(&[], &|_| Ok(None)).unwrap();
        let registrations = ["hami.io/node-nvidia-register", "hami.io/node-register-Ascend310P"];
        for (own, count) in ["nvidia.com/gpu", "huawei.com/Ascend310P"].into_iter().enumerate() {
            let mut pod = json!({"spec": asking(json!({count: "1"}))});
            pod["spec"]["nodeName"] = "n1".into();
            let pinned = admission.admit(&mut pod).unwrap().unwrap();
            let on = |key: &str| {
                let annotations = [(key, r#"[{"id": "a", "count": 1, "devmem": 1}]"#)].into_iter().collect();
                admission
                    .check_node(&pinned, Some(&Node { name: "n1".into(), annotations, ..Node::default() }))
            };
            assert!(on(registrations[own]).unwrap_err().contains("on n1. Use nodeSelector"));
            assert_eq!(on(registrations[1 - own]), Ok(None));
            assert!(admission.check_node(&pinned, None).unwrap().unwrap().contains("if HAMi's"));
        }
    }

    #[test]
    fn a_malformed_config_map_denies_its_pods_unless_a_good_one_came_before() {
        let mut admission = crate::admission(&[], &|_| Ok(None)).unwrap();
        let config_map = |text: &str| json!({"data": {"device-config.yaml": text}});
        let admit = |admission: &Admission, resource: &str| {
            let mut pod = json!({"spec": asking(json!({resource: "1"}))});
            admission.admit(&mut pod).map(|_| pod["spec"]["containers"][0]["resources"]["limits"].take())
        };
        admission.configure(Some(&config_map("nvidia: {defaultGPUNum: two}"))).unwrap_err();
        for resource in ["nvidia.com/gpumem", "nvidia.com/gpu", "huawei.com/Ascend310P"] {
            assert!(admit(&admission, resource).unwrap_err().contains("nvidia.defaultGPUNum"));
        }
        assert!(admit(&admission, "cpu").is_ok() && admit(&admission, "aliyun.com/gpu-mem").is_ok());
        admission.configure(Some(&config_map("nvidia: {defaultGPUNum: 2}"))).unwrap();
        admission.configure(Some(&config_map("nvidia: ["))).unwrap_err();
        assert_eq!(admit(&admission, "nvidia.com/gpumem").unwrap()["nvidia.com/gpu"], "2");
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
