//! Single requests, for commands that run no engine.

use berth_engine::{Outcome, Watch};
use berth_model::{Key, Kind, Object};
use serde_json::Value;

use crate::{
    Api,
    api::encode,
    list,
    write::{Call, Verb, Writer, outcome},
};

/// Lists a kind and calls `each` with every object's full JSON.
pub async fn list_json(api: &Api, kind: Kind, mut each: impl FnMut(Value)) -> Result<(), String> {
    // A `Kind` without its name makes even pods and nodes arrive as JSON text.
    let watch = Watch { kind: Kind { name: "", ..kind }, namespace: None };
    list(api, &watch, |object| {
        if let Object::Other(other) = object
            && let Ok(value) = other.decode()
        {
            each(value);
        }
    })
    .await
}

/// Applies a JSON merge patch.
pub async fn patch(api: &Api, kind: Kind, key: Key, body: Value) -> Result<(), String> {
    let call = Call { kind, key, subresource: "", verb: Verb::Merge, body: encode(&body) };
    let writer =
        Writer { api: api.clone(), health: Default::default(), leadership: Default::default(), term: None };
    match outcome(writer.perform(&call).await) {
        Outcome::Done => Ok(()),
        Outcome::Stale(cause) | Outcome::Refused(cause) | Outcome::Unknown(cause) => Err(cause),
    }
}
