//! Reading what the P4 tools describe in JSON.

use serde_json::Value;

/// A list's items. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
