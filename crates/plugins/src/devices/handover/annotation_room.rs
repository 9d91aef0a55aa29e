//! Keeps a hand-over from taking a pod's annotations past the API server's limit.
//!
//! The server does not check the limit on a Binding. Past it, every later write to the pod fails, so the plugin
//! cannot serve the pod and the kubelet cannot report on it.

use berth_engine::Reason;
use berth_model::Pod;

use crate::devices::cards::CardRequest;

/// Bytes for the keys, the node's name, the times and a lock that the pod gives up.
const FIXED: usize = 2048;
/// Bytes for one container's share of one card, which is written up to three times with the card's id.
const PER_SHARE: usize = 512;
/// Bytes for the separators in the device lists, to which a plugin adds.
const PER_CONTAINER: usize = 4;
/// More shares than any node has slots. A larger request is refused for its lack of room.
const MAX_SHARES: usize = 256;

/// Refuses a pod whose annotations leave too little room for those of the Binding and the device plugin.
pub(crate) fn check_annotation_room(pod: &Pod, request: &CardRequest) -> Result<(), Reason> {
    let shares = request.containers.iter().map(|container| container.cards).fold(0, usize::saturating_add);
    let needed = FIXED + PER_SHARE * shares.min(MAX_SHARES) + PER_CONTAINER * pod.spec.containers.len();
    if pod.takes_annotations(needed) {
        return Ok(());
    }
    let (used, limit) = (pod.annotation_bytes, Pod::MAX_ANNOTATION_BYTES);
    let most = limit.saturating_sub(needed);
    Err(Reason::new("node(s) needed more room in the pod's annotations to hand over devices").detail(format!(
        "The pod's annotations take {used} of the {limit} bytes that Kubernetes allows. Shorten them to {most}"
    )))
}
