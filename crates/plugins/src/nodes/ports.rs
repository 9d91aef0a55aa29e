//! NodePorts: two pods cannot hold one host port.

use std::collections::BTreeMap;

use berth_engine::{
    Candidates, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeId, PerNode, Plugin, Reason,
};
use berth_model::{HostPort, Pod, Text};

use crate::words::some_of;

/// A port, its protocol and its address. `None`, which means every address, sorts first.
type Socket = (u16, Text, Option<Text>);

#[derive(Default)]
pub(crate) struct NodePorts {
    /// How many pods use each socket: pods that Berth did not place may share one.
    used: PerNode<BTreeMap<Socket, u32>>,
}

fn socket(HostPort { port, protocol, address }: &HostPort) -> Socket {
    (*port, protocol.clone(), address.clone())
}

impl NodePorts {
    fn is_taken(&self, wanted: &HostPort, node: NodeId) -> bool {
        let used = &self.used[node];
        let first = used.range((wanted.port, wanted.protocol.clone(), None)..).next();
        first.is_some_and(|((port, protocol, address), _)| {
            (*port, protocol) == (wanted.port, &wanted.protocol)
                && (address.is_none() || wanted.address.is_none() || used.contains_key(&socket(wanted)))
        })
    }
}

impl Plugin for NodePorts {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), ..Default::default() }
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        for port in &pod.spec.host_ports {
            *self.used[node].entry(socket(port)).or_default() += 1;
        }
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        for socket in pod.spec.host_ports.iter().map(socket) {
            match self.used[node].get_mut(&socket) {
                Some(pods @ 2..) => *pods -= 1,
                _ => _ = self.used[node].remove(&socket),
            }
        }
    }
}

impl Filter for NodePorts {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let wanted = &cycle.pod.spec.host_ports;
        if wanted.is_empty() {
            return;
        }
        candidates.reject_if(
            |node| !self.used[node].is_empty() && wanted.iter().any(|port| self.is_taken(port, node)),
            |nodes| {
                let taken = wanted.iter().filter(|port| nodes.iter().any(|node| self.is_taken(port, node)));
                let ports = some_of(taken.map(|port| format!("{}/{}", port.port, port.protocol)));
                Reason::new("node(s) didn't have free ports for the requested pod ports")
                    .detail(format!("The pod needs host port {ports}"))
                    .retry_on(ClusterEvents::POD_REMOVED)
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::{Manifest, World, node, pod};

    fn listening(name: &str, port: Value) -> Manifest {
        pod(name).spec("containers", json!([{"name": "app", "ports": [port]}]))
    }

    #[test]
    fn ports_clash_on_one_protocol_and_an_overlapping_address() {
        let holder = listening("holder", json!({"hostPort": 80, "hostIP": "127.0.0.2"})).on("n1");
        let mut world = World::new([node("n1"), holder]);
        for (port, fits) in [
            (json!({"hostPort": 80}), false),
            (json!({"hostPort": 80, "hostIP": "0.0.0.0", "protocol": "TCP"}), false),
            (json!({"hostPort": 80, "hostIP": "127.0.0.2"}), false),
            (json!({"hostPort": 80, "hostIP": "127.0.0.3"}), true),
            (json!({"hostPort": 80, "protocol": "UDP"}), true),
            (json!({"containerPort": 80}), true),
        ] {
            assert_eq!(world.fits(listening("a", port.clone())), fits, "{port}");
        }
    }

    #[test]
    fn on_the_host_network_a_container_port_is_a_host_port_until_its_pod_goes() {
        let server = |name| listening(name, json!({"containerPort": 80})).spec("hostNetwork", true);
        let mut world = World::new([node("n1"), server("holder").on("n1")]);
        assert!(world.refusal(server("a")).contains("The pod needs host port 80/TCP (nearest: n1)."));
        world.delete_pod("holder");
        assert!(world.fits(server("a")));
    }
}
