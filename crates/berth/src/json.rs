//! Reads and changes JSON in which any part may be missing.

use serde_json::Value;

/// The value as a string, or empty if it is not one.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The value as a list, or empty if it is not one.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The value under a key, which is added if it is missing. Anything but a map is first replaced by an empty one.
pub(crate) fn entry<'a>(map: &'a mut Value, key: &str) -> &'a mut Value {
    if !map.is_object() {
        *map = Value::Null;
    }
    &mut map[key]
}

/// Appends to a list that may be missing.
pub(crate) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = Value::Array(vec![item]),
    }
}
