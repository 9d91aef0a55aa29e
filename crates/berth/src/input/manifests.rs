//! Turns manifests into the objects that the API server would hold once they were applied.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use berth_engine::Watch;
use berth_model::{
    Key, Kind, Object, PODS, Pod, Text,
    tree::{self, Fault},
    yaml::Parser,
};
use indicatif::ProgressIterator;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Source, holds_anchors,
    live_pods::LivePods,
    schema,
    source::EMPTY,
    workloads::{self, Size, Workload},
};
use crate::{
    failure::{Failure, Result},
    output,
};

/// The API server's limit on the length of a name.
const LONGEST_NAME: usize = 253;

/// Files that have been parsed, each with its documents.
pub(crate) struct Manifests(Vec<(Source, Vec<(usize, Value)>)>);

impl Manifests {
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self> {
        let sources = Source::read_all(paths)?;
        let progress = output::progress("Reading", sources.len());
        let mut parser = Parser::default();
        let parse = |source: Source| {
            let documents = source.documents(&mut parser)?;
            // A named file that is empty is likely a failed export. One in a folder may be a template that rendered
            // to nothing.
            if documents.is_empty() && paths.contains(&source.path) {
                return Err(source.refuse(EMPTY));
            }
            // Finding a line parses the file again, so only a file's first repeated key is reported.
            let repeated =
                documents.iter().find_map(|(at, document)| Some((*at, document.repeated_key.as_ref()?)));
            if let Some((at, fault)) = repeated {
                output::warn(format!("{}; the last one counts", source.describe(at, fault)));
            }
            Ok((source, documents.into_iter().map(|(at, document)| (at, document.value)).collect()))
        };
        sources.into_iter().progress_with(progress).map(parse).collect::<Result<_>>().map(Self)
    }

    /// The first item of each list, which is where a snapshot has its header.
    pub(crate) fn first_items(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().flat_map(|(_, documents)| documents).filter_map(|(_, list)| list["items"].get(0))
    }

    /// The objects that `watches` cover, in file order, with each workload's missing pods in its place.
    /// One that names no namespace goes into `namespace`.
    pub(crate) fn objects(self, watches: &[Watch], namespace: &str) -> Result<Vec<Object>> {
        let mut reader = Reader { watches, namespace, ..Reader::default() };
        for (source, documents) in self.0 {
            for (document, value) in documents {
                reader
                    .add(value, None)
                    .map_err(|fault| Failure::BadInput(source.describe(document, &fault)))?;
            }
        }
        Ok(reader.finish())
    }
}

#[derive(Default)]
struct Reader<'a> {
    watches: &'a [Watch],
    namespace: &'a str,
    items: Vec<Item>,
    positions: HashMap<(String, Key), usize>,
    /// The objects that controllers would create. They are applied first, so that an object in the files replaces
    /// them.
    implied: Vec<Object>,
    /// The PriorityClasses by name. The global default is also under the empty name.
    priorities: HashMap<String, PriorityClass>,
    /// What the workloads in `items` would create.
    workloads_size: Size,
    warnings: BTreeSet<String>,
}

struct Item {
    content: Content,
    /// The `priorityClassName` of a pod that has no `priority` yet. It is empty if the pod names no class.
    priority_class: Option<String>,
}

