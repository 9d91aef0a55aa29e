//! Reads JSON in which any part may be missing.

use serde_json::Value;

/// The value as a string, or empty if it is not one.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The value as a list, or empty if it is not one.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
