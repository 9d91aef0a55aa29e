//! Alibaba's gpushare plugin, which finds a pod by its size alone.

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{require, required_number};
use crate::NodeBuilder;
use crate::agents::machine::{CardCapacity, Host, Plugin};
use crate::agents::{Card, Device, Failure, Grant, Machine, spec};

const MEMORY: &str = "aliyun.com/gpu-mem";
const COUNT: &str = "aliyun.com/gpu-count";

const INDEX: &str = "ALIYUN_COM_GPU_MEM_IDX";
const POD_SIZE: &str = "ALIYUN_COM_GPU_MEM_POD";
const CARD_SIZE: &str = "ALIYUN_COM_GPU_MEM_DEV";
const ASSIGNED: &str = "ALIYUN_COM_GPU_MEM_ASSIGNED";
const ASSUME_TIME: &str = "ALIYUN_COM_GPU_MEM_ASSUME_TIME";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuShareVersion {
    /// The images in upstream's manifests: no fallback on one card, and a whole-pod update.
    Old,
    New,
}

/// The plugin's `--memory-unit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    GiB,
    MiB,
}

/// A node with one card of 16276 MiB, which is 15 GiB to the plugin.
pub fn gpushare(name: &str, version: GpuShareVersion, unit: Unit) -> Machine {
    Machine::new(name, GpuShare { version, unit }, MEMORY, 16276)
}

/// The plugin ignores init containers here, although the kubelet calls it for them.
pub(in crate::agents) fn size(pod: &Pod) -> u64 {
    spec::app_containers(pod).map(|container| spec::limit(container, MEMORY)).sum()
}

/// Whether a call for `units` could be served from this pod.
pub(in crate::agents) fn awaits_call(pod: &Pod, units: u64) -> bool {
    spec::is_pending(pod)
        && size(pod) == units
        && spec::annotation(pod, ASSUME_TIME).is_some()
        && spec::annotation(pod, ASSIGNED) == Some("false")
}

struct GpuShare {
    version: GpuShareVersion,
    unit: Unit,
}

impl GpuShare {
    /// The size of the first card, which the plugin assumes for every card.
    fn card_size(&self, machine: &Machine) -> u64 {
        self.room(&machine.cards[0]).memory
    }

    async fn serve(&self, host: &Host<'_>, units: u64) -> Result<Grant> {
        let machine = host.machine;
        let candidates = host.pending_pods().await?.into_iter().filter(|pod| awaits_call(pod, units));
        let matched = candidates.min_by_key(|pod| required_number(pod, ASSUME_TIME).unwrap_or(0));
        let index = match &matched {
            Some(pod) => {
                let index = required_number(pod, INDEX)?;
                ensure!(index < machine.cards.len() as u64, "no such card");
                self.assign(host, pod).await?;
                index
            }
            None if self.version == GpuShareVersion::New && machine.cards.len() == 1 => 0,
            None => anyhow::bail!("no pod has this size"),
        };

        let by_index = self.version == GpuShareVersion::New && matched.is_some();
        let visible = if by_index { index.to_string() } else { format!("GPU-{}-{index}", machine.name) };
        let mut grant = self.reply(machine, &visible, &index.to_string(), units);
        grant.devices.push(Device::new(&index.to_string(), units, 0));
        grant.served = matched.as_ref().map(spec::title);
        Ok(grant)
    }

