//! Reduces an object to the fields that scheduling reads. A field that `fields.yaml` does not name is dropped.

use berth_engine::Planner;
use berth_model::{CONDITION_TYPES, Kind, yaml};
use berth_plugins::hook_commands;
use serde_json::{Value, json};

use crate::json::{items, text};

pub(super) struct Fields(Value);

impl Fields {
    pub(super) fn load() -> Self {
        Self(yaml::documents(include_str!("fields.yaml")).expect("the built-in list is valid").remove(0))
    }

    pub(super) fn cover(&self, kind: Kind) -> bool {
        self.0.get(kind.name).is_some()
    }

    pub(super) fn scrub(&self, kind: Kind, mut object: Value, planner: &Planner) -> Value {
        let mut identity = json!({"metadata": object["metadata"]});
        keep(&mut identity, &self.0["every kind"]);
        keep(&mut object, &self.0[kind.name]);
        for (key, value) in identity["metadata"].as_object().into_iter().flatten() {
            object["metadata"][key] = value.clone();
        }
        let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        if let Some(annotations) = annotations
            && [Kind::POD, Kind::NODE, Kind::REPLICA_SET, Kind::STATEFUL_SET].contains(&kind)
        {
            annotations.retain(|key, value| {
                let is_read = [Kind::POD, Kind::NODE].contains(&kind) && planner.reads_annotation(key);
                if !is_read {
                    *value = "".into();
                }
                is_read || (kind != Kind::NODE && planner.resembles_request(key))
            });
        }
        if kind == Kind::POD {
            scrub_pod(&mut object);
        }
        let slash = if kind.group.is_empty() { "" } else { "/" };
        object["apiVersion"] = format!("{}{slash}{}", kind.group, kind.versions[0]).into();
        object["kind"] = kind.name.into();
        object
    }
}

fn keep(value: &mut Value, wanted: &Value) {
    match (value, wanted) {
        (Value::Array(items), Value::Object(_)) => items.iter_mut().for_each(|item| keep(item, wanted)),
        (Value::Object(entries), Value::Object(wanted)) => {
            entries.retain(|key, value| wanted.get(key).inspect(|wanted| keep(value, wanted)).is_some());
        }
        _ => {}
    }
}

fn scrub_pod(pod: &mut Value) {
    let mut retain = |list, is_kept: fn(&Value) -> bool| {
        if let Some(Value::Array(list)) = pod.pointer_mut(list) {
            list.retain(is_kept);
        }
    };
    // Drops the entries that have only a name left.
    for list in ["/spec/volumes", "/status/containerStatuses", "/status/initContainerStatuses"] {
        retain(list, |item| item.as_object().is_some_and(|entries| entries.len() > 1));
    }
    retain("/status/conditions", |condition| CONDITION_TYPES.contains(&text(&condition["type"])));
    for list in ["/spec/containers", "/spec/initContainers", "/spec/ephemeralContainers"] {
        let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter_map(Value::as_object_mut) {
            if let Some(Value::Array(mut mounts)) = container.remove("volumeMounts") {
                mounts.retain(|mount| !items(&mount["bindMountOptions"]).is_empty());
                if !mounts.is_empty() {
                    container.insert("volumeMounts".into(), mounts.into());
                }
            }
            container.retain(|key, value| key != "securityContext" || value["privileged"] == true);
            let hooks = container.remove("lifecycle").unwrap_or_default();
            let words = items(&hooks["postStart"]["exec"]["command"]);
            if let Some(command) = hook_commands().find(|it| words.iter().any(|word| text(word).contains(it)))
            {
                container.insert("lifecycle".into(), json!({"postStart": {"exec": {"command": [command]}}}));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn every_kind_that_is_watched_has_its_fields_listed() {
        let (fields, watches) = (Fields::load(), Config::default().planner().unwrap().watches());
        let missing: Vec<_> = watches.iter().filter(|watch| !fields.cover(watch.kind)).collect();
        assert!(missing.is_empty(), "add {missing:?} to fields.yaml");
    }

    #[test]
    fn of_a_hook_only_the_limiter_is_left() {
        const LIMITER: &str = "/hami-vnpu-core/limiter";
        let hook = |command: &str| json!({"name": "a", "lifecycle": {"postStart": {"exec": {"command": ["sh", command]}}}});
        let pod = json!({"metadata": {"name": "a"}, "spec": {"containers": [hook(&format!("K=secret {LIMITER}")), hook("secret")]}});
        let containers = &Fields::load().scrub(Kind::POD, pod, &Config::default().planner().unwrap())["spec"]
            ["containers"];
        assert_eq!(containers[0]["lifecycle"]["postStart"]["exec"]["command"], json!([LIMITER]));
        assert_eq!(containers[1], json!({"name": "a"}));
    }
}
