//! NodePorts: two pods cannot hold one host port.

use berth_engine::{
    Candidates, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeId, PerNode, Plugin, Reason,
};
use berth_model::{HostPort, Pod};

use crate::words::some_of;

#[derive(Default)]
pub(crate) struct NodePorts {
    /// The host ports in use, once for each pod that uses one: pods that Berth did not place may share a port.
    used: PerNode<Vec<HostPort>>,
}

fn conflicts(a: &HostPort, b: &HostPort) -> bool {
    (a.port, &a.protocol) == (b.port, &b.protocol)
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}

impl Plugin for NodePorts {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), ..Default::default() }
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.used[node].extend_from_slice(&pod.spec.host_ports);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        for port in &pod.spec.host_ports {
            if let Some(at) = self.used[node].iter().position(|used| used == port) {
                self.used[node].swap_remove(at);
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
        let taken =
            |node| wanted.iter().filter(move |port| self.used[node].iter().any(|used| conflicts(port, used)));
        candidates.reject_if(
            |node| taken(node).next().is_some(),
            |nodes| {
                let ports = some_of(
                    nodes.iter().flat_map(taken).map(|port| format!("{}/{}", port.port, port.protocol)),
                );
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
        assert!(world.refusal(server("a")).ends_with("The pod needs host port 80/TCP."));
        world.delete_pod("holder");
        assert!(world.fits(server("a")));
    }
}
