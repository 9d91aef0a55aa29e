//! Makes the pods that a workload's controller would make, and finds those that it would delete.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use berth_engine::Planner;
use berth_model::{
    Effect, Key, Kind, Labels, Node, Object, Owner, Pod, Text,
    tree::{self, Fault},
};
use berth_plugins::{VOLCANO_GROUP, rename_gang};
use serde_json::{Value, json};

use super::{
    LivePods, Role, Size, Workload,
    gangs::Gang,
    kinds::VOLCANO_TASK,
    update::{Update, difference},
};
use crate::{
    input::{
        admission::{AdmissionRules, Admitted, TOLERATED},
        claims,
    },
    json::{entry, items, push},
    output::counted,
};

const REVISION: &str = "pod-template-hash";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";

/// The `NoSchedule` taints that a DaemonSet's pods tolerate.
const DAEMON_TOLERATES: [&str; 4] = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];

/// The cluster in which a controller acts.
pub(in crate::input) struct Surroundings<'a> {
    pub(in crate::input) planner: &'a Planner,
    pub(in crate::input) rules: &'a AdmissionRules,
    pub(in crate::input) pods: LivePods<'a>,
    pub(in crate::input) nodes: Vec<&'a Node>,
    /// The names of the pods that exist, or have been made.
    pub(in crate::input) taken: HashSet<Key>,
    /// What all workloads make.
    pub(in crate::input) size: Size,
}

#[derive(Default)]
pub(in crate::input) struct Outcome<'a> {
    /// Each admitted template, with the pods that are made of it.
    pub(in crate::input) new: Vec<(Admitted, Vec<Pod>)>,
    /// The pods that it already has, and keeps.
    pub(in crate::input) kept: Vec<&'a Pod>,
    /// The old pods that leave at once.
    pub(in crate::input) removed: Vec<&'a Pod>,
    /// The old pods of which one leaves for each new pod that is placed.
    pub(in crate::input) outgoing: Vec<&'a Pod>,
    /// Its claims, and the controller whose selector default topology spreading uses.
    pub(in crate::input) implied: Vec<Object>,
    pub(in crate::input) warnings: Vec<String>,
}

