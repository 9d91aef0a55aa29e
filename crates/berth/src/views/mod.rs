//! The reports and wording that `explain`, `top`, `doctor` and `simulate` share.

mod answer;
pub(crate) mod explanation;
pub(crate) mod groups;
pub(crate) mod status;
pub(crate) mod teams;
pub(crate) mod unserved;

pub(crate) use answer::SMALLEST_CHANGE;
