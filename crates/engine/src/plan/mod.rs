//! Deciding for a pod or a gang: where it goes, which pods must leave first, or why it cannot go anywhere.

mod decide;
mod gang;
mod group;
mod hold;
mod make_room;
mod placed;
mod preempt;
mod refusal;

pub use decide::Decision;
pub(crate) use decide::{decide, decide_without_extenders, refuse_pod};
pub(crate) use gang::pre_bind;
pub use group::{Group, PendingGang};
pub(crate) use hold::{find_hold, old_replica_in_the_way};
pub(crate) use make_room::{Rule, Victim, make_room};
pub use placed::{Placed, Plan};
pub use refusal::{Preemption, Refusal};
