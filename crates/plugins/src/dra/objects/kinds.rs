//! The kinds of `resource.k8s.io` that scheduling reads.

use berth_model::Kind;

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind::grouped("resource.k8s.io", name, plural).at(&["v1", "v1beta2", "v1beta1"])
}

pub const CLAIM: Kind = kind("ResourceClaim", "resourceclaims");
/// The claim controller reads it. Berth does only to predict what that will do.
pub const TEMPLATE: Kind = kind("ResourceClaimTemplate", "resourceclaimtemplates");
pub(crate) const SLICE: Kind = kind("ResourceSlice", "resourceslices").cluster_wide().optional();
pub(crate) const CLASS: Kind = kind("DeviceClass", "deviceclasses").cluster_wide().optional();
pub(crate) const TAINT_RULE: Kind =
    kind("DeviceTaintRule", "devicetaintrules").at(&["v1", "v1beta2", "v1alpha3"]).cluster_wide().optional();
