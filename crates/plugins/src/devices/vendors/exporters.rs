//! The gauges of measured use that dcgm-exporter, HAMi's vGPU monitor and Ascend's npu-exporter give Prometheus.

/// A series selector, and the value that stands for 1: a card that is always busy, or a MiB.
pub type Series = (&'static str, f64);

const PERCENT: f64 = 100.0;
const BYTES: f64 = (1 << 20) as f64;

/// They are absent or 0 for a card that is cut into instances.
pub const CARD_LOAD: &[Series] = &[
    ("DCGM_FI_DEV_GPU_UTIL", PERCENT),
    ("HostCoreUtilization", PERCENT),
    ("hami_host_gpu_utilization_ratio", PERCENT),
    ("npu_chip_info_utilization", PERCENT),
];

/// Each instance's series names its card.
pub const INSTANCE_LOAD: &[Series] = &[(r#"DCGM_FI_PROF_GR_ENGINE_ACTIVE{GPU_I_ID!=""}"#, 1.0)];

pub const CARD_MEMORY: &[Series] = &[
    ("DCGM_FI_DEV_FB_USED", 1.0),
    ("HostGPUMemoryUsage", BYTES),
    ("hami_host_gpu_memory_used_bytes", BYTES),
    ("npu_chip_info_hbm_used_memory", 1.0),
    ("npu_chip_info_used_memory", 1.0),
];

/// dcgm-exporter is left out: on a shared card, its pod labels name any one of the holders.
pub const POD_LOAD: &[Series] = &[
    ("Device_utilization_desc_of_container", PERCENT),
    ("hami_container_device_utilization_ratio", PERCENT),
    ("container_npu_utilization", PERCENT),
    ("vnpu_pod_aicore_utilization", PERCENT),
];

/// The names that exporters give one label. The first that a series has counts, since a scrape may add a later one
/// to describe the exporter's own pod.
pub type Label = &'static [&'static str];

pub const CARD: Label = &["UUID", "deviceuuid", "device_uuid", "vdie_id", "uuid"];
pub const NODE: Label = &["node", "nodeid", "Hostname", "hostname"];
pub const INDEX: Label = &["gpu", "deviceidx", "device_index"];
pub const NAMESPACE: Label = &["podnamespace", "namespace"];
pub const POD: Label = &["podname", "pod_name", "pod"];
pub const INSTANCE: &str = "GPU_I_ID";
