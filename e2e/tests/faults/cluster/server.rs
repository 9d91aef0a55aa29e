//! How the API server answers the scheduler's requests.

use berth_engine::{Outcome, Request};
use berth_model::{Condition, Pod};
use jiff::SignedDuration;

use crate::{
    state::server::{conflict, not_found, other_uid},
    world::World,
};

impl World {
    /// Carries out one of the scheduler's requests.
    pub(crate) fn serve(&mut self, request: &Request) -> Outcome {
        let (_, key, version) = request.target();
        if let Request::Patch(patch) = request {
            return self.server.patch(patch);
        }
        let Some(stored) = self.server.pods.get(&key.name).cloned() else { return not_found() };
        let server_time = self.server_time();
        match request {
            Request::Bind { node, annotations, .. }
                if stored.version == *version && stored.node.is_none() && stored.deletion.is_none() =>
            {
                self.server.update_pod(&stored, |pod| {
                    (pod.node, pod.nominated) = (Some(node.clone()), None);
                    pod.annotations = pod.annotations.merged(annotations);
                    let (reason, message) = Default::default();
                    pod.scheduled =
                        Some(Condition { holds: true, reason, message, since: Some(server_time) });
                });
                self.send_to_kubelet(self.machine_named(node), stored);
            }
            Request::Condition { reason, message, nominated, .. } if stored.version == *version => {
                self.server.update_pod(&stored, |pod| {
                    let since = pod.scheduled.as_ref().map_or(Some(server_time), |shown| shown.since);
                    let (reason, message) = ((*reason).into(), message.into());
                    pod.scheduled = Some(Condition { holds: false, reason, message, since });
                    pod.nominated = nominated.clone();
                });
            }
            Request::MarkVictim { pod, .. } if pod.uid != stored.uid => return other_uid(),
            Request::MarkVictim { .. } => self.server.update_pod(&stored, |pod| pod.preempted = true),
            Request::Delete { pod } if pod.uid == stored.uid => {
                self.count("evicted");
                self.evict_pod(&stored);
            }
            Request::Evict { pod } if pod.uid == stored.uid && self.is_budget_spent_for(pod) => {
                self.count("refused by a budget");
                return Outcome::Refused("it would violate the pod's disruption budget (HTTP 429)".into());
            }
            Request::Evict { pod } if pod.uid == stored.uid => {
                self.count("moved");
                self.evict_pod(&stored);
            }
            _ => return conflict(),
        }
        Outcome::Done
    }

    /// One budget covers all the pods that have an owner, and lets one of them terminate at a time.
    pub(crate) fn is_budget_spent_for(&self, pod: &Pod) -> bool {
        let mut others = self.server.pods.values().filter(|it| it.uid != pod.uid && it.owner.is_some());
        self.server.latest(pod).is_some_and(|it| it.deletion.is_none())
            && others.any(|it| it.deletion.is_some())
    }

    fn evict_pod(&mut self, pod: &Pod) {
        let shape = self.shapes[&pod.uid];
        if shape.owner.is_some() && pod.deletion.is_none() {
            self.plan.names += 1;
            let name = format!("p{}", self.plan.names);
            self.after(0..=300, move |world| world.create_pod(&name, world.tamper_with_replacement(shape)));
        }
        self.delete_pod(pod);
    }

    /// Deletes a pod, with a grace period if a kubelet has anything to stop.
    pub(crate) fn delete_pod(&mut self, pod: &Pod) {
        if pod.node.is_none() || pod.is_finished() {
            self.server.remove_pod(pod);
        } else if pod.deletion.is_none() {
            let deadline = self.server_time() + SignedDuration::from_secs(30);
            self.server.update_pod(pod, |pod| pod.deletion = Some(deadline));
            self.stop_pod(pod.clone());
        }
    }
}
