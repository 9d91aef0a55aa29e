//! The reports and wording that `explain`, `top`, `doctor` and `simulate` share.

pub(crate) mod explanation;
pub(crate) mod status;
pub(crate) mod unserved;
