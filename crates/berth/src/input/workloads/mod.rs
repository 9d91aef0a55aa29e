//! Reads workloads, and works out what their controllers would do.

mod controller;
mod kinds;
mod live_pods;
mod part;
mod size;
mod update;

use berth_model::{
    Key, LabelSelector, Metadata, Owner, Pod,
    tree::{self, Fault, Step},
};
pub(super) use controller::{Outcome, Surroundings};
pub(super) use kinds::WorkloadKind;
use kinds::{KINDS, RoleSpec};
pub(super) use live_pods::LivePods;
use part::Part;
use serde_json::{Value, json};
pub(super) use size::Size;
use update::Update;

use super::schema;
use crate::json::{entry, items, text};

pub(super) struct Workload {
    kind: &'static WorkloadKind,
    key: Key,
    owner: Owner,
    metadata: Metadata,
    /// Matches the pods that it already has, besides those that it owns directly.
    selector: Option<LabelSelector>,
    roles: Vec<Role>,
    /// How many equal groups its pods form. It is at least 1.
    groups: usize,
    /// How many pods of a group must start together.
    gang: Option<u32>,
    update: Update,
    is_suspended: bool,
    pub(super) is_stored: bool,
    /// The manifest's `spec`, unchanged.
    spec: Value,
}

/// The pods that one template makes.
struct Role {
    /// Their names, without the number.
    name: String,
    template: Value,
    /// The template before admission.
    written: Pod,
    count: usize,
}

impl WorkloadKind {
    /// Kubernetes' own kinds match whichever of its groups the object names, and the schema then checks that.
    pub(super) fn of(kind: &str, object: &Value) -> Option<&'static Self> {
        KINDS.iter().find(|row| row.name == kind && schema::is_same_group(row.group, schema::group(object)))
    }

    pub(super) fn is_built_in(&self) -> bool {
        schema::is_built_in(self.group)
    }
}

/// Whether the object describes containers at any depth, so that some controller is likely to make pods of it.
pub(super) fn makes_pods(object: &Value) -> bool {
    fn holds(value: &Value, is_sign: fn(&Value) -> bool) -> bool {
        match value {
            Value::Array(items) => items.iter().any(|item| holds(item, is_sign)),
            Value::Object(entries) => is_sign(value) || entries.values().any(|it| holds(it, is_sign)),
            _ => false,
        }
    }
    // A custom kind may give only an image, some resources, or the name of an object that has the template.
    let has_part = |it: &Value| {
        let is_sized = ["requests", "limits"].iter().any(|list| it["resources"][list].is_object());
        is_sized || it["image"].is_string() || it["runtimeRef"].is_object() || it["predictor"].is_object()
    };
    holds(object, |it| it["containers"].is_array())
        || (!schema::is_built_in(schema::group(object)) && holds(&object["spec"], has_part))
}

impl Workload {
    pub(super) fn read(kind: &'static WorkloadKind, key: Key, value: &Value) -> Result<Self, Fault> {
        let object = Part::whole(value);
        let spec = object.at(kind.spec);
        let mut roles = Vec::new();
        for role in kind.roles {
            let parts =
                role.at.strip_suffix(".*").map_or_else(|| vec![spec.at(role.at)], |at| spec.at(at).each());
            for part in parts {
                roles.push(Role::read(&key, role, &part, &spec)?);
            }
        }
        if roles.is_empty() {
            return Err(Fault::new("found no pod template").under("spec"));
        }
        let is_end = |condition: &Value| {
            ["Complete", "Completed", "Succeeded", "Failed"].contains(&text(&condition["type"]))
                && condition["status"] == "True"
        };
        let mut most = spec.count("completions", u32::MAX)?;
        if kind.is_built_in() {
            most = most.saturating_sub(object.count("status.succeeded", 0)?);
        }
        if items(&value["status"]["conditions"]).iter().any(is_end) {
            most = 0;
        }
        roles.iter_mut().for_each(|role| role.count = role.count.min(most as usize));
        let pods = roles.iter().fold(0, |sum: u32, role| sum.saturating_add(role.count as u32));

        let selector: Option<LabelSelector> = match (kind.name, kind.name_labels) {
            ("ReplicationController", _) => tree::read(&json!({"matchLabels": spec.value["selector"]})).ok(),
            _ if kind.is_built_in() => spec.at("selector").read()?,
            (_, [label, ..]) => tree::read(&json!({"matchLabels": {*label: key.name}})).ok(),
            _ => None,
        };
        Ok(Self {
            kind,
            owner: Owner { kind: kind.name.into(), name: key.name.clone() },
            key,
            metadata: object.at("metadata").read()?,
            selector: selector.filter(|it| !it.is_empty()),
            roles,
            groups: kind.groups.map_or(Ok(1), |path| spec.count(path, 1))?.max(1) as usize,
            gang: (kind.gang)(&object, &spec, pods)?.filter(|&minimum| minimum > 0),
            update: Update::read(kind, &spec, pods)?,
            is_suspended: object.flag(kind.suspend)?,
            is_stored: schema::was_stored(value),
            spec: value["spec"].clone(),
        })
    }

    pub(super) fn size(&self) -> Size {
        let own_claims = items(&self.spec["volumeClaimTemplates"]).len();
        let pods: i128 = self.roles.iter().map(|role| role.count as i128).sum();
        let volumes = |role: &Role| {
            let Pod { volumes, spec, .. } = &role.written;
            role.count as i128 * (volumes.len() + spec.resource_claims.len() + own_claims) as i128
        };
        let bytes = pods * self.spec.to_string().len() as i128;
        Size { pods, volumes: self.roles.iter().map(volumes).sum(), bytes }
    }

    /// The first key of a template that Kubernetes does not know. The schema checks only Kubernetes' own kinds.
    pub(super) fn unknown_key(&self) -> Option<Fault> {
        let mut roles = self.roles.iter().filter(|_| !self.kind.is_built_in() && !self.is_stored);
        roles.find_map(|role| schema::check_template(&role.template).err())
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.name, self.key)
    }
}

impl Role {
    fn read(workload: &Key, role: &RoleSpec, part: &Part, spec: &Part) -> Result<Self, Fault> {
        let mut templates = role.templates.iter().map(|path| part.at(path));
        let missing =
            || Fault::new(format_args!("the key {:?} is missing", role.templates[0])).under_path(&part.path);
        let found = templates.find(Part::exists).ok_or_else(missing)?;
        let (written, mut template) = (found.read()?, found.value.clone());
        // A Volcano Job sets these for all its tasks.
        for key in ["schedulerName", "priorityClassName"] {
            if spec.value[key].is_string() && text(&template["spec"][key]).is_empty() {
                *entry(entry(&mut template, "spec"), key) = spec.value[key].clone();
            }
        }
        let own = ["name", "groupName"].iter().find_map(|key| part.value[key].as_str());
        let infix = match part.path.last() {
            Some(Step::Key(key)) if role.at.ends_with('*') => key.to_lowercase(),
            Some(Step::Index(index)) => own.map_or_else(|| index.to_string(), String::from),
            _ => role.name.into(),
        };
        let name = if infix.is_empty() {
            workload.name.to_string()
        } else {
            format!("{}-{infix:.63}", workload.name)
        };
        Ok(Self { name, template, written, count: (role.count)(part)? as usize })
    }
}
