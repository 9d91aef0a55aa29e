//! Presents a protobuf message to serde as the API server would have written it in JSON.

use jiff::Timestamp;
use serde::de::{
    DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor, value::Error,
};

use super::{
    schema::{Field, Shape},
    wire::{Malformed, Payload, field, take_field},
};

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::custom(malformed)
    }
}

/// A message, or one of its fields. The payload of a list or a map is the run of fields that are its entries.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    payload: Payload<'a>,
    shape: &'static Shape,
}

impl<'a> Message<'a> {
    pub fn new(bytes: &'a [u8], shape: &'static Shape) -> Self {
        Self { payload: Payload::Bytes(bytes), shape }
    }
}

/// The server stores whatever bytes a protobuf client sends. Its JSON replaces those that are not UTF-8.
fn visit_text<'de, V: Visitor<'de>>(bytes: &[u8], visitor: V) -> Result<V::Value, Error> {
    match str::from_utf8(bytes) {
        Ok(text) => visitor.visit_str(text),
        Err(_) => visitor.visit_str(&String::from_utf8_lossy(bytes)),
    }
}

/// Whole seconds only, as in JSON. A time that is out of range is left as a number, for the field's type to refuse.
fn visit_time<'de, V: Visitor<'de>>(mut time: &[u8], visitor: V) -> Result<V::Value, Error> {
    let seconds = match take_field(&mut time)? {
        (1, Payload::Varint(seconds)) => seconds.cast_signed(),
        _ => 0,
    };
    match Timestamp::from_second(seconds) {
        Ok(time) => visitor.visit_str(&smol_str::format_smolstr!("{time}")),
        Err(_) => visitor.visit_i64(seconds),
    }
}

impl<'de> Deserializer<'de> for Message<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (self.shape, self.payload) {
            (Shape::Bool, Payload::Varint(value)) => visitor.visit_bool(value != 0),
            (Shape::Integer, Payload::Varint(value)) => visitor.visit_i64(value.cast_signed()),
            (Shape::Text, Payload::Bytes(text)) => visit_text(text, visitor),
            (Shape::Quantity, Payload::Bytes(quantity)) => visit_text(field(quantity, 1)?, visitor),
            (Shape::Time, Payload::Bytes(time)) => visit_time(time, visitor),
            (Shape::List(shape), Payload::Bytes(rest)) => {
                visitor.visit_seq(Entries { rest, shape, value: &[] })
            }
            (Shape::Map(shape), Payload::Bytes(rest)) => {
                visitor.visit_map(Entries { rest, shape, value: &[] })
            }
            (Shape::Struct(known), Payload::Bytes(rest)) => {
                visitor.visit_map(Fields { own: Cursor::new(rest, known), inline: None, value: self })
            }
            _ => Err(Malformed.into()),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Payload::Bytes(name) = self.payload else { return Err(Malformed.into()) };
        visitor.visit_enum(String::from_utf8_lossy(name).into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        seq tuple tuple_struct map struct identifier
    }
}

/// Walks a message and its known fields side by side. Kubernetes writes fields in the order of their numbers. Any
/// other order is refused, since it could split a list in two.
struct Cursor<'a> {
    rest: &'a [u8],
    known: &'static [Field],
    last: u32,
}

impl<'a> Cursor<'a> {
    fn new(rest: &'a [u8], known: &'static [Field]) -> Self {
        Self { rest, known, last: 0 }
    }

    /// The next known field, with its name.
    fn next(&mut self) -> Result<Option<(&'static str, Message<'a>)>, Malformed> {
        while !self.rest.is_empty() {
            let start = self.rest;
            let (number, mut payload) = take_field(&mut self.rest)?;
            if number < std::mem::replace(&mut self.last, number) {
                return Err(Malformed);
            }
            while self.known.first().is_some_and(|known| known.0 < number) {
                self.known = &self.known[1..];
            }
            let Some((_, name, shape)) = self.known.first().filter(|known| known.0 == number) else {
                continue;
            };
            match (shape, payload) {
                // JSON leaves these out.
                (Shape::Text | Shape::Time, Payload::Bytes([])) => continue,
                (Shape::List(_) | Shape::Map(_), _) => {
                    let mut ahead = self.rest;
                    while !ahead.is_empty() && take_field(&mut ahead)?.0 == number {
                        self.rest = ahead;
                    }
                    payload = Payload::Bytes(&start[..start.len() - self.rest.len()]);
                }
                _ => {}
            }
            return Ok(Some((name, Message { payload, shape })));
        }
        Ok(None)
    }
}

