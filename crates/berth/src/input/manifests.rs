//! Turns manifests into the objects that the API server would hold once they were applied.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

use berth_engine::Planner;
use berth_model::{
    Key, Kind, Object, PODS, Pod, some_of,
    tree::{self, Fault},
    yaml::Parser,
};
use indicatif::ProgressIterator;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    AdmissionRules, Changes, Original, Source,
    admission::QuotaUse,
    creation::Item,
    holds_anchors,
    runtimes::Runtimes,
    schema,
    source::EMPTY,
    workloads::{self, Size, Workload, WorkloadKind},
};
use crate::{
    failure::{Failure, Result},
    json::text,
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

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What applying the files would do to the cluster in `planner` and `rules`. Their own rules are added to
    /// `rules`. An object that names no namespace goes into `namespace`.
    pub(crate) fn changes(
        self,
        planner: &Planner,
        rules: &mut AdmissionRules,
        namespace: &str,
    ) -> Result<Changes> {
        let Read { items, workloads_size, mut warnings, .. } = self.sort(planner, rules, namespace)?;
        let mut changes = Changes::of(items, workloads_size, planner, rules);
        warnings.extend(changes.warnings.drain(..));
        warnings.iter().for_each(output::warn);
        Ok(changes)
    }

    /// The files as something to make copies of, in a cluster whose quotas have this much `used`.
    pub(crate) fn original<'a>(
        self,
        planner: &Planner,
        rules: &'a mut AdmissionRules,
        used: &QuotaUse,
    ) -> Result<Original<'a>> {
        let files = some_of(self.0.iter().map(|(source, _)| source.name()), 3);
        let Read { items, mut warnings, .. } = self.sort(planner, rules, "default")?;
        let refuse = |cause: &dyn std::fmt::Display| Failure::BadInput(format!("--fill {files}: {cause}"));
        let mut original = Original::of(items, planner, rules, used).map_err(|fault| refuse(&fault))?;
        warnings.extend(original.warnings.drain(..));
        warnings.iter().for_each(output::warn);
        if original.pods().next().is_none() {
            return Err(refuse(&"found no pod, and no workload that makes one"));
        }
        Ok(original)
    }

    fn sort(self, planner: &Planner, rules: &mut AdmissionRules, namespace: &str) -> Result<Read> {
        let kinds =
            planner.watches().into_iter().map(|watch| watch.kind).chain(AdmissionRules::KINDS).collect();
        // A runtime may come after the TrainJob that names it.
        let documents = self.0.iter().flat_map(|(_, documents)| documents);
        documents.for_each(|(_, document)| rules.runtimes.add(document, namespace));
        let mut reader = Reader { kinds, namespace, rules, read: Read::default() };
        for (source, documents) in self.0 {
            for (document, value) in documents {
                reader
                    .add(value, None)
                    .map_err(|fault| Failure::BadInput(source.describe(document, &fault)))?;
            }
            reader.read.end_file();
        }
        Ok(reader.finish())
    }
}

struct Reader<'a> {
    /// The kinds to read, besides workloads.
    kinds: Vec<Kind>,
    namespace: &'a str,
    rules: &'a mut AdmissionRules,
    read: Read,
}

/// What has been read so far.
#[derive(Default)]
struct Read {
    items: Vec<Item>,
    /// By group, kind and key.
    positions: HashMap<(&'static str, &'static str, Key), usize>,
    /// The positions of the present file's workloads that a server has stored, and whether it has such pods.
    stored_workloads: Vec<usize>,
    has_stored_pods: bool,
    /// What the workloads in `items` would create.
    workloads_size: Size,
    /// By kind and cure, the names of the objects that would make pods and are not read.
    skipped: BTreeMap<(String, String), BTreeSet<String>>,
    warnings: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    generate_name: String,
}

