//! Deciding for a pod or a gang: where it goes, which pods must leave first, or why it cannot go anywhere.

mod arrange;
mod attempt;
mod decide;
mod domains;
mod evictions;
mod gang;
mod gang_refusal;
mod group;
mod headline;
mod hold;
mod make_room;
mod members;
mod mistakes;
mod moves;
mod nearest;
mod placed;
mod preempt;
mod refusal;
mod rollout;
mod topology;
mod turn;

pub(crate) use attempt::Attempt;
pub use decide::Decision;
pub(crate) use decide::{decide, decide_without_extenders};
pub(crate) use gang::pre_bind;
pub use group::{Group, PendingGang};
pub(crate) use group::{is_bound, is_needed_by_started_gang, minimum_of, size};
pub(crate) use headline::{LONGEST_MESSAGE, clipped, statement};
pub(crate) use hold::find_hold;
pub(crate) use make_room::{Rule, Victim, make_room};
pub(crate) use mistakes::{Mistake, Place, mistakes, vocabulary};
pub(crate) use moves::find_moves;
pub(crate) use nearest::reasons_on;
pub use placed::{EvictionCause, Move, Placed, Plan};
pub use refusal::{Preemption, Refusal};
pub(crate) use rollout::old_replica_in_the_way;
