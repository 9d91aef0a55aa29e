//! Reads typed values out of a JSON tree that a person wrote, and says where it is wrong.
//!
//! It reads as `kubectl` does: a key with no value is absent, `yes`, `no`, `on` and `off` are booleans, and
//! `0644` is an octal number.

use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde_json::Value;

use crate::{nearest::nearest, words::shortened};

/// Reads `value`, skipping keys that `T` does not have.
pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(Reader { value, strict: false })
}

/// Reads `value`, refusing keys that `T` does not have.
pub fn read_strictly<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(Reader { value, strict: true })
}

/// One step from a value to a part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// An error in a JSON tree: its cause, and the path to it from the root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub path: Vec<Step>,
    pub cause: String,
}

impl Fault {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { path: Vec::new(), cause: shortened(&cause.to_string()).into() }
    }

    /// An error for a name that is not in `known`. It suggests the nearest known name.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().filter(|known| !known.is_empty()).collect();
        let hint = match nearest(name, known.iter().copied()) {
            Some(nearest) => format!("; did you mean {nearest:?}?"),
            None if known.is_empty() => "; none is expected here".into(),
            None if known.len() <= 15 => format!("; expected one of {}", known.join(", ")),
            None => String::new(),
        };
        Self::new(format_args!("unknown {what} {name:?}{hint}"))
    }

    /// Puts one step in front of the error's path.
    #[must_use]
    pub fn under(mut self, step: impl Into<Step>) -> Self {
        self.path.insert(0, step.into());
        self
    }

    /// Puts several steps in front of the error's path.
    #[must_use]
    pub fn under_path(mut self, path: &[Step]) -> Self {
        self.path.splice(..0, path.iter().cloned());
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.path.iter().enumerate() {
            match step {
                Step::Key(key) if depth == 0 => f.write_str(&shortened(key))?,
                Step::Key(key) => write!(f, ".{}", shortened(key))?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.path.is_empty() { "" } else { ": " }, self.cause)
    }
}

impl std::error::Error for Fault {}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("value", name, known.iter().copied())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format_args!("the key {key:?} is missing"))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    value: &'a Value,
    strict: bool,
}

impl<'a> Reader<'a> {
    fn mismatch(self, expected: &str) -> Fault {
        let found = match self.value {
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "keys and values".into(),
            Value::Null => "nothing".into(),
            scalar => scalar.to_string(),
        };
        Fault::new(format_args!("expected {expected}, found {found}"))
    }

    /// Also reads what `kubectl` turns into a whole number: `0644`, `1_000`, and `1e+06` as Helm writes it.
    fn whole_number(self) -> Option<i64> {
        match self.value {
            Value::Number(number) => {
                let is_whole = |float: &f64| float.fract() == 0.0 && float.abs() < i64::MAX as f64;
                number.as_i64().or_else(|| number.as_f64().filter(is_whole).map(|float| float as i64))
            }
            Value::String(text) if text.len() > 1 && text.starts_with('0') => {
                i64::from_str_radix(text, 8).ok()
            }
            Value::String(text) if text.contains('_') => text.replace('_', "").parse().ok(),
            _ => None,
        }
    }

    fn children<I>(self, children: I) -> Children<'a, I> {
        Children { children, current: None, strict: self.strict }
    }
}

