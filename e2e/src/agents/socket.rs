//! Serves a simulated plugin to a real kubelet, over the device plugin API.

use anyhow::{Result, bail};
use h2::RecvStream;
use http::Request;
use kube::Client;
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};

use super::Machine;
use super::grpc::{self, Reply, field};
use super::machine::Host;
use crate::Cluster;

const FOLDER: &str = "/var/lib/kubelet/device-plugins";

/// Registers with the kubelet and on its Node, which `machine` must be named after, and serves from then on.
pub(crate) async fn serve_to_kubelet(cluster: &Cluster, machine: Machine) -> Result<()> {
    let endpoint = format!("{}.sock", machine.resource.replace('/', "-"));
    let listener = UnixListener::bind(format!("{FOLDER}/{endpoint}"))?;
    let plugin = Served { machine: machine.clone(), client: cluster.client() };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(plugin.clone().serve_connection(stream));
        }
    });

    let annotations = &machine.registered()["metadata"]["annotations"];
    cluster.patch("Node", &machine.name, json!({"metadata": {"annotations": annotations}})).await;
    let request = [field(1, "v1beta1"), field(2, endpoint), field(3, &machine.resource)].concat();
    grpc::call(&format!("{FOLDER}/kubelet.sock"), "v1beta1.Registration/Register", &request).await
}

#[derive(Clone)]
struct Served {
    machine: Machine,
    client: Client,
}

impl Served {
    async fn serve_connection(self, stream: UnixStream) -> Result<()> {
        let mut connection = h2::server::handshake(stream).await?;
        while let Some((request, respond)) = connection.accept().await.transpose()? {
            let plugin = self.clone();
            tokio::spawn(async move { grpc::send(respond, plugin.answer(request).await).await });
        }
        Ok(())
    }

    async fn answer(&self, mut request: Request<RecvStream>) -> Result<Reply> {
        let message = grpc::receive(request.body_mut()).await?;
        Ok(match request.uri().path().trim_start_matches("/v1beta1.DevicePlugin/") {
            "GetDevicePluginOptions" => Reply::Once(Vec::new()),
            "ListAndWatch" => Reply::Stream(self.slots()),
            "Allocate" => Reply::Once(self.allocate(&message).await?),
            other => bail!("{other} is not served"),
        })
    }

    /// Each slot of a card is a device to the kubelet.
    fn slots(&self) -> Vec<u8> {
        let mut devices = Vec::new();
        for card in &self.machine.cards {
            let health = field(2, if card.healthy { "Healthy" } else { "Unhealthy" });
            for slot in 0..self.machine.plugin.room(card).slots {
                devices.extend(field(1, [field(1, format!("{}-{slot}", card.id)), health.clone()].concat()));
            }
        }
        devices
    }

    async fn allocate(&self, request: &[u8]) -> Result<Vec<u8>> {
        let host = Host { machine: &self.machine, client: &self.client, failure: None };
        let mut containers = Vec::new();
        for container in grpc::repeated(request)? {
            let grant = self.machine.plugin.allocate(&host, grpc::repeated(container)?.len() as u64).await?;
            let variable = |(name, value)| field(1, [field(1, name), field(2, value)].concat());
            containers.extend(field(1, grant.env.into_iter().flat_map(variable).collect::<Vec<_>>()));
        }
        Ok(containers)
    }
}
