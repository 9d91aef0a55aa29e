//! Which version of a kind this server serves.

use berth_model::Kind;
use kube::Client;
use tokio::time::timeout;

use super::{Failure, PAGE_DEADLINE};

/// `kind` without the versions that are newer than the server's, or `None` if it serves none of them.
pub(super) async fn served(client: &Client, kind: Kind) -> Result<Option<Kind>, Failure> {
    if kind.group.is_empty() {
        return Ok(Some(kind));
    }
    for (newer, version) in kind.versions.iter().enumerate() {
        let group_version = format!("{}/{version}", kind.group);
        let reply = timeout(PAGE_DEADLINE, client.list_api_group_resources(&group_version)).await;
        match reply.map_err(|_| Failure::silence())? {
            Ok(list) if list.resources.iter().any(|resource| resource.name == kind.plural) => {
                return Ok(Some(Kind { versions: &kind.versions[newer..], ..kind }));
            }
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            // Any other answer leaves the question open, and an empty list would be a guess.
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}
