//! HAMi's NVIDIA plugin in MIG mode, on A100 cards of 40 GB. Up to 2.9 it cuts a whole card into one of the
//! configured geometries. From 2.10 it creates each instance at the placement that the pod reserves.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::{ListParams, Patch};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::nvidia::{NvidiaVersion, SLOTS, dialect};
use super::{Dialect, advertise, json_registration, list};
use crate::NodeBuilder;
use crate::agents::machine::{CardCapacity, Host, Plugin};
use crate::agents::{Card, Device, Failure, Grant, Machine, spec};

const MODEL: &str = "NVIDIA A100-SXM4-40GB";
const RESERVATIONS: &str = "hami.io/vgpu-mig-allocations";
/// The time between reading the pod and writing to it, in which the driver creates the instances.
const CREATING: Duration = Duration::from_millis(100);

struct Profile {
    name: &'static str,
    slices: u64,
    /// The chart's round figures.
    configured: (u64, u64),
    /// What 2.10 reads from the driver. Its cores are rounded up, so seven of the smallest come to 105.
    registered: (u64, u64),
    size: u32,
    starts: &'static [u32],
}

#[rustfmt::skip]
const PROFILES: [Profile; 4] = [
    Profile { name: "1g.5gb", slices: 1, configured: (5120, 14), registered: (4864, 15), size: 1, starts: &[0, 1, 2, 3, 4, 5, 6] },
    Profile { name: "2g.10gb", slices: 2, configured: (10240, 28), registered: (9984, 29), size: 2, starts: &[0, 2, 4] },
    Profile { name: "3g.20gb", slices: 3, configured: (20480, 42), registered: (20096, 43), size: 4, starts: &[0, 4] },
    Profile { name: "7g.40gb", slices: 7, configured: (40960, 100), registered: (40320, 100), size: 8, starts: &[0] },
];

/// The chart's geometries from 2.8: positions in [`PROFILES`], each with a count.
const GEOMETRIES: [&[(usize, usize)]; 4] = [&[(0, 7)], &[(0, 1), (1, 3)], &[(2, 2)], &[(3, 1)]];

/// A node with one card. Up to 2.9 the cluster also needs [`mig_device_config`].
pub fn mig(name: &str, version: NvidiaVersion) -> Machine {
    assert!(version >= NvidiaVersion::V2_5, "2.4 has no dynamic MIG");
    Machine::new(name, Mig { version, dialect: dialect(version) }, "nvidia.com/gpu", 40960)
}

/// HAMi's ConfigMap, with the geometries that the plugins up to 2.9 use.
pub fn mig_device_config() -> Value {
    let entry = |&(profile, count): &(usize, usize)| {
        let Profile { name, configured: (memory, core), .. } = PROFILES[profile];
        json!({"name": name, "memory": memory, "core": core, "count": count})
    };
    let geometries = GEOMETRIES.map(|geometry| geometry.iter().map(entry).collect::<Value>());
    let known = json!([{"models": ["A100-SXM4-40GB"], "allowedGeometries": geometries}]);
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": "kube-system", "name": "hami-scheduler-device"},
        "data": {"device-config.yaml": json!({"nvidia": {"knownMigGeometries": known}}).to_string()},
    })
}

struct Mig {
    version: NvidiaVersion,
    dialect: Dialect,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    container_index: usize,
    device_index: usize,
    #[serde(rename = "gpuUUID")]
    card: String,
    profile: String,
    placement: Placement,
}

#[derive(Deserialize)]
struct Placement {
    start: u32,
    size: u32,
}

fn reservations(pod: &Pod) -> Result<Vec<Reservation>> {
    let text = spec::annotation(pod, RESERVATIONS).filter(|text| !text.is_empty());
    let mut all: Vec<Reservation> = serde_json::from_str(text.unwrap_or("[]"))?;
    all.sort_by_key(|it| (it.container_index, it.device_index));
    Ok(all)
}

