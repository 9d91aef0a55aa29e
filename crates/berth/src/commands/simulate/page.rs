//! Prints `top`'s page for the cluster as it is afterwards, with what changed.

use std::{io, path::PathBuf};

use berth_model::Key;
use maud::{Markup, html};

use super::report::{Eviction, Report};
use crate::{
    cluster::LoadedCluster,
    commands::top::{Changes, Page, finder, first_rows},
};

pub(super) fn print(mut loaded: LoadedCluster, report: &Report, files: &[PathBuf]) -> io::Result<()> {
    let (placed, refused): (Vec<_>, Vec<_>) = report.pods.iter().partition(|row| row.node.is_some());
    let pending = refused.iter().filter_map(|row| {
        let rejected = loaded.rejected.get(&row.key()).map(|it| &it.pod);
        rejected.or_else(|| Some(loaded.planner.cluster().pod(&row.key())?)).cloned()
    });
    let copies = report.fill.iter().flat_map(|fill| &fill.pods).cloned();
    let placed: Vec<_> = placed.iter().map(|row| row.key()).chain(copies).collect();
    let node_of = |pod: &Key| loaded.planner.cluster().pod(pod).and_then(|pod| pod.node.clone());
    let evictions = report.evictions.as_deref().unwrap_or_default();

    let placements = placed.iter().map(|pod| {
        html! { th scope="row" { (finder(&pod.to_string())) } td { (finder(&node_of(pod).unwrap_or_default())) } }
    });
    let lists = html! {
        @if !evictions.is_empty() {
            section #evicted {
                h2 { "Evicted " small { (evictions.len()) } }
                .panel { (first_rows("Pod", &["From", "Then"], evictions.iter().map(eviction))) }
            }
        }
        @if !placed.is_empty() {
            section #placed {
                h2 { "Placed " small { (placed.len()) ", marked + on their cards" } }
                .panel { (first_rows("Pod", &["Node"], placements)) }
            }
        }
    };
    let nodes = placed.iter().filter_map(node_of).chain(evictions.iter().map(|it| it.node.clone())).collect();
    let changes = Changes { answers: answers(report), lists, nodes, pods: placed.into_iter().collect() };
    Page::of_simulation(&loaded, files, pending.collect(), changes).print(&mut loaded)
}

/// The sentences that end the tables of `-o table`.
fn answers(report @ Report { evictions, drain, fill, .. }: &Report) -> Markup {
    html! {
        @if let Some(drain) = drain {
            p.answer { (drain.message) }
            @for finding in &drain.findings { p.warning { (finding.message) } }
        }
        @if let Some(fill) = fill {
            p.answer { (fill.count()) }
            p { "A copy is " (fill.original) "." }
            p.dim { "The next: " (fill.message) }
        }
        @let is_the_answer = drain.is_none() && fill.is_none();
        @if is_the_answer || !report.pods.is_empty() { p.answer[is_the_answer] { (report.count()) } }
        @if drain.is_none() && evictions.as_ref().is_some_and(Vec::is_empty) { p { "No pod is evicted." } }
    }
}

fn eviction(Eviction { namespace, name, node, cause, r#for, fate }: &Eviction) -> Markup {
    html! {
        th scope="row" {
            (finder(&format!("{namespace}/{name}")))
            " " br;
            small { (cause) @if let Some(pod) = r#for { ", for " (pod) } }
        }
        td { (finder(node)) }
        td { (fate) }
    }
}
