//! The reports and wording that `explain`, `top`, `doctor` and `simulate` share.

mod answer;
pub(crate) mod explanation;
pub(crate) mod status;
pub(crate) mod unserved;
