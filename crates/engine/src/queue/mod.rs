//! The pods that wait for us, what is known of each, and the order in which the engine works on them.

mod booking;
mod extender;
mod pods;
mod shadow;
mod status;
mod teams;
mod throttle;
mod work;

pub(crate) use booking::Booking;
pub(crate) use extender::ExtenderQueue;
pub use pods::Backlog;
pub(crate) use pods::{PodQueue, SearchTurn};
pub(crate) use shadow::Shadow;
pub use status::Cause;
pub(crate) use status::{Condition, REPORT_WAIT_AFTER, RETRY_ANYWAY, UPDATE_NUMBERS_EVERY};
pub(crate) use teams::TeamQueue;
pub(crate) use throttle::{Tenant, Throttle};
pub(crate) use work::{QueueKey, Task, WorkQueue};
