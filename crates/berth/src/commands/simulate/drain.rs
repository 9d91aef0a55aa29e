//! `--drain`: what `kubectl drain --ignore-daemonsets --delete-emptydir-data --force` would do.
//!
//! Every pod is evicted even if a budget would stall the drain, so that one run shows all that is in its way.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_engine::Planner;
use berth_model::{Key, Node, Object, Phase, Pod, Text, some_of, tree::Fault};
use berth_plugins::DISRUPTION_BUDGET;

use super::{
    budgets::Budgets,
    report::{Drain, Fate, Finding, FindingKind},
    simulation::Simulation,
};
use crate::{
    failure::{Failure, Result},
    output::counted,
};

/// A drain whose pods have been evicted, and not yet placed again.
pub(super) struct Draining {
    nodes: BTreeSet<Text>,
    evicted: Vec<Arc<Pod>>,
    budgets: Budgets,
    broken_gangs: Vec<BrokenGang>,
}

struct BrokenGang {
    name: Key,
    minimum: usize,
    /// The members that counted towards the minimum before.
    members: usize,
    evicted: Vec<Key>,
}

impl Draining {
    /// Cordons the nodes, evicts their pods, and adds the replacements to `unbound`. `None` if there is no node.
    pub(super) fn start(
        simulation: &mut Simulation,
        names: &[String],
        unbound: &mut Vec<Pod>,
    ) -> Result<Option<Self>> {
        let nodes = names.iter().map(|name| cordon(simulation, name)).collect::<Result<BTreeSet<_>>>()?;
        if nodes.is_empty() {
            return Ok(None);
        }
        let cluster = simulation.planner.cluster();
        let stays = |pod: &Pod| pod.belongs_to_node() || simulation.objects.mirror_pods.contains(&pod.key);
        let pods = nodes.iter().filter_map(|name| cluster.node_id(name)).flat_map(|id| cluster.pods_on(id));
        let mut evicted: Vec<_> = pods.filter(|pod| !stays(pod) && pod.deletion.is_none()).cloned().collect();
        evicted.sort_by(|a, b| (&a.node, &a.key).cmp(&(&b.node, &b.key)));
        let budgets = Budgets::of(&evicted, simulation.objects.of_kind(DISRUPTION_BUDGET), cluster);
        let broken_gangs = broken_gangs(simulation.planner, &evicted);
        unbound.extend(evicted.iter().filter_map(|pod| simulation.drain(pod)));
        Ok(Some(Self { nodes, evicted, budgets, broken_gangs }))
    }

    pub(super) fn finish(self, simulation: &Simulation) -> Drain {
        let runs_again = |pod: &Key| matches!(simulation.fate(pod), Fate::PlacedOn(_));
        let returns =
            |pod: &Pod| matches!(simulation.fate(&pod.key), Fate::PlacedOn(on) if self.nodes.contains(&on));
        let mut findings = self.budgets.stalls(runs_again);
        findings.extend(self.broken_gangs.iter().map(|gang| gang.finding(runs_again)));
        let mut note = |kind, is_about: &dyn Fn(&Pod) -> bool, words: &str| {
            let pods: Vec<_> =
                self.evicted.iter().filter(|pod| is_about(pod)).map(|pod| pod.key.to_string()).collect();
            let message = format!("{words}: {}.", some_of(&pods, 5));
            findings.extend((!pods.is_empty()).then_some(Finding { kind, pods, message }));
        };
        note(
            FindingKind::NoController,
            &|pod| pod.owner.is_none(),
            "Nothing would recreate the pods without a controller, and kubectl drain needs --force for them",
        );
        note(
            FindingKind::ToleratesCordon,
            &returns,
            "Pods that tolerate the cordon would return to a drained node",
        );
        note(
            FindingKind::LocalData,
            &|pod| pod.spec.has_local_storage,
            "Data in an emptyDir or a hostPath would not move",
        );

        let count = |fate: Fate| self.evicted.iter().filter(|pod| simulation.fate(&pod.key) == fate).count();
        let (pending, gone) = (count(Fate::Pending), count(Fate::NotRecreated));
        let parts = [
            (self.evicted.len() - pending - gone, "placed again"),
            (pending, "left Pending"),
            (gone, "not recreated"),
        ];
        let parts: Vec<_> = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"))
            .collect();
        let evicts = match self.evicted.len() {
            0 => "no pod".into(),
            count => format!("{}: {}", counted(count, "pod"), parts.join(", ")),
        };
        Drain {
            safe: pending == 0 && findings.iter().all(|it| it.kind == FindingKind::LocalData),
            message: format!("Draining {} would evict {evicts}.", some_of(&self.nodes, 3)),
            nodes: self.nodes.into_iter().collect(),
            findings,
        }
    }
}

/// Returns the node's name. As for kubectl, it may be given as `node/NAME`.
fn cordon(simulation: &mut Simulation, given: &str) -> Result<Text> {
    let (cluster, name) = (simulation.planner.cluster(), given.strip_prefix("node/").unwrap_or(given));
    let Some(node) = cluster.node_id(name).and_then(|id| cluster.node(id)) else {
        let names: BTreeSet<_> = cluster.nodes().iter().map(|id| cluster.node_name(id).as_str()).collect();
        return Err(Failure::BadInput(format!("--drain: {}", Fault::unknown("node", name, names))));
    };
    let cordoned = Node { unschedulable: true, ..node.clone() };
    simulation.planner.apply(Object::Node(Box::new(cordoned)), simulation.now);
    Ok(name.into())
}

/// The gangs that are below their minimum without these pods.
fn broken_gangs(planner: &Planner, evicted: &[Arc<Pod>]) -> Vec<BrokenGang> {
    let (cluster, mut gangs) = (planner.cluster(), BTreeMap::<_, Vec<_>>::new());
    for pod in evicted {
        cluster.gang_of(&pod.key).inspect(|&gang| gangs.entry(gang).or_default().push(pod));
    }
    let counts = |pod: &&Arc<Pod>| {
        pod.phase == Phase::Succeeded || (pod.deletion.is_none() && cluster.placement(&pod.key).is_some())
    };
    let broken = |(name, evicted): (&Key, Vec<&Arc<Pod>>)| {
        let minimum = evicted.iter().filter_map(|pod| planner.gang_minimum(pod)).max()?;
        let members = cluster.members(name).filter(counts).count();
        let evicted: Vec<_> = evicted.iter().map(|pod| pod.key.clone()).collect();
        // A group whose minimum is one promises nothing about starting together.
        (minimum > 1 && members < minimum + evicted.len()).then(|| BrokenGang {
            name: name.clone(),
            minimum,
            members,
            evicted,
        })
    };
    gangs.into_iter().filter_map(broken).collect()
}

impl BrokenGang {
    fn finding(&self, runs_again: impl Fn(&Key) -> bool) -> Finding {
        let Self { name, minimum, members, evicted } = self;
        let lost = evicted.iter().filter(|pod| !runs_again(pod)).count();
        let then = match lost {
            0 => "The others are placed again, but the job may have to start over".into(),
            _ => format!("Of those that leave, {lost} would not run again"),
        };
        let staying = members - evicted.len();
        Finding {
            kind: FindingKind::Gang,
            pods: evicted.iter().map(Key::to_string).collect(),
            message: format!(
                "Gang {name} would break: it needs {minimum} members, and {staying} would stay. {then}."
            ),
        }
    }
}
