//! HAMi's NVIDIA plugin.

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use serde_json::json;

use self::NvidiaVersion::*;
use super::{Dialect, Lists, OwnerCheck, advertise, json_registration};
use crate::NodeBuilder;
use crate::agents::machine::{CardCapacity, Host, Plugin};
use crate::agents::{Card, Device, Failure, Grant, Machine, spec};

/// The chart's `deviceSplitCount`.
pub(super) const SLOTS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NvidiaVersion {
    V2_4,
    V2_5,
    V2_8,
    V2_9,
    V2_10,
}

impl NvidiaVersion {
    pub const ALL: [Self; 5] = [V2_4, V2_5, V2_8, V2_9, V2_10];
}

/// A node with one card of 16000 MiB. Each card has ten slots.
pub fn nvidia(name: &str, version: NvidiaVersion) -> Machine {
    Machine::new(name, Nvidia { version, dialect: dialect(version) }, "nvidia.com/gpu", 16000)
}

pub(super) fn dialect(version: NvidiaVersion) -> Dialect {
    Dialect {
        lists: Lists::both("vgpu"),
        positional: version >= V2_9,
        strict_numbers: version >= V2_10,
        writes_phase: true,
        owner_check: match version {
            V2_4 => OwnerCheck::None,
            V2_5 => OwnerCheck::NameAnywhere,
            V2_8 | V2_9 => OwnerCheck::Suffix,
            V2_10 => OwnerCheck::SuffixOnEveryAttempt,
        },
    }
}

struct Nvidia {
    version: NvidiaVersion,
    dialect: Dialect,
}

impl Nvidia {
    fn registration(&self, cards: &[Card]) -> String {
        let mut cards: Vec<_> = cards.iter().enumerate().collect();
        // From 2.5 on the order is that of a Go map, so a scheduler must not rely on it.
        if self.version >= V2_5 {
            cards.reverse();
        }
        if self.version < V2_8 {
            let row = |(index, card): (usize, &Card)| {
                let Card { id, memory, model, numa, healthy, .. } = card;
                let tail = if self.version == V2_4 { String::new() } else { format!(",{index},hami-core") };
                format!("{id},{SLOTS},{memory},100,NVIDIA-{model},{numa},{healthy}{tail}:")
            };
            return cards.into_iter().map(row).collect();
        }
        json_registration(cards.into_iter().map(|(index, card)| {
            let prefix = if card.model.starts_with("NVIDIA") { "" } else { "NVIDIA-" };
            let mut entry = json!({
                "id": card.id, "index": index, "count": SLOTS, "devmem": card.memory, "devcore": 100,
                "type": format!("{prefix}{}", card.model), "numa": card.numa, "mode": "hami-core",
                "health": card.healthy,
            });
            if self.version < V2_10 {
                entry["devicepairscore"] = json!({});
            }
            entry
        }))
    }

    /// Serves one call, and returns whether the pod's device list is used up. UUIDs are not validated.
    async fn serve(&self, host: &Host<'_>, pod: &Pod, count: u64) -> Result<(Grant, bool)> {
        host.fail_if(Failure::Allocate)?;
        let used_up = if self.version >= V2_10 {
            "no pending device allocation found"
        } else {
            "device request not found"
        };
        let (mut grant, rest) = self.dialect.consume(host, pod, count, used_up).await?;

        let devices = grant.devices.clone();
        grant.set_env(
            "NVIDIA_VISIBLE_DEVICES",
            devices.iter().map(|it| &*it.id).collect::<Vec<_>>().join(","),
        );
        grant.set_env("CUDA_DEVICE_SM_LIMIT", devices[0].cores);
        for (index, device) in devices.iter().enumerate() {
            grant.set_env(&format!("CUDA_DEVICE_MEMORY_LIMIT_{index}"), format!("{}m", device.memory));
        }
        Ok((grant, !rest.contains(if self.version >= V2_8 { "NVIDIA" } else { "GPU" })))
    }
}

impl Plugin for Nvidia {
    fn card_id(&self, node: &str, index: usize) -> String {
        format!("GPU-{node}-{index}")
    }

    fn register(&self, machine: &Machine) -> NodeBuilder {
        let node = advertise(machine, SLOTS)
            .annotation("hami.io/node-nvidia-register", &self.registration(&machine.cards));
        if self.version >= V2_8 {
            return node;
        }
        let handshake = Timestamp::now().strftime("Reported %Y-%m-%d %H:%M:%S%.f +0000 UTC m=+30.000000000");
        node.annotation("hami.io/node-handshake", &handshake.to_string())
    }

    fn allocate<'a>(&'a self, host: &'a Host, count: u64) -> BoxFuture<'a, Result<Grant>> {
        Box::pin(async move {
            let pod = self.dialect.find_pod(host).await?;
            let served = self.serve(host, &pod, count).await;
            let more_to_come = matches!(served, Ok((_, false)));
            if !more_to_come {
                self.dialect.finish(host, &pod, served.is_ok()).await;
            }
            Ok(served?.0)
        })
    }

    fn needs_one_pod_in_flight(&self) -> bool {
        true
    }

    fn room(&self, card: &Card) -> CardCapacity {
        CardCapacity { slots: SLOTS, memory: card.memory, cores: 100 }
    }

    fn booked(&self, pod: &Pod) -> Vec<Vec<Device>> {
        self.dialect.booked(pod)
    }

    fn check_annotations(&self, machine: &Machine, pod: &Pod) -> Result<()> {
        self.dialect.check_annotations(machine, pod, "NVIDIA")
    }

    /// Compares only what the container asked for. The rest depends on the scheduler's configuration.
    fn check_limits(
        &self,
        machine: &Machine,
        _: &Pod,
        container: &Container,
        card: &Card,
        device: &Device,
    ) -> Result<()> {
        ensure!(device.memory > 0, "0 MiB means no limit at all");
        let asked = |name| spec::limit(container, &format!("nvidia.com/{name}"));
        let memory = match asked("gpumem") {
            0 => card.memory * asked("gpumem-percentage") / 100,
            memory => memory * machine.memory_factor,
        };
        for (what, asked, received) in
            [("MiB", memory, device.memory), ("cores", asked("gpucores").min(100), device.cores)]
        {
            ensure!(asked == 0 || asked == received, "asked for {asked} {what}, received {received}");
        }
        Ok(())
    }
}
