//! The API server's protobuf and its JSON give the same pods and nodes.

use std::collections::BTreeMap;

use berth_e2e::{Cluster, programs};
use berth_engine::{Event, Watch};
use berth_kube::{Connection, WatchSet};
use berth_model::protobuf::{self, Message, schema::Shape};
use berth_model::{Key, Kind, Object};
use http::{Request, header::ACCEPT};
use serde::Deserialize;
use serde_json::{Value, json};

use super::helpers::text;
use super::random::RandomCluster;

/// With the random cluster's own, they fill more than one page.
const ODD_PODS: usize = 240;

/// The fields that the test does not meet. Kubernetes 1.34 lacks most, or has them behind a feature gate.
const UNMET: [(u32, &str); 10] = [
    (34, "ephemeralContainers"),
    (18, "extendedResourceClaimStatus"),
    (21, "nodeAllocatableResourceClaimStatuses"),
    (25, "restartPolicyRules"),
    (43, "schedulingGroup"),
    (42, "workloadRef"),
    (8, "bindMountOptions"),
    (14, "declaredFeatures"),
    (19, "allocatedResources"),
    (20, "resources"),
];

#[tokio::test]
async fn protobuf_and_json_give_the_same_fields_and_the_same_objects_in_lists_and_watches() {
    let cluster = Cluster::lease().await;
    let connection = Connection { kubeconfig: Some(cluster.kubeconfig().into()), ..Connection::default() };
    let api = connection.open().await.unwrap();
    let watches = [Kind::NODE, Kind::POD].map(|kind| Watch { kind, namespace: None });
    let mut watch_set = WatchSet::start(&api, watches.to_vec());
    while !matches!(watch_set.next().await.unwrap(), Event::Listed(Watch { kind: Kind::POD, .. }, _)) {}
    RandomCluster::with_oddities(0, ODD_PODS).create(&cluster).await;
    cluster.patch("Node", "n0", json!({"spec": {"unschedulable": true}})).await;

    let (mut expected, mut listed, mut fields) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for watch in &watches {
        let (kind, shape) = (watch.kind, watch.kind.protobuf().unwrap());
        for json in cluster.list(kind.name).await {
            let bytes = as_protobuf(&cluster, kind, &json).await;
            let ours = Value::deserialize(Message::new(protobuf::unwrap(&bytes).unwrap(), shape)).unwrap();
            compare(shape, &json, &ours, (text(&json["metadata"]["name"]), ""), &mut fields);
            expected.extend([described(&Object::from_json(kind, &json.to_string()))]);
        }
        berth_kube::list(&api, watch, |object| listed.extend([described(&object)])).await.unwrap();
    }
    assert!(listed.keys().eq(expected.keys()));
    listed.values().zip(expected.values()).for_each(|(listed, expected)| assert_eq!(listed, expected));
    assert!(expected.values().all(|(_, object)| object.contains("unreadable: None")));

    while !expected.is_empty() {
        if let Event::Applied(object) = watch_set.next().await.unwrap()
            && let (key, watched) = described(&object)
            && expected.get(&key).is_some_and(|(version, _)| *version == watched.0)
        {
            assert_eq!(expected.remove(&key), Some(watched));
        }
    }

    if programs::has_since(34, "the protobuf number of every field") {
        fields.retain(|field, is_met| !*is_met && !UNMET.contains(field));
        assert!(fields.is_empty(), "no object has {:?}", fields.keys());
    }
}

/// An object's key, and its version with all that Berth keeps of it.
fn described(object: &Object) -> (Key, (String, String)) {
    (object.key(), (object.version().into(), format!("{object:?}")))
}

async fn as_protobuf(cluster: &Cluster, kind: Kind, object: &Value) -> bytes::Bytes {
    let name = text(&object["metadata"]["name"]);
    let name = object["metadata"]["namespace"].as_str().map_or(name.into(), |it| format!("{it}/{name}"));
    let request = Request::get(cluster.path(kind.name, &name).await);
    let request = request.header(ACCEPT, "application/vnd.kubernetes.protobuf").body(Vec::new().into());
    cluster.client().send(request.unwrap()).await.unwrap().into_body().collect_bytes().await.unwrap()
}

/// Compares the fields that `shape` has, and notes for each whether some object has had it.
fn compare(
    shape: &Shape,
    json: &Value,
    ours: &Value,
    (object, parent): (&str, &str),
    is_met: &mut BTreeMap<(u32, &'static str), bool>,
) {
    match shape {
        Shape::Struct(fields) | Shape::Inline(fields) => {
            for (number, name, shape) in *fields {
                if let Shape::Inline(_) = shape {
                    compare(shape, json, ours, (object, parent), is_met);
                    continue;
                }
                let (json, ours) = (&json[name], &ours[name]);
                *is_met.entry((*number, name)).or_default() |= !json.is_null();
                if json.is_null() {
                    assert!(is_zero(ours), "{object}: only protobuf has {parent}.{name}: {ours}");
                } else {
                    compare(shape, json, ours, (object, name), is_met);
                }
            }
        }
        Shape::List(entry) => {
            let [json, ours] = [json, ours].map(|list| list.as_array().map_or(&[][..], Vec::as_slice));
            assert_eq!(json.len(), ours.len(), "{object}: {parent}");
            json.iter()
                .zip(ours)
                .for_each(|(json, ours)| compare(entry, json, ours, (object, parent), is_met));
        }
        _ => assert!(
            json == ours || (json == "" && ours.is_null()),
            "{object}: {parent} is {json}, not {ours}"
        ),
    }
}

/// JSON leaves out most values that are zero.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_zero),
        _ => value.is_null() || *value == false || *value == 0,
    }
}
