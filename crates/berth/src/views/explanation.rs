//! Builds the report on one pod: whether it fits, why not, and what would place it.

use std::collections::BTreeMap;

use berth_engine::{Diagnosis, NodeVerdict, Preemption, Refusal, Remedy, WaitVerdict};
use berth_model::{Key, Pod, Text, some_of};
use serde::Serialize;

use super::{
    status::{describe_handover, skip_reason},
    unserved::Schedulers,
};
use crate::{
    cluster::LoadedCluster,
    input::Rejected,
    output::{age, counted},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodReport {
    pub(crate) namespace: Text,
    pub(crate) name: Text,
    /// The node that it is already bound to.
    node: Option<Text>,
    /// What Berth would write on the pod.
    message: Option<String>,
    /// The answer in sentences. The first is printed after the pod's name.
    pub(crate) answer: Vec<String>,
    /// The parts of its request that have no effect.
    pub(crate) warnings: Vec<String>,
    /// Set if it would get its place by preemption.
    preemption: Option<PreemptionReport>,
    pub(crate) nodes: Vec<NodeReport>,
    #[serde(skip)]
    pub(crate) will_be_placed: bool,
    #[serde(skip)]
    pub(crate) nearest_first: Vec<Text>,
}

#[derive(Serialize)]
struct PreemptionReport {
    /// The pod's node, or those of its gang.
    nodes: Vec<Text>,
    /// Each as `namespace/name`.
    victims: Vec<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct NodeReport {
    pub(crate) name: Text,
    pub(crate) fits: bool,
    pub(crate) reasons: Vec<String>,
    pub(crate) details: Vec<String>,
    pub(crate) rank: Option<usize>,
    pub(crate) score: Option<f64>,
    pub(crate) scores: BTreeMap<&'static str, f64>,
    /// Locks and unfinished hand-overs, each with its holder and age.
    pub(crate) locks: Vec<String>,
}

/// Whether two pods are replicas that get the same report.
pub(crate) fn are_alike(a: &Pod, b: &Pod) -> bool {
    fn traits(pod: &Pod) -> impl PartialEq {
        let state =
            (&pod.node, &pod.nominated, skip_reason(pod), pod.scheduled.as_ref().map(|it| &it.reason));
        (&pod.key.namespace, &pod.owner, &pod.scheduler, &pod.spec, &pod.annotations, &pod.labels, state)
    }
    let claims = |pod: &Pod| pod.volumes.iter().map(|volume| volume.claim(&pod.key)).collect::<Vec<_>>();
    a.owner.is_some() && traits(a) == traits(b) && a.volumes == b.volumes && claims(a) == claims(b)
}

pub(crate) struct Explainer<'a> {
    loaded: &'a mut LoadedCluster,
    schedulers: Schedulers,
    locks: BTreeMap<Text, Vec<String>>,
    /// The last diagnosis. Replicas reuse it, since making one may try emptying every node.
    last: Option<(Pod, Diagnosis)>,
}

impl<'a> Explainer<'a> {
    pub(crate) fn new(loaded: &'a mut LoadedCluster) -> Self {
        let (cluster, now) = (loaded.planner.cluster(), loaded.now);
        let locks = cluster.nodes().iter().map(|node| {
            let handovers = loaded.planner.report(node, now).handovers;
            (cluster.node_name(node).clone(), handovers.iter().map(|it| describe_handover(it, now)).collect())
        });
        Self { locks: locks.collect(), schedulers: Schedulers::of(loaded), loaded, last: None }
    }

    pub(crate) fn report(&mut self, original: &Pod) -> PodReport {
        if let Some(Rejected { message, .. }) = self.loaded.rejected.get(&original.key) {
            let (Key { namespace, name }, answer) = (original.key.clone(), vec![message.clone()]);
            let (message, warnings) = (Some(message.clone()), self.loaded.planner.warnings(original));
            return PodReport { namespace, name, message, answer, warnings, ..PodReport::default() };
        }
        // A pod that is bound already is judged as if it were to be placed again.
        let mut pod = original.clone();
        let is_known = self.loaded.planner.cluster().pod(&pod.key).is_some_and(|known| **known == pod);
        let node = if is_known { pod.node.take() } else { None };
        let explanation = self.loaded.planner.explain(pod.clone(), self.loaded.now);
        let nodes: Vec<_> = explanation.nodes.into_iter().map(|verdict| self.node_report(verdict)).collect();
        let diagnosis = explanation.refusal.as_ref().map(|refusal| self.diagnose(&pod, refusal));

        let obstacle = match (&node, skip_reason(&pod)) {
            (_, Some(cause)) => Some(cause),
            (Some(node), None) => {
                Some(format!("The pod is bound to {node}; this is how it would fare if it were not."))
            }
            (None, None) => self.unserved(&pod),
        };
        let will_be_placed = diagnosis.is_none() && (obstacle.is_none() || node.is_some());
        let mut answer = Vec::from_iter(obstacle);
        match explanation.refusal.as_ref().zip(diagnosis.as_ref()) {
            Some((refusal, diagnosis)) => {
                answer.extend(refused(refusal, diagnosis, self.loaded.planner.gang_of(&pod).is_some()));
            }
            None => answer.extend(nodes.first().map(|best| {
                let fitting = nodes.iter().filter(|node| node.fits).count();
                format!(
                    "It fits on {fitting} of {}; {} would be chosen.",
                    counted(nodes.len(), "node"),
                    best.name
                )
            })),
        }
        answer.extend(self.own_scheduler(original, diagnosis.is_none()));
        let mut warnings = self.loaded.planner.warnings(&pod);
        if let Some(best) = nodes.first().filter(|best| best.fits) {
            warnings.extend(self.loaded.planner.placement_warnings(pod.clone(), &best.name, self.loaded.now));
        }
        let preemption = match explanation.refusal.as_ref().and_then(|refusal| refusal.preemption.as_ref()) {
            Some(Preemption::Possible(plan, _)) => Some(PreemptionReport {
                nodes: plan.placements.iter().map(|placed| placed.node_name.clone()).collect(),
                victims: plan.evictions.iter().map(|victim| victim.key.to_string()).collect(),
            }),
            _ => None,
        };
        PodReport {
            warnings,
            preemption,
            message: skip_reason(&pod).or(explanation.refusal.map(|refusal| refusal.to_string())),
            namespace: pod.key.namespace,
            name: pod.key.name,
            nearest_first: diagnosis.map(|diagnosis| diagnosis.nearest_first).unwrap_or_default(),
            node,
            answer,
            nodes,
            will_be_placed,
        }
    }

    fn diagnose(&mut self, pod: &Pod, refusal: &Refusal) -> Diagnosis {
        let shared =
            self.last.take().filter(|(last, _)| are_alike(last, pod)).map(|(_, diagnosis)| diagnosis);
        let diagnosis =
            shared.unwrap_or_else(|| self.loaded.planner.diagnose(pod.clone(), refusal, self.loaded.now));
        self.last.insert((pod.clone(), diagnosis)).1.clone()
    }

    fn unserved(&self, pod: &Pod) -> Option<String> {
        let (unserved, name) = (self.schedulers.unserved(pod)?, &pod.scheduler);
        let waited = age(self.loaded.now.duration_since(pod.created));
        let cure = match unserved.meant {
            Some(meant) => format!("Did you mean {meant:?}?"),
            None => "Start that scheduler, or correct schedulerName.".into(),
        };
        Some(format!("Nothing seems to serve its scheduler name {name:?}: no answer in {waited}. {cure}"))
    }

    /// Quotes the last message of the pod's own scheduler where it may differ from this report.
    fn own_scheduler(&self, pod: &Pod, fits: bool) -> Option<String> {
        let said =
            pod.scheduled.as_ref().filter(|it| pod.needs_node() && !it.holds && !it.message.is_empty());
        let is_ours = self.loaded.planner.cluster().serves(pod);
        let name = &pod.scheduler;
        match said {
            Some(said) if fits || !is_ours => {
                Some(format!("Its scheduler, {name}, last said: {}", said.message))
            }
            _ => (!is_ours).then(|| format!("This is Berth's view, but the pod names the scheduler {name}.")),
        }
    }

    fn node_report(&self, NodeVerdict { name, result, remarks }: NodeVerdict) -> NodeReport {
        let locks = self.locks.get(&name).cloned().unwrap_or_default();
        let report = NodeReport { name, locks, ..NodeReport::default() };
        match result {
            Ok(result) => NodeReport {
                fits: true,
                details: remarks,
                rank: Some(result.rank),
                score: Some(result.score),
                scores: result.shares.into_iter().collect(),
                ..report
            },
            Err(reasons) => NodeReport {
                details: reasons.iter().filter_map(|reason| reason.detail.clone()).chain(remarks).collect(),
                reasons: reasons.into_iter().map(|reason| reason.summary).collect(),
                ..report
            },
        }
    }
}

/// The sentences for a refused pod: what blocks it, whether it could ever fit, and what would place it.
fn refused(refusal: &Refusal, diagnosis: &Diagnosis, in_gang: bool) -> Vec<String> {
    if diagnosis.nearest_first.is_empty() {
        return vec!["It fits nowhere: there are no nodes.".into()];
    }
    let is_pod_refused = diagnosis.wait_verdict == WaitVerdict::PodRefused;
    let blockers = diagnosis.blockers.iter().map(|reason| match &reason.detail {
        Some(detail) if detail.starts_with("The pod needs") && !is_pod_refused => format!("{detail}."),
        detail => {
            let summary = reason.summary.replacen("node(s)", "the nearest nodes", 1);
            let (first, rest) = summary.split_at(summary.ceil_char_boundary(1));
            let detail = detail.as_ref().map(|detail| format!(" {detail}.")).unwrap_or_default();
            format!("{}{rest}.{detail}", first.to_uppercase())
        }
    });
    let blockers = blockers.collect::<Vec<_>>().join(" ");
    // A gang's refusal is the whole answer, since the pod may fit on its own.
    if in_gang && matches!(diagnosis.wait_verdict, WaitVerdict::PodRefused | WaitVerdict::Temporary) {
        return vec![format!("It waits. {blockers}")];
    }
    let is_known = diagnosis.wait_verdict != WaitVerdict::Unknown;
    let opening = if is_known { "It fits nowhere" } else { "No place was found for it" };
    let mut sentences = vec![format!("{opening}. {blockers}")];
    sentences.push(match (&refusal.preemption, &diagnosis.wait_verdict) {
        (Some(Preemption::Possible(plan, _)), _) => {
            let node = some_of(plan.placements.iter().map(|placed| &placed.node_name), 5);
            let victims = some_of(plan.evictions.iter().map(|pod| &pod.key), 5);
            match plan.evictions.is_empty() {
                true => format!("It will fit on {node} once the pods that are terminating there are gone."),
                false => format!("Preemption would evict {victims} to make room on {node}."),
            }
        }
        (_, WaitVerdict::Temporary) => "It is held up by something that can pass.".into(),
        (_, WaitVerdict::Room(node)) => format!("It could fit on {node} once other pods leave."),
        (_, WaitVerdict::Never) => "It can never fit as it is, not even on an empty node.".into(),
        (_, WaitVerdict::Unknown) => "Whether waiting can help is not known.".into(),
        (_, WaitVerdict::PodRefused) => "No node can take it until that changes.".into(),
    });
    if let Some(old) = &diagnosis.old_replica {
        sentences.push(format!(
            "Its own old replica {} is in the way, and a rolling update may keep that until this pod runs: \
             set the Deployment's maxUnavailable to 1, or its strategy to Recreate.",
            old.name
        ));
    }
    for (at, Remedy { changes, node }) in diagnosis.remedies.iter().enumerate() {
        let lead = if at == 0 { "Smallest change:" } else { "Or:" };
        sentences.push(format!("{lead} {}; it then fits on {node}.", changes.join(" and ")));
    }
    let is_short = diagnosis.blockers.iter().any(|it| it.is_shortage);
    if is_short && matches!(diagnosis.wait_verdict, WaitVerdict::Room(_) | WaitVerdict::Never) {
        sentences.extend(autoscaler(diagnosis));
    }
    sentences
}

fn autoscaler(diagnosis: &Diagnosis) -> Option<String> {
    let cause = match diagnosis.unlisted.as_slice() {
        [] if diagnosis.is_hidden_from_autoscalers => {
            "by allocatable resources alone, the pod already fits".into()
        }
        [] => return None,
        unlisted => format!("no node lists {} as allocatable", unlisted.join(" or ")),
    };
    Some(format!("An autoscaler cannot see this shortage: {cause}."))
}