impl Workload {
    /// `is_dumped` says that it was saved from a server together with its pods, and so has not changed since.
    pub(in crate::input) fn reconcile<'a>(
        &'a self,
        around: &mut Surroundings<'a>,
        is_dumped: bool,
    ) -> Result<Outcome<'a>, Fault> {
        let kept = around.pods.of(&self.key.namespace, &self.owner, self.selector.as_ref());
        let mut outcome = Outcome { kept, ..Outcome::default() };
        if self.is_suspended && self.is_stored {
            outcome.warnings.push(format!("skipped {self}: it is suspended"));
            return Ok(outcome);
        }
        // The pods of these cannot be matched to their templates, or belong to objects in between.
        if !self.kind.is_built_in() || self.kind.name == "CronJob" {
            if !outcome.kept.is_empty() {
                let pods = counted(outcome.kept.len(), "pod");
                outcome
                    .warnings
                    .extend((!is_dumped).then(|| format!("skipped {self}: it has {pods} already")));
                return Ok(outcome);
            } else if is_dumped {
                outcome
                    .warnings
                    .push(format!("skipped {self}: whichever pods it has now are in the same file"));
                return Ok(outcome);
            }
        }
        if self.is_suspended {
            outcome.warnings.push(format!("{self} is suspended; its pods are placed as if it were resumed"));
        }
        if let Some((key, _)) =
            self.metadata.annotations.iter().find(|(key, _)| key.ends_with("exclusive-topology"))
        {
            outcome
                .warnings
                .push(format!("{self}: its pods are placed without the affinity that {key} adds"));
        }

        let mut misplaced = Vec::new();
        for role in &self.roles {
            let mut admitted = around.rules.admit(&self.key, self.template_of(role))?;
            outcome.warnings.extend(admitted.doubts.unknowns.iter().cloned());
            outcome.warnings.extend(admitted.doubts.forgiven.iter().map(|it| format!("{self}: {it}")));
            if !is_dumped {
                self.replace_changed([&role.written, &admitted.pod], role.count, around, &mut outcome);
            }
            self.control(role, &mut admitted.pod, around.planner, &mut outcome);
            self.join_gang(role, &mut admitted.pod, around.planner, &mut outcome);
            let keys = around.planner.misplaced_keys(&self.to_string(), &self.metadata, &admitted.pod);
            misplaced.push(BTreeSet::from_iter(keys));
            let pods = self.missing_pods(role, &admitted.pod, around, &mut outcome)?;
            outcome.new.push((admitted, pods));
        }
        // A key that one of several templates has is meant for that one.
        outcome.warnings.extend(misplaced.into_iter().reduce(|all, next| &all & &next).into_iter().flatten());

        let is_idle = outcome.new.iter().all(|(_, pods)| pods.is_empty());
        if is_idle && !self.is_stored {
            outcome.warnings.push(match outcome.kept.len() {
                0 => format!("{self} makes no pods"),
                kept => {
                    format!("{self} has {} already, and none is added or removed here", counted(kept, "pod"))
                }
            });
        }
        Ok(outcome)
    }

    /// Leaves what one more of it would be: one replica, one group, or all the pods of a job that has roles or a gang.
    pub(in crate::input) fn reduce_to_one(&mut self, planner: &Planner) -> Result<(), Fault> {
        if self.is_daemon_set() {
            return Err(Fault::new(format_args!("{self} has one pod for each node, so it has no copies")));
        }
        (self.is_suspended, self.is_stored) = (false, false);
        for role in &mut self.roles {
            let is_replica = self.kind.is_built_in() && planner.gang_of(&role.written).is_none();
            role.count = if is_replica { 1 } else { role.count / self.groups };
        }
        self.groups = 1;
        Ok(())
    }

    fn is_daemon_set(&self) -> bool {
        self.kind.name == "DaemonSet"
    }

    fn template_of(&self, role: &Role) -> Value {
        let mut template = role.template.clone();
        if self.is_daemon_set() {
            let on_host = (role.template["spec"]["hostNetwork"] == true).then_some("network-unavailable");
            let pressures = DAEMON_TOLERATES.into_iter().chain(on_host);
            let taints = pressures.map(|name| (format!("node.kubernetes.io/{name}"), "NoSchedule"));
            for (key, effect) in taints.chain(TOLERATED.map(|key| (key.into(), "NoExecute"))) {
                let toleration = json!({"key": key, "operator": "Exists", "effect": effect});
                push(entry(entry(&mut template, "spec"), "tolerations"), toleration);
            }
        }
        template
    }

    /// Moves the pods that differ from the template out of `outcome.kept`, as the update strategy says.
    fn replace_changed<'a>(
        &self,
        templates: [&Pod; 2],
        replicas: usize,
        around: &mut Surroundings,
        outcome: &mut Outcome<'a>,
    ) {
        let differs = |pod: &&Pod| difference(templates, pod, around.planner);
        let Some(part) = outcome.kept.iter().find_map(differs) else { return };
        let change = format!("the template of {self} differs from its pods in its {part}");
        if self.update == Update::Never {
            return outcome.warnings.push(format!("{change}, but its controller would not replace them"));
        }
        let is_bound = |pod: &&Pod| pod.node.is_some();
        let available = outcome.kept.iter().copied().filter(is_bound).count();
        let (old, current): (Vec<_>, Vec<_>) =
            outcome.kept.iter().copied().partition(|pod| differs(pod).is_some());
        outcome.warnings.push(format!("{change}; taking it as an update of {}", counted(old.len(), "pod")));
        outcome.kept = current;
        (outcome.outgoing, outcome.removed) = old.into_iter().partition(is_bound);
        let spare = match self.update {
            Update::Rolling { unavailable } => available.saturating_sub(replicas.saturating_sub(unavailable)),
            _ => usize::MAX,
        };
        outcome.removed.extend(outcome.outgoing.drain(..spare.min(outcome.outgoing.len())));
        // Only a StatefulSet's pods take over the names of the old ones, and with those their claims.
        if self.kind.name == Kind::STATEFUL_SET.name {
            outcome.removed.iter().for_each(|pod| _ = around.taken.remove(&pod.key));
        }
    }

    /// Gives the template the owner and the labels that the controller would.
    fn control(&self, role: &Role, template: &mut Pod, planner: &Planner, outcome: &mut Outcome) {
        let (mut owner, mut selector) = (self.owner.clone(), self.spec["selector"].clone());
        let mut labels: Vec<_> =
            self.kind.name_labels.iter().map(|&key| (key, self.key.name.to_string())).collect();
        labels.extend(self.kind.role_label.map(|key| (key, role.own_name.clone())));
        if owner.kind == "Deployment" {
            let newest =
                outcome.kept.iter().max_by_key(|pod| pod.created).and_then(|pod| pod.labels.get(REVISION));
            let revision = newest.map_or_else(|| self.revision(), String::from);
            owner = Owner {
                kind: Kind::REPLICA_SET.name.into(),
                name: format!("{}-{revision}", owner.name).into(),
            };
            *entry(entry(&mut selector, "matchLabels"), REVISION) = revision.as_str().into();
            labels.push((REVISION, revision));
        }
        let watched =
            planner.watches().into_iter().find(|it| it.kind.name == owner.kind && self.kind.is_built_in());
        let metadata = json!({"namespace": self.key.namespace, "name": owner.name});
        let controller = json!({"metadata": metadata, "spec": {"selector": selector}}).to_string();
        outcome.implied.extend(watched.map(|watch| Object::from_json(watch.kind, &controller)));
        let labels = Labels::from_iter(labels).merged(&role.labels.iter().copied().collect());
        template.labels = labels.merged(&template.labels);
        template.owner = Some(owner.into());
    }

    /// Makes the template a member of the workload's gang, unless it declares one itself.
    fn join_gang(&self, role: &Role, template: &mut Pod, planner: &Planner, outcome: &mut Outcome) {
        let name = self.key.name.as_str();
        match self.gang.as_ref().filter(|_| planner.gang_of(template).is_none()) {
            None => {}
            Some(Gang::Of(minimum)) => {
                let labels = [
                    ("pod-group.scheduling.x-k8s.io/name", name),
                    ("pod-group.scheduling.x-k8s.io/min-available", &minimum.to_string()),
                ];
                template.labels = Labels::from_iter(labels).merged(&template.labels);
            }
            Some(Gang::Volcano(spec)) => {
                let annotations = [("scheduling.k8s.io/group-name", name), (VOLCANO_TASK, &role.own_name)];
                template.annotations = template.annotations.merged(&Labels::from_iter(annotations));
                // All roles share the one object.
                if outcome.implied.iter().all(|it| it.kind() != VOLCANO_GROUP) {
                    let group =
                        json!({"metadata": {"namespace": self.key.namespace, "name": name}, "spec": spec});
                    outcome.implied.push(Object::from_json(VOLCANO_GROUP, &group.to_string()));
                }
            }
        }
    }

    fn revision(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.spec["template"].to_string().hash(&mut hasher);
        format!("{:08x}", hasher.finish() >> 32)
    }

    /// The pods that the role lacks, numbered from 0 and skipping the names that are taken.
    fn missing_pods(
        &self,
        role: &Role,
        template: &Pod,
        around: &mut Surroundings,
        outcome: &mut Outcome,
    ) -> Result<Vec<Pod>, Fault> {
        let mut pods = if self.is_daemon_set() {
            self.daemons(template, around, &outcome.kept)?
        } else {
            vec![template.clone(); role.count.saturating_sub(outcome.kept.len())]
        };
        let keys = (0..).map(|index| Key::new(self.key.namespace.clone(), format!("{}-{index}", role.name)));
        let keys = keys.filter(|key| around.taken.insert(key.clone()));
        let has_own_gang = around.planner.gang_of(&role.written).is_some();
        for (at, (pod, key)) in pods.iter_mut().zip(keys).enumerate() {
            pod.key = key;
            if self.kind.groups.is_some() {
                let group = (at * self.groups / role.count).to_string();
                pod.labels = pod.labels.merged(&Labels::from_iter([(GROUP_INDEX, group.as_str())]));
                if !has_own_gang {
                    rename_gang(pod, &format!("-{group}"));
                }
            }
            outcome.implied.extend(claims::ephemeral(&pod.key, &role.template["spec"]));
            outcome.implied.extend(claims::from_templates(pod, &role.template["spec"], around.rules));
            outcome.implied.extend(claims::mount_own(pod, items(&self.spec["volumeClaimTemplates"])));
        }
        Ok(pods)
    }

    /// A pod that is pinned to each node that the template selects and tolerates, and that has none of `kept`.
    fn daemons(&self, template: &Pod, around: &mut Surroundings, kept: &[&Pod]) -> Result<Vec<Pod>, Fault> {
        fn node_of(pod: &Pod) -> Option<&Text> {
            pod.node.as_ref().or_else(|| pod.spec.affinity.node.required.as_ref()?.pinned_names()?.pop())
        }
        let (spec, served): (_, HashSet<_>) =
            (&template.spec, kept.iter().filter_map(|pod| node_of(pod)).collect());
        let lacks_one = |node: &&&Node| {
            !served.contains(&node.name)
                && node.labels.contains_all(&spec.node_selector)
                && spec.affinity.node.required.as_ref().is_none_or(|required| required.matches(node))
                && node.taints.iter().all(|it| it.effect == Effect::PreferNoSchedule || spec.tolerates(it))
        };
        let nodes: Vec<_> = around.nodes.iter().filter(lacks_one).collect();
        let mut size = around.size;
        size.add(self.size(), nodes.len() as i128 - 1);
        size.check()?;
        around.size = size;
        let pinned = |node: &&Node| {
            let name = json!({"key": "metadata.name", "operator": "In", "values": [node.name]});
            let mut pod = template.clone();
            Arc::make_mut(&mut pod.spec).affinity.node.required =
                tree::read(&json!({"nodeSelectorTerms": [{"matchFields": [name]}]}))?;
            Ok(pod)
        };
        nodes.into_iter().map(pinned).collect()
    }
}
