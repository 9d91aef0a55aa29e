//! Each vendor's resource names, annotations and rules. No code outside this folder names a vendor.
//!
//! `vendor.rs` says what a vendor provides, and `table.rs` lists them. Most are rows of `rows/table.rs`.
//! `unserved.rs` lists what Berth refuses by name. `docs/extending.md` adds a vendor.

mod ascend;
mod config;
mod container_patch;
pub mod exporters;
mod gpushare;
pub(super) mod hami;
mod nvidia;
mod quota_resource;
mod rows;
mod settings;
mod table;
pub(super) mod unserved;
mod vendor;

pub(super) use config::{ConfigSource, Found, holds_device_config, read_device_config, read_settings};
pub(crate) use config::{NAMES, REPLACED_EXTENDERS};
pub(super) use container_patch::ContainerPatch;
pub(super) use quota_resource::{QuotaResource, Unit};
pub(super) use rows::INSTANCE_TYPE;
pub(super) use settings::Settings;
pub(super) use table::{VENDORS, Vendors, blank_stale_records, reads_annotation, tracks_handover};
pub use table::{hook_commands, plugins_with_expiring_tokens};
pub(super) use vendor::{Allocation, FamilySpec, HandoverKind, Record, Unrecorded, entries};
