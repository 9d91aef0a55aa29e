//! Which version of a kind this server serves.

use std::time::Duration;

use berth_model::Kind;
use http::Method;

use crate::{Api, ApiError};

const DEADLINE: Duration = Duration::from_secs(30);

/// Returns `kind` with the newest version that the server serves first, or `None` if it serves none.
pub(super) async fn served(api: &Api, kind: Kind) -> Result<Option<Kind>, ApiError> {
    if kind.group.is_empty() {
        return Ok(Some(kind));
    }
    for (newer, version) in kind.versions.iter().enumerate() {
        let path = format!("/apis/{}/{version}", kind.group);
        let list = match api.exchange_json(Method::GET, &path, None, DEADLINE).await {
            Err(ApiError { code: Some(404), .. }) => continue,
            // Any other error does not show that the kind is absent, so it must not be treated as empty.
            reply => reply?,
        };
        if list["resources"].as_array().into_iter().flatten().any(|resource| resource["name"] == kind.plural)
        {
            return Ok(Some(Kind { versions: &kind.versions[newer..], ..kind }));
        }
    }
    Ok(None)
}
