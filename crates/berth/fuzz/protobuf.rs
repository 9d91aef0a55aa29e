//! Pods and nodes as protobuf. What decodes must decode the same after a round trip through JSON.

use berth_model::{
    Kind, Object,
    protobuf::{self, Message, schema::Shape},
};
use jiff::Timestamp;
use prost::encoding::{bytes, int64};
use serde::Deserialize;
use serde_json::Value;

use super::{Target, cluster};

pub(super) struct Messages;

impl Target for Messages {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let objects = [cluster::RULES, cluster::NVIDIA, cluster::CLAIMS].into_iter().flat_map(cluster::parse);
        let encode = |object: Value| {
            let kind = [Kind::POD, Kind::NODE].into_iter().find(|kind| object["kind"] == kind.name)?;
            let bytes = encode_struct(kind.protobuf()?, &object);
            let decoded = Object::from_protobuf(kind, &bytes).expect("a seed decodes");
            assert_same(&decoded, &Object::from_json(kind, &object.to_string()));
            Some(bytes)
        };
        objects.flatten().filter_map(encode).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        _ = (protobuf::unwrap(input), protobuf::header(&mut { input }));
        let decodes_as = |kind: Kind| {
            let decoded = Object::from_protobuf(kind, input).is_ok();
            let shape = kind.protobuf().expect("pods and nodes have a schema");
            if let Ok(json) = Value::deserialize(Message::new(input, shape)) {
                let again =
                    Object::from_protobuf(kind, &encode_struct(shape, &json)).expect("it was encoded here");
                assert_same(&again, &Object::from_json(kind, &json.to_string()));
            }
            decoded
        };
        decodes_as(Kind::POD) | decodes_as(Kind::NODE)
    }
}

fn assert_same(one: &Object, other: &Object) {
    assert_eq!(format!("{one:?}"), format!("{other:?}"));
}

fn encode_struct(shape: &Shape, value: &Value) -> Vec<u8> {
    let mut message = Vec::new();
    if let Shape::Struct(fields) | Shape::Inline(fields) = shape {
        for (number, name, shape) in *fields {
            let value = if matches!(shape, Shape::Inline(_)) { value } else { &value[name] };
            encode_field(*number, shape, value, &mut message);
        }
    }
    message
}

fn encode_field(number: u32, shape: &Shape, value: &Value, into: &mut Vec<u8>) {
    let mut content = Vec::new();
    match (shape, value) {
        (_, Value::Null) => return,
        (Shape::Bool, _) => return int64::encode(number, &(*value == true).into(), into),
        (Shape::Integer, _) => return int64::encode(number, &value.as_i64().expect("an integer"), into),
        (Shape::List(shape), Value::Array(items)) => {
            return items.iter().for_each(|item| encode_field(number, shape, item, into));
        }
        (Shape::Map(shape), Value::Object(entries)) => {
            for (key, value) in entries {
                let mut entry = Vec::new();
                encode_field(1, &Shape::Text, &key.as_str().into(), &mut entry);
                encode_field(2, shape, value, &mut entry);
                bytes::encode(number, &entry, into);
            }
            return;
        }
        (Shape::Text, Value::String(text)) => content.extend(text.bytes()),
        (Shape::Quantity, _) => encode_field(1, &Shape::Text, value, &mut content),
        (Shape::Time, _) => {
            let parsed = || Some(value.as_str()?.parse::<Timestamp>().ok()?.as_second());
            int64::encode(1, &value.as_i64().or_else(parsed).expect("a time"), &mut content);
        }
        _ => content = encode_struct(shape, value),
    }
    bytes::encode(number, &content, into);
}
