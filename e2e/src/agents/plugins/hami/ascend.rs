//! HAMi's Ascend plugin.

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use serde::Deserialize;
use serde_json::json;

use self::AscendVersion::*;
use super::chips::Chip;
use super::{Dialect, Lists, OwnerCheck, advertise, json_registration};
use crate::NodeBuilder;
use crate::agents::machine::{CardCapacity, Host, Plugin};
use crate::agents::plugins::{required, required_number};
use crate::agents::{Card, Device, Failure, Grant, Machine, spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AscendVersion {
    A1_0,
    A1_2,
    A1_3,
    A1_4,
}

impl AscendVersion {
    pub const ALL: [Self; 4] = [A1_0, A1_2, A1_3, A1_4];
}

/// A node with one chip.
pub fn ascend(name: &str, version: AscendVersion, chip: Chip) -> Machine {
    let dialect = Dialect {
        lists: Lists::both(chip.word),
        positional: version >= A1_4,
        strict_numbers: version >= A1_4,
        writes_phase: version >= A1_3,
        owner_check: match version {
            A1_0 | A1_2 => OwnerCheck::None,
            A1_3 => OwnerCheck::NameAnywhere,
            A1_4 => OwnerCheck::Suffix,
        },
    };
    Machine::new(name, Ascend { version, chip, dialect }, &format!("huawei.com/{}", chip.word), chip.memory)
}

struct Ascend {
    version: AscendVersion,
    chip: Chip,
    dialect: Dialect,
}

/// An element of the pod's `huawei.com/<word>` annotation.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RuntimeInfo {
    #[serde(rename = "UUID")]
    uuid: String,
    temp: String,
    memory: u64,
    core: u64,
}

impl Ascend {
    fn name(&self, suffix: &str) -> String {
        format!("huawei.com/{}{suffix}", self.chip.word)
    }

    /// Whether the pod asks for soft mode. The plugin ignores the node's mode here.
    fn is_soft(&self, pod: &Pod) -> bool {
        self.version >= A1_3 && spec::annotation(pod, "huawei.com/vnpu-mode") == Some("hami-core")
    }

    async fn serve(&self, host: &Host<'_>, pod: &Pod, count: u64) -> Result<Grant> {
        host.fail_if(Failure::Allocate)?;
        let infos: Vec<RuntimeInfo> = serde_json::from_str(required(pod, &self.name(""))?)?;
        let mut grant = if self.version >= A1_3 {
            self.dialect.consume(host, pod, count, "device request not found").await?.0
        } else {
            // Every caller gets every element, and A1.0 looks up even an empty one.
            let elements = infos.iter().filter(|info| self.version == A1_0 || !info.uuid.is_empty());
            let devices = elements.map(|info| Device::new(&info.uuid, 0, 0)).collect();
            Grant { devices, served: Some(spec::title(pod)), ..Grant::default() }
        };
        ensure!(!grant.devices.is_empty(), "parse pod annotation error: {} is empty", self.name(""));

        let mut indexes = Vec::new();
        for Device { id, .. } in &grant.devices {
            let index = host.machine.cards.iter().position(|card| card.id == *id);
            indexes.push(
                index.with_context(|| format!("parse pod annotation error: unknown uuid: {id}"))?.to_string(),
            );
        }
        grant.set_env("ASCEND_VISIBLE_DEVICES", indexes.join(","));
        self.apply_limits(&mut grant, &infos, self.is_soft(pod));
        Ok(grant)
    }