enum Content {
    Object(Object),
    Workload(Box<Workload>),
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PriorityClass {
    /// Set only for the global default, whose name admission writes into a pod.
    #[serde(skip)]
    default_name: Option<Text>,
    value: i32,
    #[serde(default)]
    global_default: bool,
    preemption_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    generate_name: String,
}

impl<'a> Reader<'a> {
    /// Adds an object or a list. `implied_kind` is for the items of a typed list, such as a `PodList`, which have
    /// no `kind`.
    fn add(&mut self, mut value: Value, implied_kind: Option<&str>) -> Result<(), Fault> {
        if let Value::Array(items) = value {
            let mut items = items.into_iter().enumerate().filter(|(_, item)| !item.is_null());
            return items.try_for_each(|(index, item)| {
                self.add(item, implied_kind).map_err(|fault| fault.under(index))
            });
        }
        let entries = value.as_object_mut().ok_or_else(|| Fault::new("expected a Kubernetes object"))?;
        entries.retain(|key, _| !holds_anchors(key));
        let kind =
            entries.get("kind").and_then(Value::as_str).or(implied_kind).filter(|kind| !kind.is_empty());
        let kind = kind
            .ok_or_else(|| Fault::new("expected a Kubernetes object, but the key \"kind\" is missing"))?
            .to_owned();
        if let Some(item_kind) =
            kind.strip_suffix("List").filter(|it| it.is_empty() || entries.contains_key("items"))
        {
            return match entries.remove("items").ok_or_else(|| Fault::new("the key \"items\" is missing"))? {
                Value::Null => Ok(()),
                items => self.add(items, Some(item_kind)).map_err(|fault| fault.under("items")),
            };
        }
        if kind == "KubeSchedulerConfiguration" {
            self.warnings.insert(format!("skipped a {kind}: pass it with --config"));
            return Ok(());
        }
        if !workloads::KINDS.contains(&kind.as_str())
            && kind != "Pod"
            && !schema::was_stored(&value)
            && makes_pods(&value)
        {
            let name = value["metadata"]["name"].as_str().unwrap_or_default();
            self.warnings.insert(format!("skipped {kind} {name}: give its pods, or a Deployment or Job"));
        }
        if !schema::is_built_in(schema::group(&value)) && self.watch_of(&kind, &value).is_none() {
            return Ok(());
        }
        schema::check(&kind, &value)?;
        self.add_object(&kind, value)
    }

    /// Finds the watch that covers an object. A custom kind must match by group too, since several projects have a
    /// `PodGroup`.
    fn watch_of(&self, kind: &str, value: &Value) -> Option<&'a Watch> {
        let group = schema::group(value);
        let is_group =
            |watched| watched == group || (schema::is_built_in(watched) && schema::is_built_in(group));
        self.watches.iter().find(|watch| watch.kind.name == kind && is_group(watch.kind.group))
    }

    fn add_object(&mut self, kind: &str, mut value: Value) -> Result<(), Fault> {
        let watch = self.watch_of(kind, &value);
        // Two workloads get no pods: a Deployment's ReplicaSet, whose pods would be counted twice, and one from a
        // snapshot, which has no template.
        let is_workload = workloads::KINDS.contains(&kind)
            && !(schema::was_stored(&value) && value["spec"]["template"].is_null())
            && value["metadata"]["ownerReferences"][0]["kind"] != "Deployment";
        if kind == "PriorityClass" {
            let class: PriorityClass = tree::read(&value)?;
            if class.global_default {
                let default_name = Some(self.key_of(&value)?.name);
                self.priorities.insert(String::new(), PriorityClass { default_name, ..class.clone() });
            }
            self.priorities.insert(self.key_of(&value)?.name.into(), class);
        }
        if watch.is_none() && !is_workload {
            return Ok(());
        }

        let mut key = self.key_of(&value)?;
        let pod_spec = if is_workload { &value["spec"]["template"]["spec"] } else { &value["spec"] };
        let priority_class = pod_spec["priority"]
            .is_null()
            .then(|| pod_spec["priorityClassName"].as_str().unwrap_or_default().to_owned());
        let content = match watch {
            Some(watch) if !is_workload => {
                if !watch.kind.namespaced {
                    key.namespace = "".into();
                }
                if watch.kind == Kind::NODE {
                    default_pod_limit(&mut value);
                }
                if watch.kind == Kind::POD && !schema::was_stored(&value) {
                    self.implied.extend(workloads::ephemeral_claims(&key, &value["spec"]));
                }
                (value["metadata"]["namespace"], value["metadata"]["name"]) =
                    (json!(key.namespace), json!(key.name));
                Content::Object(Object::from_value(watch.kind, &value)?)
            }
            _ => Content::Workload(Box::new(Workload::read(kind, key.clone(), &value)?)),
        };

        if let Content::Workload(workload) = &content {
            self.workloads_size.add(workload.size(), 1);
        }
        let item = Item { content, priority_class };
        let position = *self.positions.entry((kind.into(), key.clone())).or_insert(self.items.len());
        match self.items.get_mut(position) {
            Some(earlier) => {
                if let Content::Workload(workload) = &earlier.content {
                    self.workloads_size.add(workload.size(), -1);
                }
                *earlier = item;
                self.warnings.insert(format!("{kind} {key} is given more than once; the last one counts"));
            }
            None => self.items.push(item),
        }
        self.workloads_size.check().map_err(|fault| fault.under("spec"))
    }