/// The instance that the driver creates for a reservation.
fn placed(
    Reservation { card, profile, placement: Placement { start, size }, .. }: &Reservation,
) -> Result<Device> {
    let allows = |it: &&Profile| it.name == profile && it.size == *size && it.starts.contains(start);
    let known = PROFILES.iter().find(allows).with_context(|| format!("no {profile} at {start}+{size}"))?;
    let (memory, cores) = known.registered;
    Ok(Device { parts: ((1 << size) - 1) << start, ..Device::new(card, memory, cores) })
}

/// The instance that an id such as `GPU-a[1-2]` names.
fn positioned(id: &str) -> Result<Device> {
    let read = || {
        let (card, suffix) = id.strip_suffix(']')?.split_once('[')?;
        let (geometry, position) = suffix.split_once('-')?;
        let (geometry, position) = (geometry.parse::<usize>().ok()?, position.parse::<usize>().ok()?);
        let mut instances = GEOMETRIES.get(geometry)?.iter().flat_map(|&(at, count)| vec![at; count]);
        let (memory, cores) = PROFILES[instances.nth(position)?].configured;
        Some(Device { parts: 1 << position, geometry: Some(geometry), ..Device::new(card, memory, cores) })
    };
    read().with_context(|| format!("{id} names no MIG instance"))
}

impl Mig {
    fn has_placements(&self) -> bool {
        self.version >= NvidiaVersion::V2_10
    }

    /// Serves one call, and returns whether the pod's device list is used up.
    async fn serve(&self, host: &Host<'_>, pod: &Pod, count: u64) -> Result<(Grant, bool)> {
        host.fail_if(Failure::Allocate)?;
        let created = if self.has_placements() { Some(self.create_reserved(host, pod).await?) } else { None };
        let (mut grant, rest) = self.dialect.consume(host, pod, count, "device request not found").await?;
        grant.devices = match created {
            Some(instances) => instances,
            None => grant.devices.iter().map(|listed| positioned(&listed.id)).collect::<Result<_>>()?,
        };
        Ok((grant, !rest.contains("NVIDIA")))
    }

    /// Creates the instances of the next container, and records their identities on the pod.
    async fn create_reserved(&self, host: &Host<'_>, pod: &Pod) -> Result<Vec<Device>> {
        let segments =
            list::parse(spec::annotation(pod, &self.dialect.lists.consumed).unwrap_or_default(), true)?;
        let container =
            segments.iter().position(|it| !it.is_empty()).context("no pending device allocation found")?;
        let mut own = reservations(pod)?;
        own.retain(|it| it.container_index == container);
        let listed = segments[container].iter().map(|entry| &entry.device.id);
        ensure!(listed.eq(own.iter().map(|it| &it.card)), "the MIG reservations do not match the devices");

        // The plugin first destroys the instances that nobody reserves, for which it must read every pod.
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", host.machine.name));
        for other in Api::<Pod>::all(host.client.clone()).list(&on_node).await? {
            if other.metadata.deletion_timestamp.is_none() && !spec::is_finished(&other) {
                for Reservation { card, .. } in reservations(&other)? {
                    ensure!(
                        host.machine.cards.iter().any(|it| it.id == card),
                        "resolve active MIG parent GPU {card}"
                    );
                }
            }
        }
        let instances = own.iter().map(placed).collect::<Result<_>>()?;
        tokio::time::sleep(CREATING).await;

        let mut written: Vec<Value> =
            serde_json::from_str(spec::annotation(pod, RESERVATIONS).unwrap_or_default())?;
        for entry in written.iter_mut().filter(|entry| entry["containerIndex"] == container) {
            let start = entry["placement"]["start"].clone();
            entry["migUUID"] = format!("MIG-{}-{start}", spec::uid(pod)).into();
            (entry["gpuInstanceID"], entry["computeInstanceID"]) = (start, 0.into());
        }
        // The write is not tried again, so the call fails if anyone has changed the pod since it was read.
        let annotations = json!({RESERVATIONS: json!(written).to_string()});
        let patch =
            json!({"metadata": {"resourceVersion": pod.resource_version(), "annotations": annotations}});
        let pods = host.pods_in(&pod.namespace().unwrap_or_default());
        let recorded = pods.patch(&pod.name_any(), &Default::default(), &Patch::Merge(patch)).await;
        recorded.context("record MIG runtime placement")?;
        Ok(instances)
    }
}