    /// Sets the container's real limits. They come from the JSON annotation, not from the device list.
    fn apply_limits(&self, grant: &mut Grant, infos: &[RuntimeInfo], soft: bool) {
        let info = |device: &Device| infos.iter().find(|info| info.uuid == device.id);
        if soft {
            for device in &mut grant.devices {
                let (memory, cores) = info(device).map_or((0, 0), |info| (info.memory, info.core));
                (device.memory, device.cores) = (if memory == 0 { self.chip.memory } else { memory }, cores);
            }
            return;
        }
        let template =
            grant.devices.iter().filter_map(info).map(|info| &info.temp).find(|temp| !temp.is_empty());
        let mut memory = self.chip.memory;
        if let Some(template) = template {
            grant.set_env("ASCEND_VNPU_SPECS", template);
            // The plugin passes on any template name, and the runtime gives no memory for one that the chip lacks.
            memory =
                self.chip.templates.iter().find(|(name, _)| name == template).map_or(0, |&(_, size)| size);
        }
        for device in &mut grant.devices {
            (device.memory, device.cores) = (memory, 0);
        }
    }
}

impl Plugin for Ascend {
    fn card_id(&self, node: &str, index: usize) -> String {
        format!("NPU-{node}-{index}")
    }

    fn register(&self, machine: &Machine) -> NodeBuilder {
        assert!(!machine.soft || self.version >= A1_3, "soft mode needs A1.3 or later");
        let Chip { word, ai_cores, .. } = self.chip;
        let cores = if machine.soft && self.version >= A1_4 { 100 } else { ai_cores };
        let cards = machine.cards.iter().enumerate().map(|(index, card)| {
            let mut entry = json!({
                "id": card.id, "index": index, "count": self.chip.slots(), "devmem": card.memory,
                "devcore": cores, "type": word, "numa": card.numa, "health": card.healthy,
            });
            if self.version > A1_0 && word.starts_with("Ascend910") {
                entry["custominfo"] = json!({"NetworkID": u8::from(index > 3 && word != "Ascend910C")});
            }
            entry
        });
        let handshake = Timestamp::now().strftime("Reported_%Y.%m.%d %H:%M:%S").to_string();
        let node = advertise(machine, self.chip.slots())
            .annotation(&format!("hami.io/node-register-{word}"), &json_registration(cards))
            .annotation(&format!("hami.io/node-handshake-{word}"), &handshake);
        if self.version >= A1_3 { node.annotation("hami-vnpu-core", &machine.soft.to_string()) } else { node }
    }

    /// Every version releases the lock after the first call, whatever the list still holds.
    fn allocate<'a>(&'a self, host: &'a Host, count: u64) -> BoxFuture<'a, Result<Grant>> {
        Box::pin(async move {
            let pod = self.dialect.find_pod(host).await?;
            let grant = self.serve(host, &pod, count).await;
            self.dialect.finish(host, &pod, grant.is_ok()).await;
            grant
        })
    }

    fn needs_one_pod_in_flight(&self) -> bool {
        true
    }

    fn room(&self, card: &Card) -> CardCapacity {
        CardCapacity { slots: self.chip.slots(), memory: card.memory, cores: 100 }
    }

    fn booked(&self, pod: &Pod) -> Vec<Vec<Device>> {
        self.dialect.booked(pod)
    }

    fn check_annotations(&self, machine: &Machine, pod: &Pod) -> Result<()> {
        required_number(pod, "predicate-time")?;
        self.dialect.check_annotations(machine, pod, self.chip.word)
    }

    fn check_limits(
        &self,
        machine: &Machine,
        pod: &Pod,
        container: &Container,
        _: &Card,
        device: &Device,
    ) -> Result<()> {
        let soft = self.is_soft(pod);
        let memory = match spec::limit(container, &self.name("-memory")) * machine.memory_factor {
            0 => self.chip.memory,
            asked if soft => asked.min(self.chip.memory),
            asked => self.chip.round_up(asked),
        };
        let (due, received) =
            ((memory, spec::limit(container, &self.name("-core"))), (device.memory, device.cores));
        ensure!(due == received, "is due {due:?} MiB and cores, received {received:?}");
        let whole = memory == self.chip.memory && !soft;
        ensure!(whole || soft == machine.soft, "the pod's mode is not the node's");
        Ok(())
    }
}
