//! The simulated device plugins, and what they share: API calls and reading annotations.

pub(super) mod gpushare;
pub(super) mod hami;

use anyhow::{Context, Result, ensure};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::machine::Host;
use super::{Failure, spec};

impl Host<'_> {
    fn fail_if(&self, failure: Failure) -> Result<()> {
        ensure!(self.failure != Some(failure), "injected failure: {failure:?}");
        Ok(())
    }

    fn pods_in(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Requests only metadata, to save CPU: in a benchmark the agents share cores with the scheduler.
    fn nodes(&self) -> Api<PartialObjectMeta<Node>> {
        Api::all(self.client.clone())
    }

    async fn node(&self) -> Result<PartialObjectMeta<Node>> {
        self.fail_if(Failure::Reads)?;
        Ok(self.nodes().get(&self.machine.name).await?)
    }

    async fn pod(&self, namespace: &str, name: &str) -> Result<Pod> {
        self.fail_if(Failure::Reads)?;
        self.pods_in(namespace).get_opt(name).await?.with_context(|| format!("pods {name:?} not found"))
    }

    async fn pending_pods(&self) -> Result<Vec<Pod>> {
        self.fail_if(Failure::Reads)?;
        let fields = format!("spec.nodeName={},status.phase=Pending", self.machine.name);
        Ok(Api::all(self.client.clone()).list(&ListParams::default().fields(&fields)).await?.items)
    }

    async fn annotate(&self, pod: &Pod, annotations: Value) -> Result<()> {
        self.fail_if(Failure::Writes)?;
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let namespace = pod.namespace().unwrap_or_default();
        let pods = Api::<PartialObjectMeta<Pod>>::namespaced(self.client.clone(), &namespace);
        pods.patch(&pod.name_any(), &Default::default(), &patch).await?;
        Ok(())
    }
}

fn required<'a>(pod: &'a Pod, key: &str) -> Result<&'a str> {
    spec::annotation(pod, key).with_context(|| format!("{key} is missing"))
}

fn required_number(pod: &Pod, key: &str) -> Result<u64> {
    let value = required(pod, key)?;
    value.parse().ok().with_context(|| format!("{key} is {value:?}, not a number"))
}

fn require(pod: &Pod, key: &str, expected: &str) -> Result<()> {
    let value = required(pod, key)?;
    ensure!(value == expected, "{key} is {value:?}, not {expected:?}");
    Ok(())
}
