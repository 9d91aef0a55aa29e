//! Builds the report on one pod: whether it fits, why not, and what would place it.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Diagnosis, Explanation, Handover, NodeVerdict, Preemption, Refusal};
use berth_model::{Key, Phase, Pod, Text};
use serde::Serialize;

use super::{
    answer::refused,
    status::{describe_handover, skip_reason},
    teams::Team,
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
    pub(crate) subject: Subject,
    /// A few of the nearest nodes, each with all that it lacks.
    #[serde(skip)]
    pub(crate) nearest: Vec<(Text, String)>,
    /// Whether a node's lock could hold it up.
    #[serde(skip)]
    pub(crate) picks_devices: bool,
}

/// What the answer is about.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Subject {
    /// Which of the nodes that fit is chosen.
    Choice,
    #[default]
    Refusal,
    /// Why the pod's gang cannot start, wherever the pod would fit alone.
    Gang,
    Handover,
}

/// Whom the pod would evict, and the nodes that it or its gang would then get.
#[derive(Serialize)]
struct PreemptionReport {
    nodes: BTreeSet<Text>,
    victims: BTreeSet<String>,
}

impl PreemptionReport {
    fn of(refusal: &Refusal) -> Option<Self> {
        let Some(Preemption::Possible(plan, _)) = &refusal.preemption else { return None };
        Some(Self {
            nodes: plan.placements.iter().map(|placed| placed.node_name.clone()).collect(),
            victims: plan.evictions.iter().map(|pod| pod.key.to_string()).collect(),
        })
    }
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
    teams: Vec<Team>,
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
        Self {
            locks: locks.collect(),
            teams: Team::all(&loaded.planner),
            schedulers: Schedulers::of(loaded),
            loaded,
            last: None,
        }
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
        let Explanation { refusal, nodes } = self.loaded.planner.explain(pod.clone(), self.loaded.now);
        let nodes: Vec<_> = nodes.into_iter().map(|verdict| self.node_report(verdict)).collect();
        let diagnosis = refusal.as_ref().map(|refusal| self.diagnose(&pod, refusal));

        let handover = node.as_ref().and_then(|node| self.unfinished_handover(&pod, node));
        let obstacle = skip_reason(&pod).or_else(|| match &node {
            Some(node) => {
                Some(format!("The pod is bound to {node}; this is how it would fare if it were not."))
            }
            None => self.unserved(&pod),
        });
        let will_be_placed =
            diagnosis.is_none() && handover.is_none() && (obstacle.is_none() || node.is_some());
        let mut answer = Vec::from_iter(obstacle);
        match (&handover, refusal.as_ref().zip(diagnosis.as_ref())) {
            (Some(handover), _) => answer.clone_from(handover),
            (None, Some((refusal, diagnosis))) if !nodes.is_empty() => {
                answer.extend(refused(refusal, diagnosis))
            }
            (None, _) => answer.push(fits(&nodes)),
        }
        answer.extend(Team::of(&pod, &self.teams, &self.loaded.planner).map(|team| team.sentence() + "."));
        answer.extend(self.own_scheduler(original, diagnosis.is_none()));
        let mut warnings = self.loaded.planner.warnings(&pod);
        if let Some(best) = nodes.first().filter(|best| best.fits) {
            warnings.extend(self.loaded.planner.placement_warnings(pod.clone(), &best.name, self.loaded.now));
        }

        let is_of_gang = diagnosis.as_ref().is_some_and(|it| it.is_of_gang);
        let subject = match &diagnosis {
            _ if handover.is_some() => Subject::Handover,
            _ if is_of_gang => Subject::Gang,
            Some(_) => Subject::Refusal,
            None => Subject::Choice,
        };
        PodReport {
            warnings,
            preemption: refusal.as_ref().and_then(PreemptionReport::of),
            message: skip_reason(&pod).or(refusal.map(|refusal| refusal.to_string())),
            picks_devices: self.loaded.planner.classify(&pod).picks_devices,
            namespace: pod.key.namespace,
            name: pod.key.name,
            nearest: diagnosis.map(|diagnosis| diagnosis.nearest).unwrap_or_default(),
            node,
            answer,
            nodes,
            will_be_placed,
            subject,
        }
    }

    /// Whether the API server would not create the pod.
    pub(crate) fn is_rejected(&self, pod: &Pod) -> bool {
        self.loaded.rejected.contains_key(&pod.key)
    }

    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<Key> {
        self.loaded.planner.gang_of(pod)
    }

    /// The whole answer for a bound pod that has not been given its devices.
    fn unfinished_handover(&self, pod: &Pod, node: &Text) -> Option<Vec<String>> {
        let LoadedCluster { planner, now, .. } = &*self.loaded;
        let handovers = planner.report(planner.cluster().node_id(node)?, *now).handovers;
        let is_own = |it: &&Handover| pod.phase == Phase::Pending && it.holder.as_ref() == Some(&pod.key);
        let own = handovers.iter().filter(is_own).min_by_key(|it| it.since)?;
        let waited = age(now.duration_since(own.since));
        let advice = match own.is_stuck {
            true => format!(
                "The hand-over is stuck: read the logs of the kubelet and the device plugin on {node}, or delete the pod."
            ),
            false => "A hand-over usually takes a few seconds.".into(),
        };
        Some(vec![
            format!("The pod is bound to {node}, and has waited {waited} for its devices there."),
            advice,
        ])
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

fn fits(nodes: &[NodeReport]) -> String {
    let Some(best) = nodes.first() else { return "It fits nowhere: there are no nodes.".into() };
    let fitting = nodes.iter().filter(|node| node.fits).count();
    format!("It fits on {fitting} of {}; {} would be chosen.", counted(nodes.len(), "node"), best.name)
}
