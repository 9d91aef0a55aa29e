//! A pod's booking. `run/booking.rs` moves it towards its Binding.

use berth_model::{Key, Kind, Pod, Text};
use jiff::Timestamp;

use crate::{framework::Assignment, nodes::NodeId};

/// Room that is taken for a pod until the watch shows it bound.
pub(crate) struct Booking {
    pub(crate) node: NodeId,
    pub(crate) node_name: Text,
    pub(crate) assignment: Assignment,
    pub(crate) since: Timestamp,
    /// When it last passed the filters.
    pub(crate) checked: Timestamp,
    /// The object of its last write, until the watch has shown that write.
    pub(crate) writing: Option<(Kind, Key)>,
    pub(crate) in_flight: bool,
    /// The pod version on a Binding that may have landed, or still may. Until the pod is seen at another
    /// version, the room cannot be given away, even if a repeat of the Binding is refused.
    pub(crate) unsettled: Option<Text>,
    /// Whether the `Scheduled` event has been recorded.
    pub(crate) is_recorded: bool,
}

impl Booking {
    /// Whether it was our Binding that put the pod where it is.
    pub(crate) fn may_have_bound(&self, pod: &Pod) -> bool {
        pod.node.as_ref() == Some(&self.node_name) && (self.in_flight || self.unsettled.is_some())
    }
}