impl Plugin for Mig {
    fn card_id(&self, node: &str, index: usize) -> String {
        format!("GPU-{node}-{index}")
    }

    fn register(&self, machine: &Machine) -> NodeBuilder {
        let profile = |&Profile { name, slices, registered: (memory, core), size, starts, .. }: &Profile| {
            let placements: Vec<_> =
                starts.iter().map(|start| json!({"start": start, "size": size})).collect();
            json!({"name": name, "memoryMB": memory, "core": core, "sliceCount": slices, "placements": placements})
        };
        let as_json = |(index, card): (usize, &Card)| {
            let mut entry = json!({
                "id": card.id, "index": index, "count": self.room(card).slots, "devmem": card.memory,
                "devcore": 100, "type": MODEL, "mode": "mig", "health": card.healthy,
            });
            if self.has_placements() {
                entry["migProfiles"] = PROFILES.iter().map(profile).collect();
            }
            entry
        };
        let as_row = |(index, Card { id, memory, healthy, .. }): (usize, &Card)| {
            format!("{id},{SLOTS},{memory},100,NVIDIA-{MODEL},0,{healthy},{index},mig:")
        };
        let cards = machine.cards.iter().enumerate();
        let is_json = self.version >= NvidiaVersion::V2_8;
        let cards = if is_json { json_registration(cards.map(as_json)) } else { cards.map(as_row).collect() };
        advertise(machine, SLOTS).annotation("hami.io/node-nvidia-register", &cards)
    }

    fn allocate<'a>(&'a self, host: &'a Host, count: u64) -> BoxFuture<'a, Result<Grant>> {
        Box::pin(async move {
            let pod = self.dialect.find_pod(host).await?;
            let served = self.serve(host, &pod, count).await;
            if !matches!(served, Ok((_, false))) {
                self.dialect.finish(host, &pod, served.is_ok()).await;
            }
            Ok(served?.0)
        })
    }

    fn needs_one_pod_in_flight(&self) -> bool {
        true
    }

    /// Instances are limited by their parts, not by sums.
    fn room(&self, _: &Card) -> CardCapacity {
        CardCapacity {
            slots: if self.has_placements() { 7 } else { SLOTS },
            memory: u64::MAX,
            cores: u64::MAX,
        }
    }

    /// The amounts are the list's, so the audit sees it if they are not the instance's.
    fn booked(&self, pod: &Pod) -> Vec<Vec<Device>> {
        let mut reserved = reservations(pod).unwrap_or_default().into_iter();
        let mut segments = self.dialect.booked(pod);
        for listed in segments.iter_mut().flatten() {
            let instance = reserved.next().map_or_else(|| positioned(&listed.id), |it| placed(&it));
            if let Ok(instance) = instance {
                *listed = Device { memory: listed.memory, cores: listed.cores, ..instance };
            }
        }
        segments
    }

    fn check_annotations(&self, machine: &Machine, pod: &Pod) -> Result<()> {
        let text = spec::annotation(pod, RESERVATIONS).unwrap_or_default();
        ensure!(text.is_empty() != self.has_placements(), "{RESERVATIONS} is {text:?}");
        ensure!(!text.contains("migUUID") && !text.contains("InstanceID"), "only the plugin names instances");
        self.dialect.check_annotations(machine, pod, "NVIDIA")
    }

    fn check_limits(
        &self,
        _: &Machine,
        _: &Pod,
        container: &Container,
        _: &Card,
        device: &Device,
    ) -> Result<()> {
        let asked = spec::limit(container, "nvidia.com/gpumem");
        ensure!(asked <= device.memory, "asked for {asked} MiB, received {}", device.memory);
        Ok(())
    }
}
