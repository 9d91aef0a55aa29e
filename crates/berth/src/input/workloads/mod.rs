//! Reads workloads, and works out what their controllers would do.

mod controller;
mod gangs;
mod kinds;
mod live_pods;
mod part;
mod size;
mod update;

use berth_model::{
    Key, LabelSelector, Metadata, Owner, Pod,
    tree::{self, Fault},
};
pub(super) use controller::{Outcome, Surroundings};
use gangs::Gang;
pub(super) use kinds::WorkloadKind;
use kinds::{KINDS, RoleSpec};
pub(super) use live_pods::LivePods;
use part::Part;
use serde_json::{Value, json};
pub(super) use size::Size;
use update::Update;

use super::{
    runtimes::{self, Runtimes},
    schema,
};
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
    /// Each group is one.
    gang: Option<Gang>,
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
    /// What the controller calls the role.
    own_name: String,
    labels: &'static [(&'static str, &'static str)],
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

    /// The kind of the object's group that `kind` looks like a slip for.
    pub(super) fn nearest(kind: &str, object: &Value) -> Option<&'static str> {
        berth_model::nearest(
            kind,
            KINDS.iter().filter(|row| row.group == schema::group(object)).map(|row| row.name),
        )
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
    pub(super) fn read(
        kind: &'static WorkloadKind,
        key: Key,
        value: &Value,
        runtimes: &Runtimes,
    ) -> Result<Self, Fault> {
        let completed =
            (kind.group == runtimes::GROUP).then(|| runtimes.complete(&key, value)).transpose()?;
        let value = completed.as_ref().unwrap_or(value);
        let object = Part::whole(value);
        let spec = object.at(kind.spec);
        if !spec.exists() && object.at("spec.clusterSelector").exists() {
            return Err(Fault::new("it runs in a RayCluster that exists, and starts none of its own"));
        }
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

        let groups = kind.groups.map_or(Ok(1), |path| spec.count(path, 1))?.max(1);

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
            groups: groups as usize,
            gang: (kind.gang)(&object, &spec, pods / groups)?.filter(|gang| !matches!(gang, Gang::Of(0))),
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
        // A TrainJob has a copy of its runtime even if it makes no pod.
        let bytes = pods.max(1) * self.spec.to_string().len() as i128;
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
        let infix = if role.at.ends_with('*') { part.name() } else { role.name.into() };
        let name = if infix.is_empty() {
            workload.name.to_string()
        } else {
            format!("{}-{infix:.63}", workload.name)
        };
        Ok(Self {
            name,
            own_name: infix,
            labels: role.labels,
            template,
            written,
            count: (role.count)(part)? as usize,
        })
    }
}