impl Reader<'_> {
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
            self.read.warnings.insert(format!("skipped a {kind}: pass it with --config"));
            return Ok(());
        }
        let group = schema::group(&value);
        let known =
            self.kinds.iter().find(|it| it.name == kind && schema::is_same_group(it.group, group)).copied();
        schema::check(&kind, &value)?;
        // Two workloads get no pods: a Deployment's ReplicaSet, whose pods would be counted twice, and one from a
        // snapshot, which has no template.
        let has_no_pods = known.is_some()
            && ((schema::was_stored(&value) && value["spec"]["template"].is_null())
                || value["metadata"]["ownerReferences"][0]["kind"] == "Deployment");
        match (WorkloadKind::of(&kind, &value).filter(|_| !has_no_pods), known) {
            (Some(kind), _) => self.add_workload(kind, &value),
            (None, Some(kind)) => self.add_object(kind, value),
            (None, None) => {
                // A ControllerRevision is only the history of a template, and a runtime has no pods of its own.
                if kind != "ControllerRevision"
                    && !Runtimes::is_runtime(&value)
                    && workloads::makes_pods(&value)
                {
                    let names = ["name", "generateName"].map(|key| text(&value["metadata"][key]));
                    let cure = WorkloadKind::nearest(&kind, &value)
                        .map_or("give its pods, or a Deployment or Job".into(), |meant| {
                            format!("did you mean {meant}?")
                        });
                    self.read.skipped.entry((kind, cure)).or_default().insert(names.concat());
                }
                Ok(())
            }
        }
    }

    fn add_workload(&mut self, kind: &'static WorkloadKind, value: &Value) -> Result<(), Fault> {
        let key = self.key_of(value)?;
        let workload = match Workload::read(kind, key.clone(), value, &self.rules.runtimes) {
            Ok(workload) => Box::new(workload),
            Err(fault) if kind.is_built_in() => return Err(fault),
            // Its version may be one that has other fields.
            Err(fault) => {
                self.read.warnings.insert(format!("skipped {} {key}: {fault}", kind.name));
                return Ok(());
            }
        };
        self.read
            .warnings
            .extend(workload.unknown_key().map(|fault| format!("{workload}: in a template, {fault}")));
        self.read.workloads_size.add(workload.size(), 1);
        let position =
            self.read.insert((kind.group, kind.name, key), Item::Workload { workload, is_dumped: false });
        self.read.stored_workloads.extend(schema::was_stored(value).then_some(position));
        self.read.workloads_size.check().map_err(|fault| fault.under("spec"))
    }

    fn add_object(&mut self, kind: Kind, mut value: Value) -> Result<(), Fault> {
        let (mut key, is_stored) = (self.key_of(&value)?, schema::was_stored(&value));
        if !kind.namespaced {
            key.namespace = "".into();
        }
        if kind == Kind::NODE {
            default_pod_limit(&mut value);
        }
        (value["metadata"]["namespace"], value["metadata"]["name"]) = (json!(key.namespace), json!(key.name));
        let lacks_priority =
            |pod: &Pod| !pod.spec.priority_class.is_empty() && value["spec"]["priority"].is_null();
        let item = match Object::from_value(kind, &value)? {
            Object::Pod(pod) if !is_stored || lacks_priority(&pod) => {
                let has_status = value["status"].as_object().is_some_and(|status| !status.is_empty());
                let is_new = !is_stored && !has_status && pod.node.is_none();
                Item::Pod { key: key.clone(), manifest: value, is_new }
            }
            object => {
                if let Object::Other(other) = &object {
                    self.rules.add(other)?;
                }
                Item::Object(object)
            }
        };
        self.read.has_stored_pods |= is_stored && kind == Kind::POD;
        self.read.insert((kind.group, kind.name, key), item);
        Ok(())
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
            (true, false) => format!("{generate_name}{}", self.read.items.len()),
            (true, true) => return Err(Fault::new("the key \"name\" is missing").under("metadata")),
        };
        Ok(Key::new(if namespace.is_empty() { self.namespace } else { &namespace }, name))
    }

    fn finish(mut self) -> Read {
        let Read { skipped, warnings, .. } = &mut self.read;
        warnings.extend(
            skipped
                .iter()
                .map(|((kind, cure), names)| format!("skipped {kind} {}: {cure}", some_of(names, 20))),
        );
        self.read
    }
}

impl Read {
    /// Adds an item, or replaces the earlier one of that name. Returns its position.
    fn insert(&mut self, name: (&'static str, &'static str, Key), item: Item) -> usize {
        let position = *self.positions.entry(name.clone()).or_insert(self.items.len());
        match self.items.get_mut(position) {
            Some(earlier) => {
                if let Item::Workload { workload, .. } = earlier {
                    self.workloads_size.add(workload.size(), -1);
                }
                // A snapshot has only the selector of a StatefulSet, and a file then gives the whole.
                if std::mem::discriminant(earlier) == std::mem::discriminant(&item)
                    || name.1 == Kind::POD.name
                {
                    let (_, kind, key) = name;
                    self.warnings
                        .insert(format!("{kind} {key} is given more than once; the last one counts"));
                }
                *earlier = item;
            }
            None => self.items.push(item),
        }
        position
    }

    fn end_file(&mut self) {
        let has_stored_pods = std::mem::take(&mut self.has_stored_pods);
        for position in self.stored_workloads.drain(..) {
            if let Item::Workload { workload, is_dumped } = &mut self.items[position] {
                *is_dumped = has_stored_pods && workload.is_stored;
            }
        }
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
