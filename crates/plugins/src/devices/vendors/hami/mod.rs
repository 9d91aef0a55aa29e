//! The wire formats and rules that all of HAMi's device plugins share.

pub(crate) mod list;
pub(crate) mod lock;
pub(super) mod mig;
mod record;
pub(super) mod registration;
mod request;

pub(super) use record::{
    UNCONFIRMED, held, is_record, read_list, reads_annotation, tracks_handover, write, write_lists,
};
pub(crate) use record::{is_allocating, is_unconfirmed, mark_served, missing_label};
pub(crate) use request::is_mutex;
pub(super) use request::{
    POLICY_ANNOTATIONS, bad_annotation, fill, lacks_count, listed, listed_ids, memory_in_mib, read_policy,
    whole_number,
};