macro_rules! read_whole_numbers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            match self.whole_number() {
                Some(number) if <$type>::try_from(number).is_ok() => visitor.visit_i64(number),
                Some(number) => Err(Fault::new(format_args!("{number} is out of range"))),
                None => Err(self.mismatch("a whole number")),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Reader<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::Array(items) => visitor.visit_seq(self.children(items.iter().enumerate())),
            Value::Object(entries) => visitor.visit_map(self.children(entries.iter())),
            scalar => scalar.deserialize_any(visitor).map_err(Fault::new),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let entries = self.value.as_object().ok_or_else(|| self.mismatch("keys and values"))?;
        if let Some(key) = entries.keys().find(|key| self.strict && !known.contains(&key.as_str())) {
            return Err(Fault::unknown("key", key, known.iter().copied()).under(key.as_str()));
        }
        visitor.visit_map(self.children(entries.iter().filter(|(_, value)| !value.is_null())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.value.is_object() {
            self.deserialize_any(visitor)
        } else {
            Err(self.mismatch("keys and values"))
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.value.is_array() { self.deserialize_any(visitor) } else { Err(self.mismatch("a list")) }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Null => visitor.visit_borrowed_str(""),
            Value::Bool(_) | Value::Number(_) => Err(self.mismatch("text (put it in quotes)")),
            _ => Err(self.mismatch("text")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let word = self.value.as_str().map(str::to_lowercase);
        match (self.value, word.as_deref()) {
            (Value::Bool(flag), _) => visitor.visit_bool(*flag),
            (_, Some("yes" | "y" | "on")) => visitor.visit_bool(true),
            (_, Some("no" | "n" | "off")) => visitor.visit_bool(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match self.value {
            // k8s-openapi wants a quantity as text; the API server takes a number too.
            Value::Number(number) if name == "Quantity" => {
                visitor.visit_newtype_struct(number.to_string().into_deserializer())
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_enum(self.value.as_str().ok_or_else(|| self.mismatch("text"))?.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    read_whole_numbers!(
        deserialize_u8: u8, deserialize_u16: u16, deserialize_u32: u32, deserialize_u64: u64,
        deserialize_i32: i32, deserialize_i64: i64
    );

    serde::forward_to_deserialize_any! {
        i8 i16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

/// Walks a list or a map, and adds each child's index or key to the path of that child's error.
struct Children<'a, I> {
    children: I,
    current: Option<(&'a String, &'a Value)>,
    strict: bool,
}

impl<'de, I: Iterator<Item = (usize, &'de Value)>> de::SeqAccess<'de> for Children<'de, I> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Fault> {
        let Some((index, value)) = self.children.next() else { return Ok(None) };
        seed.deserialize(Reader { value, strict: self.strict }).map(Some).map_err(|fault| fault.under(index))
    }
}

impl<'de, I: Iterator<Item = (&'de String, &'de Value)>> de::MapAccess<'de> for Children<'de, I> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Fault> {
        self.current = self.children.next();
        self.current.map(|(key, _)| seed.deserialize(key.as_str().into_deserializer())).transpose()
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Fault> {
        let (key, value) = self.current.take().ok_or_else(|| Fault::new("a value without a key"))?;
        seed.deserialize(Reader { value, strict: self.strict }).map_err(|fault| fault.under(key.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::Labels;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Sample {
        enabled: bool,
        weight: u8,
        labels: Labels,
        children: Vec<Sample>,
    }

    fn fault(value: Value) -> String {
        read_strictly::<Sample>(&value).unwrap_err().to_string()
    }

    #[test]
    fn an_unknown_key_is_named_with_its_path_and_the_nearest_key() {
        assert_eq!(
            fault(json!({"children": [{}, {"wieght": 1}]})),
            r#"children[1].wieght: unknown key "wieght"; did you mean "weight"?"#
        );
    }

    #[test]
    fn a_wrong_value_says_what_was_expected() {
        assert_eq!(fault(json!({"weight": 300})), "weight: 300 is out of range");
        assert_eq!(fault(json!({"children": {}})), "children: expected a list, found keys and values");
        assert_eq!(fault(json!({"labels": {"a": 1}})), "labels.a: expected text (put it in quotes), found 1");
    }

    #[test]
    fn blank_values_and_yaml_booleans_read_as_in_kubectl() {
        let sample: Sample =
            read(&json!({"enabled": "Yes", "children": null, "labels": {"a": null}})).unwrap();
        assert_eq!(
            sample,
            Sample { enabled: true, labels: [("a", "")].into_iter().collect(), ..Sample::default() }
        );
    }

    #[test]
    fn whole_numbers_read_as_in_kubectl() {
        for (value, expected) in [(json!("0644"), 420), (json!("1_000"), 1000), (json!(1e6), 1_000_000)] {
            assert_eq!(read::<i32>(&value), Ok(expected));
        }
        for value in [json!("12"), json!("089"), json!(1.5), json!(1e30)] {
            assert!(read::<i64>(&value).is_err(), "{value}");
        }
    }

    #[test]
    fn an_error_that_quotes_long_input_is_short() {
        let long = "é".repeat(100_000);
        assert!(fault(json!({"weight": long})).len() < 1000 && fault(json!({long: 1})).len() < 1500);
    }
}
