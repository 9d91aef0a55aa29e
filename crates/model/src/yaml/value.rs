//! Builds a JSON tree from a YAML document, as `kubectl` does: `<<` merges, tags are dropped, and the last of a
//! repeated key counts.

use std::fmt;

use serde::de::{
    self, DeserializeSeed, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde_json::{Map, Value};

use crate::tree::{Fault, Step};

/// Builds one value, and records the first key in it that is repeated.
pub(super) struct Builder<'a>(pub(super) &'a mut Option<Fault>);

impl Builder<'_> {
    /// Adds `step` to the path of a repeated key that was found in a child.
    fn note(&mut self, in_child: Option<Fault>, step: impl Into<Step>) {
        if self.0.is_none() {
            *self.0 = in_child.map(|fault| fault.under(step));
        }
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let (mut items, mut repeated) = (Vec::new(), None);
        while let Some(item) = access.next_element_seed(Builder(&mut repeated))? {
            self.note(repeated.take(), items.len());
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let (mut entries, mut merged) = (Map::new(), Vec::new());
        while let Some(key) = access.next_key::<String>()? {
            let mut repeated = entries
                .contains_key(&key)
                .then(|| Fault::new(format_args!("duplicate entry with key {key:?}")));
            let value = access.next_value_seed(Builder(&mut repeated))?;
            self.note(repeated, key.as_str());
            match (key.as_str(), value) {
                ("<<", Value::Array(values)) => merged.extend(values),
                ("<<", value) => merged.push(value),
                (_, value) => _ = entries.insert(key, value),
            }
        }
        for value in merged {
            let Value::Object(others) = value else {
                return Err(de::Error::custom("expected keys and values to merge with <<"));
            };
            for (key, value) in others {
                entries.entry(key).or_insert(value);
            }
        }
        Ok(entries.into())
    }

    /// Visits a value that has a YAML tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        tagged.variant::<IgnoredAny>()?.1.newtype_variant_seed(self)
    }
}
