//! Objects of any kind, and their decoding.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Key, Kind, Metadata, Node, Pod, Text,
    protobuf::{Malformed, Message},
    tree,
};

#[derive(Clone, Debug)]
pub enum Object {
    Pod(Box<Pod>),
    Node(Box<Node>),
    Other(OtherObject),
}

/// An object of a kind that only a plugin understands, kept as JSON text.
#[derive(Clone, Debug)]
pub struct OtherObject {
    pub kind: Kind,
    pub key: Key,
    pub version: Text,
    json: Box<str>,
}

impl OtherObject {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, tree::Fault> {
        // `tree::read` is slower, but it accepts null lists and its errors name the field.
        serde_json::from_str(&self.json)
            .or_else(|_| tree::read(&serde_json::from_str(&self.json).map_err(tree::Fault::new)?))
    }

    /// `None` if it cannot be read.
    pub fn metadata(&self) -> Option<Metadata> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        self.decode().ok().map(|Head { metadata }| metadata)
    }
}

impl Object {
    /// Decodes an object from the API server.
    ///
    /// A pod or node that does not decode is returned with `unreadable` set, so that the rest of its list is still
    /// read and the scheduler still knows that it exists.
    pub fn from_json(kind: Kind, json: &str) -> Self {
        let decoded = match kind {
            Kind::POD => serde_json::from_str(json).map(Self::Pod),
            Kind::NODE => serde_json::from_str(json).map(Self::Node),
            _ => Ok(Self::other(kind, json)),
        };
        decoded.unwrap_or_else(|_| Self::salvage(kind, &serde_json::from_str(json).unwrap_or_default()))
    }

    /// As [`Object::from_json`], for a pod or a node. It fails only if the encoding itself is broken.
    pub fn from_protobuf(kind: Kind, bytes: &[u8]) -> Result<Self, Malformed> {
        let message = Message::new(bytes, kind.protobuf().ok_or(Malformed)?);
        let decoded = match kind {
            Kind::POD => Deserialize::deserialize(message).map(Self::Pod),
            _ => Deserialize::deserialize(message).map(Self::Node),
        };
        decoded.or_else(|_| Ok(Self::salvage(kind, &Value::deserialize(message).map_err(|_| Malformed)?)))
    }

    /// `tree::read` is slower, but it accepts null lists and its errors name the field.
    fn salvage(kind: Kind, value: &Value) -> Self {
        Self::from_value(kind, value).unwrap_or_else(|fault| Self::unreadable(kind, value, &fault))
    }

    /// Decodes an object from a file.
    pub fn from_value(kind: Kind, value: &Value) -> Result<Self, tree::Fault> {
        match kind {
            Kind::POD => tree::read(value).map(Self::Pod),
            Kind::NODE => tree::read(value).map(Self::Node),
            _ => Ok(Self::other(kind, &value.to_string())),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Pod(_) => Kind::POD,
            Self::Node(_) => Kind::NODE,
            Self::Other(other) => other.kind,
        }
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Pod(pod) => pod.key.clone(),
            Self::Node(node) => Key::cluster_wide(node.name.clone()),
            Self::Other(other) => other.key.clone(),
        }
    }

    pub fn version(&self) -> &str {
        match self {
            Self::Pod(pod) => &pod.version,
            Self::Node(node) => &node.version,
            Self::Other(other) => &other.version,
        }
    }

    fn other(kind: Kind, json: &str) -> Self {
        #[derive(Default, Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Identity {
            namespace: Text,
            name: Text,
            resource_version: Text,
        }
        let Head { metadata } = serde_json::from_str(json).unwrap_or_default();
        let key = Key::new(metadata.namespace, metadata.name);
        Self::Other(OtherObject { kind, key, version: metadata.resource_version, json: json.into() })
    }

    fn unreadable(kind: Kind, value: &Value, fault: &tree::Fault) -> Self {
        let text = |pointer| Text::from(value.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
        let (name, version) = (text("/metadata/name"), text("/metadata/resourceVersion"));
        let unreadable = Some(fault.to_string().into());
        if kind == Kind::NODE {
            return Self::Node(Box::new(Node { name, version, unreadable, ..Node::default() }));
        }
        Self::Pod(Box::new(Pod {
            key: Key::new(text("/metadata/namespace"), name),
            uid: text("/metadata/uid"),
            version,
            scheduler: text("/spec/schedulerName"),
            node: Some(text("/spec/nodeName")).filter(|node| !node.is_empty()),
            gated: value.pointer("/spec/schedulingGates/0").is_some(),
            deletion: tree::read(&value["metadata"]["deletionTimestamp"]).unwrap_or_default(),
            phase: tree::read(&value["status"]["phase"]).unwrap_or_default(),
            unreadable,
            ..Pod::default()
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unreadable_pod_keeps_its_identity_its_node_and_the_cause() {
        let container = json!({"name": "app", "resources": {"requests": {"cpu": "lots"}}});
        let json = json!({
            "metadata": {"namespace": "ns", "name": "a", "resourceVersion": "7"},
            "spec": {"nodeName": "n1", "containers": [container]},
        });
        let Object::Pod(pod) = Object::from_json(Kind::POD, &json.to_string()) else { panic!("not a pod") };
        assert_eq!((pod.key.to_string().as_str(), pod.node.as_deref()), ("ns/a", Some("n1")));
        assert_eq!(pod.version, "7");
        assert!(pod.unreadable.unwrap().starts_with("spec.containers[0].resources.requests.cpu: \"lots\""));
    }

    #[test]
    fn null_lists_read_as_empty() {
        let json = json!({"metadata": {"name": "n1"}, "spec": {"taints": null}, "status": {"images": [{"names": null}]}});
        let Object::Node(node) = Object::from_json(Kind::NODE, &json.to_string()) else {
            panic!("not a node")
        };
        assert_eq!(*node, Node { name: "n1".into(), ..Node::default() });
    }
}