    async fn assign(&self, host: &Host<'_>, pod: &Pod) -> Result<()> {
        let annotations =
            json!({ASSIGNED: "true", ASSUME_TIME: Timestamp::now().as_nanosecond().to_string()});
        if self.version == GpuShareVersion::New {
            return host.annotate(pod, annotations).await;
        }
        host.fail_if(Failure::Writes)?;
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let pods = host.pods_in(&namespace);
        let update = |pod: &Pod| {
            let mut pod = as_of_1_11(json!(pod));
            json_patch::merge(&mut pod["metadata"]["annotations"], &annotations);
            serde_json::from_value::<Pod>(pod)
        };
        match pods.replace(&name, &Default::default(), &update(pod)?).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {
                pods.replace(&name, &Default::default(), &update(&host.pod(&namespace, &name).await?)?)
                    .await?
            }
            other => other?,
        };
        Ok(())
    }

    /// The reply when no pod matches. It is a success that names a device that does not exist, so the pod is
    /// admitted and its container then fails.
    fn invalid_device(&self, machine: &Machine, units: u64) -> Grant {
        let unit = if self.version == GpuShareVersion::Old { Unit::MiB } else { self.unit };
        self.reply(machine, &format!("no-gpu-has-{units}{unit:?}-to-run"), "-1", units)
    }

    fn reply(&self, machine: &Machine, visible: &str, index: &str, units: u64) -> Grant {
        let mut grant = Grant::default();
        grant.set_env("NVIDIA_VISIBLE_DEVICES", visible);
        grant.set_env(INDEX, index);
        grant.set_env(POD_SIZE, units);
        grant.set_env("ALIYUN_COM_GPU_MEM_CONTAINER", units);
        grant.set_env(CARD_SIZE, self.card_size(machine));
        grant
    }
}

/// Drops the commonest fields that the old plugin's types lack. The API server then refuses the update.
fn as_of_1_11(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields
                .retain(|name, _| !matches!(&**name, "runtimeClassName" | "startupProbe" | "seccompProfile"));
            fields.values_mut().for_each(|field| *field = as_of_1_11(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = as_of_1_11(item.take())),
        _ => {}
    }
    value
}

impl Plugin for GpuShare {
    fn card_id(&self, _: &str, index: usize) -> String {
        index.to_string()
    }

    fn register(&self, machine: &Machine) -> NodeBuilder {
        let cards = machine.cards.len() as u64;
        let total = cards * self.card_size(machine);
        machine.node.clone().resource(MEMORY, &total.to_string()).resource(COUNT, &cards.to_string())
    }

    fn extra_object(&self, machine: &Machine) -> Option<Value> {
        let excluded: Vec<&str> =
            machine.cards.iter().filter(|card| !card.healthy).map(|card| &*card.id).collect();
        let metadata = json!({"namespace": "kube-system", "name": format!("unhealthy-gpu-{}", machine.name)});
        let data = json!({"gpus": excluded.join(",")});
        (!excluded.is_empty())
            .then(|| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
    }

    fn allocate<'a>(&'a self, host: &'a Host, units: u64) -> BoxFuture<'a, Result<Grant>> {
        Box::pin(async move {
            host.fail_if(Failure::Allocate)?;
            Ok(self.serve(host, units).await.unwrap_or_else(|_| self.invalid_device(host.machine, units)))
        })
    }

    fn needs_one_pod_in_flight(&self) -> bool {
        false
    }

    fn room(&self, card: &Card) -> CardCapacity {
        let memory = if self.unit == Unit::GiB { card.memory / 1024 } else { card.memory };
        CardCapacity { slots: memory, memory, cores: 100 }
    }

    fn booked(&self, pod: &Pod) -> Vec<Vec<Device>> {
        let Some(index) = spec::annotation(pod, INDEX) else { return Vec::new() };
        let share = |container| vec![Device::new(index, spec::limit(container, MEMORY), 0)];
        spec::callers(pod, MEMORY).into_iter().map(share).collect()
    }

    fn check_annotations(&self, machine: &Machine, pod: &Pod) -> Result<()> {
        machine
            .cards
            .get(required_number(pod, INDEX)? as usize)
            .with_context(|| format!("{INDEX} names no card"))?;
        require(pod, POD_SIZE, &size(pod).to_string())?;
        require(pod, CARD_SIZE, &self.card_size(machine).to_string())?;
        require(pod, ASSIGNED, "false")?;
        ensure!(required_number(pod, ASSUME_TIME)? > 10u64.pow(18), "{ASSUME_TIME} is not in nanoseconds");
        Ok(())
    }
}
