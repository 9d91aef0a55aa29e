//! Puts together the pods that get one answer, so that it is printed once for a gang or a workload.

use std::collections::HashMap;

use berth_model::{Pod, Text};

use super::explanation::{Explainer, PodReport, Subject, are_alike};

/// Splits the pods by gang, or else by owner. The groups are in the order of their first pods.
pub(crate) fn by_workload<'a>(pods: &'a [Pod], explainer: &Explainer) -> Vec<Vec<&'a Pod>> {
    let (mut groups, mut positions) = (Vec::<Vec<_>>::new(), HashMap::new());
    for pod in pods {
        let gang = explainer.gang_of(pod);
        let owner = pod.owner.as_ref().filter(|_| gang.is_none());
        let alone = (gang.is_none() && owner.is_none()).then_some(&pod.key);
        let at = *positions.entry((&pod.key.namespace, gang, owner, alone)).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[at].push(pod);
    }
    groups
}

/// Each distinct report on one workload's pods, with the names of the other pods that it holds for.
pub(crate) fn by_answer(pods: &[&Pod], explainer: &mut Explainer) -> Vec<(PodReport, Vec<Text>)> {
    let mut answers = Vec::<(&Pod, PodReport, Vec<Text>)>::new();
    for &pod in pods {
        let is_answered = |(first, report, _): &(&Pod, PodReport, _)| {
            let waits_with_first = first.needs_node() && pod.needs_node() && first.scheduler == pod.scheduler;
            explainer.is_rejected(first) == explainer.is_rejected(pod)
                && (are_alike(first, pod) || (report.subject == Subject::Gang && waits_with_first))
        };
        let at = answers.iter().position(is_answered).or_else(|| {
            let report = explainer.report(pod);
            let same = answers.iter().position(|(_, other, _)| {
                (&other.answer, &other.warnings) == (&report.answer, &report.warnings)
            });
            if same.is_none() {
                answers.push((pod, report, Vec::new()));
            }
            same
        });
        if let Some(at) = at {
            answers[at].2.push(pod.key.name.clone());
        }
    }
    answers.into_iter().map(|(_, report, others)| (report, others)).collect()
}
