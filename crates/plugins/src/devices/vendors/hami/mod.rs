//! The wire formats and rules that all of HAMi's device plugins share.

pub(crate) mod list;
pub(crate) mod lock;
mod record;
pub(super) mod registration;
mod request;

pub(super) use record::{held, is_record, reads_annotation, write};
pub(crate) use record::{is_allocating, mark_served, missing_label};
pub(crate) use request::is_mutex;
pub(super) use request::{
    POLICY_ANNOTATIONS, bad_annotation, fill, lacks_count, listed, listed_ids, memory_in_mib, read_policy,
    whole_number,
};
