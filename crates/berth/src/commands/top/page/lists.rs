//! The lists beside the nodes. The search hides each row, and each element of class `entry`, that it does not match.

use berth_model::{Pod, Text};
use indicatif::ProgressIterator;
use jiff::Timestamp;
use maud::{Markup, html};

use super::tables::{finder, table};
use crate::{
    cluster::LoadedCluster,
    commands::top::{idle::IdleHolders, measured::percent},
    output::{self, age, counted},
    views::{
        SMALLEST_CHANGE,
        explanation::{Explainer, PodReport},
        groups,
    },
};

/// Finding a cure takes many passes over the nodes, so only this many workloads get one.
const MOST_EXPLAINED: usize = 100;

pub(super) struct Pending {
    pods: usize,
    answers: Vec<Answer>,
    unexplained: Vec<String>,
}

/// The answer for a pod, and for the others of its workload that have the same.
struct Answer {
    report: PodReport,
    others: Vec<Text>,
    created: Timestamp,
}

impl Pending {
    /// Explains the workloads in the order of their first pods.
    pub(super) fn of(loaded: &mut LoadedCluster, pods: &[Pod]) -> Self {
        let mut explainer = Explainer::new(loaded);
        let workloads = groups::by_workload(pods, &explainer);
        let (explained, rest) = workloads.split_at(workloads.len().min(MOST_EXPLAINED));
        let mut answers = Vec::new();
        for workload in explained.iter().progress_with(output::progress("Explaining", explained.len())) {
            for (mut report, others) in groups::by_answer(workload, &mut explainer) {
                let created = workload.iter().find(|it| it.key.name == report.name).map(|it| it.created);
                report.nodes = Vec::new();
                answers.push(Answer { report, others, created: created.unwrap_or_default() });
            }
        }
        let unexplained = rest.iter().flatten().map(|pod| pod.key.to_string()).collect();
        Self { pods: pods.len(), answers, unexplained }
    }

    pub(super) fn draw(&self, now: Timestamp) -> Markup {
        html! {
            section #pending {
                h2 { "Pending pods " small { (self.pods) } }
                @for answer in &self.answers { (answer.draw(now)) }
                @if !self.unexplained.is_empty() {
                    details.panel.entry {
                        summary { (counted(self.unexplained.len(), "more pod")) ": see " code { "berth explain" } }
                        p { (self.unexplained.join(", ")) }
                    }
                }
            }
        }
    }
}

impl Answer {
    /// Shows the sentences up to the first cure, and folds the rest.
    fn draw(&self, now: Timestamp) -> Markup {
        let PodReport { namespace, name, answer, warnings, will_be_placed, .. } = &self.report;
        let cure = answer.iter().position(|it| it.starts_with(SMALLEST_CHANGE));
        let (shown, folded) = answer.split_at(cure.map_or(answer.len(), |at| at + 1));
        html! {
            article.panel.entry {
                h3 {
                    bdi { span.dim { (namespace) "/" } (name) }
                    @if !self.others.is_empty() { " " span.badge { "and " (self.others.len()) " more" } }
                    @if *will_be_placed { " " span.badge { "fits" } }
                    @if self.created > Timestamp::UNIX_EPOCH { " " small { (age(now.duration_since(self.created))) } }
                }
                @for (at, sentence) in shown.iter().enumerate() {
                    p.cure[cure == Some(at)].dim[at > 0 && cure != Some(at)] { (sentence) }
                }
                @for warning in warnings { p.warning { "Warning: " (warning) } }
                @if !folded.is_empty() || !self.others.is_empty() {
                    details {
                        summary { "More" }
                        @for sentence in folded { p { (sentence) } }
                        @if !self.others.is_empty() {
                            p { "The same goes for " (berth_model::some_of(&self.others, usize::MAX)) "." }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn idle_holders(idle: &IdleHolders) -> Markup {
    let rows = idle.pods.iter().map(|it| {
        html! {
            th scope="row" { (finder(&format!("{}/{}", it.namespace, it.name))) }
            td { (it.node) } td { (it.booked_cards) } td { (percent(it.peak_load)) }
        }
    });
    html! {
        section #idle {
            h2 { "Idle holders" }
            .panel {
                p { (idle.headline()) }
                @if !idle.pods.is_empty() { (table("Pod", &["Node", "Booked", "Peak load"], rows)) }
            }
        }
    }
}
