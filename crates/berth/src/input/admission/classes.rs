//! What a pod gets from its PriorityClass and its RuntimeClass.

use std::collections::BTreeMap;

use berth_model::{Labels, Resources, Text, tree};
use serde::Deserialize;
use serde_json::Value;

use super::requirements::quantity_text;
use crate::json::{entry, push, text};

#[derive(Default)]
pub(super) struct Classes<T> {
    pub(super) by_name: BTreeMap<Text, T>,
    /// Whether every class is here, so that one that is missing does not exist.
    pub(super) is_complete: bool,
}

/// The warnings about an admitted pod.
#[derive(Default)]
pub(in crate::input) struct Doubts {
    /// The classes that it names, and that the files lack.
    pub(in crate::input) unknowns: Vec<String>,
    /// What the server would reject, and is let pass here, since files that describe a cluster often have it.
    pub(in crate::input) forgiven: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PriorityClass {
    value: i32,
    global_default: bool,
    preemption_policy: Option<Text>,
}

/// The classes that every server has.
const BUILT_IN: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RuntimeClass {
    overhead: Overhead,
    scheduling: Scheduling,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    pod_fixed: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    node_selector: Labels,
    tolerations: Vec<Value>,
}

impl Classes<PriorityClass> {
    /// A `priority` that the spec states is kept, since a file that describes a cluster often has no classes.
    pub(super) fn apply(&self, spec: &mut Value, doubts: &mut Doubts) -> Result<(), String> {
        let named = Text::from(text(&spec["priorityClassName"]));
        let found = if named.is_empty() {
            // Of several defaults, which only a race can create, the lowest counts.
            let defaults = self.by_name.iter().filter(|(_, class)| class.global_default);
            let lowest = defaults.min_by_key(|(_, class)| class.value);
            Some(lowest.map(|(name, class)| (name.clone(), class.clone())).unwrap_or_default())
        } else {
            let built_in = BUILT_IN.iter().find(|(name, _)| *name == named);
            let built_in = built_in.map(|&(_, value)| PriorityClass { value, ..PriorityClass::default() });
            built_in.or_else(|| self.by_name.get(&named).cloned()).map(|class| (named.clone(), class))
        };
        if !spec["priority"].is_null() {
            if self.is_complete && found.is_none_or(|(_, class)| spec["priority"] != class.value) {
                doubts.forgiven.push(
                    "the API server would reject its own priority; name a PriorityClass instead".into(),
                );
            }
            return Ok(());
        }
        let Some((name, class)) = found else {
            if self.is_complete {
                return Err(missing("PriorityClass", &named, &self.by_name));
            }
            doubts.unknowns.push(format!("PriorityClass {named} is not in the files; taking it as 0"));
            return Ok(());
        };
        *entry(spec, "priority") = class.value.into();
        *entry(spec, "priorityClassName") = name.as_str().into();

        let (own, policy) = (text(&spec["preemptionPolicy"]), class.preemption_policy.as_deref());
        let policy = policy.unwrap_or("PreemptLowerPriority");
        if own.is_empty() {
            *entry(spec, "preemptionPolicy") = policy.into();
        } else if own != policy && (self.is_complete || !name.is_empty()) {
            return Err(format!(
                "its preemptionPolicy is {own}, but its PriorityClass decides that. Name a class that has this policy"
            ));
        }
        Ok(())
    }
}

impl Classes<RuntimeClass> {
    pub(super) fn apply(&self, spec: &mut Value, doubts: &mut Doubts) -> Result<(), String> {
        let (name, none) = (Text::from(text(&spec["runtimeClassName"])), RuntimeClass::default());
        let RuntimeClass { overhead: Overhead { pod_fixed }, scheduling } = match self.by_name.get(&name) {
            Some(class) => class,
            None if name.is_empty() && self.is_complete => &none,
            None if name.is_empty() => return Ok(()),
            None if self.is_complete => return Err(missing("RuntimeClass", &name, &self.by_name)),
            None => {
                doubts
                    .unknowns
                    .push(format!("RuntimeClass {name} is not in the files; taking it to add nothing"));
                return Ok(());
            }
        };
        let own: Resources = tree::read(&spec["overhead"]).unwrap_or_default();
        if !own.is_empty() && own != *pod_fixed {
            return Err("it states an overhead that its RuntimeClass does not have. Remove it".into());
        }
        for (resource, quantity) in pod_fixed.quantities() {
            *entry(entry(spec, "overhead"), resource) = quantity_text(quantity);
        }
        for (key, value) in scheduling.node_selector.iter() {
            let own = entry(entry(spec, "nodeSelector"), key);
            if let Some(own) = own.as_str().filter(|&own| own != value) {
                return Err(format!(
                    "its nodeSelector has {key}={own}, and RuntimeClass {name} runs only on {key}={value}. Change one of them"
                ));
            }
            *own = value.into();
        }
        scheduling.tolerations.iter().for_each(|it| push(entry(spec, "tolerations"), it.clone()));
        Ok(())
    }
}

fn missing<T>(kind: &str, name: &str, known: &BTreeMap<Text, T>) -> String {
    let cure = match berth_model::nearest(name, known.keys().map(Text::as_str)) {
        Some(nearest) => format!("Correct it to {nearest}"),
        None if known.is_empty() => "Create it".into(),
        None => format!("Create it, or name one of {}", berth_model::some_of(known.keys(), 5)),
    };
    format!("there is no {kind} {name}. {cure}")
}