    fn key_of(&self, value: &Value) -> Result<Key, Fault> {
        let metadata: Option<Metadata> =
            tree::read(&value["metadata"]).map_err(|fault| fault.under("metadata"))?;
        let Metadata { namespace, name, generate_name } = metadata.unwrap_or_default();
        for (key, text) in [("namespace", &namespace), ("name", &name), ("generateName", &generate_name)] {
            if text.chars().count() > LONGEST_NAME {
                let cause = format!("longer than the limit of {LONGEST_NAME} characters");
                return Err(Fault::new(cause).under(key).under("metadata"));
            }
        }
        let name = match (name.is_empty(), generate_name.is_empty()) {
            (false, _) => name,
            (true, false) => format!("{generate_name}{}", self.items.len()),
            (true, true) => return Err(Fault::new("the key \"name\" is missing").under("metadata")),
        };
        Ok(Key::new(if namespace.is_empty() { self.namespace } else { &namespace }, name))
    }

    fn finish(mut self) -> Vec<Object> {
        self.resolve_priorities();
        self.warnings.iter().for_each(output::warn);

        let pods = || {
            self.items.iter().filter_map(|item| match &item.content {
                Content::Object(Object::Pod(pod)) => Some(&**pod),
                _ => None,
            })
        };
        let mut taken: HashSet<_> = pods().map(|pod| pod.key.clone()).collect();
        let (mut live_pods, mut replicas) = (None, Vec::new());
        for item in &self.items {
            let Content::Workload(workload) = &item.content else { continue };
            let live_pods = live_pods.get_or_insert_with(|| LivePods::new(pods()));
            let missing = workload.missing_pods(live_pods, |key| taken.contains(key), &mut self.implied);
            taken.extend(missing.iter().map(|pod| pod.key.clone()));
            replicas.push(missing);
        }

        let mut replicas = replicas.into_iter();
        let objects = self.items.into_iter().flat_map(|item| match item.content {
            Content::Object(object) => vec![object],
            Content::Workload(_) => {
                replicas.next().into_iter().flatten().map(|pod| Object::Pod(Box::new(pod))).collect()
            }
        });
        self.implied.into_iter().chain(objects).collect()
    }

    fn resolve_priorities(&mut self) {
        let built_in =
            [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000), ("", 0)];
        for (name, value) in built_in {
            self.priorities.entry(name.into()).or_insert(PriorityClass { value, ..Default::default() });
        }
        for Item { content, priority_class } in &mut self.items {
            let pod: &mut Pod = match content {
                Content::Object(Object::Pod(pod)) => pod,
                Content::Workload(workload) => workload.template_mut(),
                Content::Object(_) => continue,
            };
            let Some(class) = priority_class else { continue };
            match self.priorities.get(class) {
                Some(class) => {
                    let spec = Arc::make_mut(&mut pod.spec);
                    spec.priority = class.value;
                    if let Some(name) = &class.default_name {
                        spec.priority_class = name.clone();
                    }
                    spec.never_preempts |= class.preemption_policy.as_deref() == Some("Never");
                }
                None => {
                    _ = self
                        .warnings
                        .insert(format!("PriorityClass {class} is not in the files; taking it as 0"))
                }
            }
        }
    }
}

/// Whether `value` contains a pod template at any depth, as a DaemonSet or a PyTorchJob does.
fn makes_pods(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(makes_pods),
        Value::Object(entries) => value["containers"].is_array() || entries.values().any(makes_pods),
        _ => false,
    }
}

/// Gives a hand-written node without a pod limit the kubelet's default of 110. It would otherwise fit no pod.
fn default_pod_limit(node: &mut Value) {
    let stored = schema::was_stored(node);
    for list in ["/status/capacity", "/status/allocatable"] {
        if !stored && let Some(Value::Object(resources)) = node.pointer_mut(list) {
            resources.entry(PODS).or_insert("110".into());
        }
    }
}
