//! Every field of the newest Pod and Node is either read, and then kept in snapshots, or known to be irrelevant.
//!
//! When an upgrade of k8s-openapi fails this test, find out what kube-scheduler does with each new field. Then read
//! it in `berth-model`, or add it to `irrelevant` in `pod_and_node.yaml`.

mod probe;

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Kind, tree, yaml};
use k8s_openapi::api::core::v1 as core;
use probe::struct_at;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// What is read and yet left out of snapshots. Only the events of `berth run` depend on the names of environment
/// variables, and only an init container's state is used.
const NOT_IN_SNAPSHOTS: [&str; 7] = [
    "Pod.spec.containers.env",
    "Pod.spec.containers.env.name",
    "Pod.spec.initContainers.env",
    "Pod.spec.initContainers.env.name",
    "Pod.status.containerStatuses.state",
    "Pod.status.containerStatuses.state.terminated",
    "Pod.status.containerStatuses.state.terminated.exitCode",
];

/// A field of the API, at one of the places where its type is used.
struct Field {
    kind: &'static str,
    path: Vec<&'static str>,
    /// The API's name for the type that has the field.
    parent: &'static str,
    name: &'static str,
    is_read: bool,
}

/// Lists the fields of `Api` below `path`, and whether the model's type for the same kind decodes each.
fn walk<Api: k8s_openapi::Resource + DeserializeOwned, Model: DeserializeOwned>(
    path: &[&'static str],
    into: &mut Vec<Field>,
) {
    let Some(parent) = struct_at::<Api>(path) else { return };
    let read = struct_at::<Model>(path).map_or(&[][..], |model| model.fields);
    for &name in parent.fields {
        let path = [path, &[name]].concat();
        walk::<Api, Model>(&path, into);
        into.push(Field { kind: Api::KIND, path, parent: parent.name, name, is_read: read.contains(&name) });
    }
}

fn fields() -> Vec<Field> {
    let mut fields = Vec::new();
    walk::<core::Pod, berth_model::Pod>(&[], &mut fields);
    walk::<core::Node, berth_model::Node>(&[], &mut fields);
    fields
}

fn document(text: &str) -> Value {
    yaml::documents(text).unwrap().remove(0)
}

#[test]
fn every_field_is_listed_as_read_or_irrelevant() {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Lists {
        read: String,
        irrelevant: String,
    }
    let mut is_read = BTreeMap::<_, bool>::new();
    for field in fields() {
        *is_read.entry((field.parent, field.name)).or_default() |= field.is_read;
    }
    let line = |parent: &str, name: &str, is_read| {
        format!("{parent}.{name} is {}", if is_read { "read" } else { "irrelevant" })
    };
    let found: BTreeSet<_> =
        is_read.into_iter().map(|((parent, name), read)| line(parent, name, read)).collect();

    let types: BTreeMap<String, Lists> =
        tree::read_strictly(&document(include_str!("pod_and_node.yaml"))).unwrap();
    let mut listed = BTreeSet::new();
    for (parent, Lists { read, irrelevant }) in types {
        listed.extend(read.split_whitespace().map(|name| line(&parent, name, true)));
        listed.extend(irrelevant.split_whitespace().map(|name| line(&parent, name, false)));
    }
    let (missing, wrong): (Vec<_>, Vec<_>) =
        (found.difference(&listed).collect(), listed.difference(&found).collect());
    assert!(
        missing.is_empty() && wrong.is_empty(),
        "pod_and_node.yaml must say, if it is so: {missing:#?}\nIt must not say: {wrong:#?}"
    );
}

#[test]
fn every_field_that_is_read_has_a_protobuf_number() {
    let has_number = |field: &Field| {
        let kind = [Kind::POD, Kind::NODE].into_iter().find(|kind| kind.name == field.kind).unwrap();
        field.path.iter().try_fold(kind.protobuf().unwrap(), |shape, name| shape.field(name)).is_some()
    };
    let lost = fields().into_iter().filter(|field| field.is_read && !has_number(field));
    let lost: Vec<_> = lost.map(|field| format!("{}.{}", field.kind, field.path.join("."))).collect();
    assert!(lost.is_empty(), "add these to protobuf/schema.rs: {lost:#?}");
}

#[test]
fn a_snapshot_keeps_every_field_that_is_read() {
    fn keeps(list: &Value, path: &[&str]) -> bool {
        let [key, rest @ ..] = path else { return true };
        list.get(key).is_some_and(|list| list.is_null() || keeps(list, rest))
    }
    let kept = document(include_str!("../../src/commands/snapshot/fields.yaml"));
    let is_kept =
        |field: &Field| [field.kind, "every kind"].iter().any(|kind| keeps(&kept[kind], &field.path));
    let lost: BTreeSet<_> = (fields().into_iter())
        .filter(|field| field.is_read && !is_kept(field))
        .map(|field| format!("{}.{}", field.kind, field.path.join(".")))
        .collect();
    assert_eq!(
        lost,
        NOT_IN_SNAPSHOTS.map(String::from).into(),
        "add what is read to the snapshot's fields.yaml"
    );
}
