//! The hand-over of Cambricon's plugin, v2.0.23, in its dynamic sMLU mode.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::Patch;
use serde_json::json;

use crate::agents::machine::Host;
use crate::agents::plugins::required;
use crate::agents::{Device, Failure, Grant, spec};

pub(in crate::agents) const LOCK: &str = "cambricon.com/dsmlu.lock";
pub(super) const CORES: &str = "cambricon.com/mlu.smlu.vcore";
pub(super) const MEMORY: &str = "cambricon.com/mlu.smlu.vmemory";
pub(super) const MIB_PER_UNIT: u64 = 256;
pub(super) const PROFILE: &str = "CAMBRICON_DSMLU_PROFILE";
/// The plugin spells it so.
pub(super) const FLAG: &str = "CAMBRICON_DSMLU_ASSIGHED";

/// How many of the plugin's two resources the container asks for. The kubelet makes a call for each.
fn calls(container: &Container) -> usize {
    [CORES, MEMORY].iter().filter(|resource| spec::limit(container, resource) > 0).count()
}

/// The plugin does not read the lock. It serves the only pending pod whose flag is `false`.
async fn candidate(host: &Host<'_>) -> Result<Pod> {
    let mut pods = host.pending_pods().await?;
    pods.retain(|pod| {
        spec::annotation(pod, FLAG) == Some("false") && spec::app_containers(pod).any(|it| calls(it) > 0)
    });
    ensure!(pods.len() <= 1, "number of dynamic smlu candidate pods large than one");
    let pod = pods.pop().context("no dynamic smlu candidate pod found")?;
    let containers = spec::app_containers(&pod).filter(|it| calls(it) > 0).count();
    ensure!(containers == 1, "number of containers of dynamic smlu candidate pod large than one");
    Ok(pod)
}

/// Answers both of the kubelet's calls for a container. The first creates the instance from the pod's profile, and
/// only the second sets the flag and removes the lock.
pub(super) async fn allocate(host: &Host<'_>) -> Result<Grant> {
    let pod = candidate(host).await?;
    host.fail_if(Failure::Allocate)?;
    let profile = required(&pod, PROFILE)?;
    let [index, cores, units] = profile.split('_').map(str::parse).collect::<Result<Vec<u64>, _>>()?[..]
    else {
        bail!("invalid pod annotation {profile}");
    };
    let card = host.machine.cards.get(index as usize).context("failed GetDeviceUUIDByIndex")?;
    let devices = vec![Device::new(&card.id, units * MIB_PER_UNIT, cores)];

    if spec::app_containers(&pod).any(|container| calls(container) == 2) {
        host.annotate(&candidate(host).await?, json!({FLAG: "true"})).await?;
        if host.fail_if(Failure::Unlock).is_ok() {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {LOCK: null}}}));
            host.nodes().patch(&host.machine.name, &Default::default(), &patch).await?;
        }
    }
    Ok(Grant { devices, served: Some(spec::title(&pod)), ..Grant::default() })
}