/// The fields of a struct, with those of an inline struct in its place.
struct Fields<'a> {
    own: Cursor<'a>,
    inline: Option<Cursor<'a>>,
    /// The value of the last key.
    value: Message<'a>,
}

impl<'a> Fields<'a> {
    fn next(&mut self) -> Result<Option<(&'static str, Message<'a>)>, Malformed> {
        loop {
            if let Some(inline) = &mut self.inline
                && let Some(field) = inline.next()?
            {
                return Ok(Some(field));
            }
            match self.own.next()? {
                Some((_, Message { shape: Shape::Inline(known), payload: Payload::Bytes(rest) })) => {
                    self.inline = Some(Cursor::new(rest, known));
                }
                field => return Ok(field),
            }
        }
    }
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some((name, value)) = self.next()? else { return Ok(None) };
        self.value = value;
        seed.deserialize(name.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self.value)
    }
}

/// The entries of a list or a map.
struct Entries<'a> {
    rest: &'a [u8],
    shape: &'static Shape,
    /// In a map, the value of the last key.
    value: &'a [u8],
}

impl<'a> Entries<'a> {
    fn next(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        match take_field(&mut self.rest)? {
            (_, Payload::Bytes(entry)) => Ok(Some(entry)),
            _ => Err(Malformed),
        }
    }
}

impl<'de> SeqAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.next()?.map(|entry| seed.deserialize(Message::new(entry, self.shape))).transpose()
    }
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some(entry) = self.next()? else { return Ok(None) };
        self.value = field(entry, 2)?;
        seed.deserialize(Message::new(field(entry, 1)?, &Shape::Text)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(Message::new(self.value, self.shape))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use crate::{Kind, Object, Pod};

    fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut bytes);
        bytes
    }

    /// The pod `ns/a` on `n1`, with these further fields of its metadata and one container that requests `cpu`.
    fn pod(metadata: &[u8], cpu: &str) -> Vec<u8> {
        let request = [field(1, "cpu"), field(2, field(1, cpu))].concat();
        let spec = [field(2, field(8, field(2, request))), field(10, "n1")].concat();
        [field(1, [&field(1, "a"), &field(3, "ns"), metadata].concat()), field(2, spec)].concat()
    }

    fn decode(bytes: &[u8]) -> Box<Pod> {
        let Ok(Object::Pod(pod)) = Object::from_protobuf(Kind::POD, bytes) else { panic!("not a pod") };
        pod
    }

    #[test]
    fn an_unreadable_pod_keeps_its_identity_its_node_and_the_cause() {
        let mut far_future = Vec::new();
        prost::encoding::int64::encode(1, &i64::MAX, &mut far_future);
        for (bytes, cause) in [
            (pod(&[], "lots"), "spec.containers[0].resources.requests.cpu: \"lots\""),
            (pod(&field(8, far_future), "1"), "metadata.creationTimestamp: "),
        ] {
            let pod = decode(&bytes);
            assert_eq!((pod.key.to_string().as_str(), pod.node.as_deref()), ("ns/a", Some("n1")));
            assert!(pod.unreadable.as_ref().unwrap().starts_with(cause), "{pod:?}");
        }
    }

    #[test]
    fn text_that_is_not_utf_8_leaves_a_pod_readable() {
        let pod = decode(&pod(&field(12, [field(1, "note"), field(2, b"a\xff")].concat()), "1"));
        assert_eq!((pod.annotations.get("note"), pod.unreadable.as_ref()), (Some("a\u{fffd}"), None));
    }

    #[test]
    fn a_list_in_two_parts_is_refused() {
        let spec = [field(2, field(1, "first")), field(10, "n1"), field(2, field(1, "second"))];
        assert!(Object::from_protobuf(Kind::POD, &field(2, spec.concat())).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_changed_byte_causes_no_panic_and_a_field_that_is_cut_short_is_refused(
            at in 0..200usize,
            byte: u8,
        ) {
            let mut bytes = pod(&[], "250m");
            prop_assert!(Object::from_protobuf(Kind::POD, &bytes[..bytes.len() - 1 - at % 20]).is_err());
            let at = at % bytes.len();
            bytes[at] = byte;
            _ = Object::from_protobuf(Kind::POD, &bytes);
        }
    }
}
