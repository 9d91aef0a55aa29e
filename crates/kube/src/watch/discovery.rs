//! Which version of a kind this server serves.

use std::time::Duration;

use berth_model::Kind;
use kube::Client;
use tokio::time::timeout;

use super::failure::Failure;

const DEADLINE: Duration = Duration::from_secs(30);

/// Returns `kind` with the newest version that the server serves first, or `None` if it serves none.
pub(super) async fn served(client: &Client, kind: Kind) -> Result<Option<Kind>, Failure> {
    if kind.group.is_empty() {
        return Ok(Some(kind));
    }
    for (newer, version) in kind.versions.iter().enumerate() {
        let group_version = format!("{}/{version}", kind.group);
        let reply = timeout(DEADLINE, client.list_api_group_resources(&group_version)).await;
        match reply.map_err(|_| Failure::silence())? {
            Ok(list) if list.resources.iter().any(|resource| resource.name == kind.plural) => {
                return Ok(Some(Kind { versions: &kind.versions[newer..], ..kind }));
            }
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            // Any other error does not show that the kind is absent, so it must not be treated as empty.
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}
