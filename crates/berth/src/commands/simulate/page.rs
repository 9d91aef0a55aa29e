//! Prints `top`'s page for the cluster as it is afterwards, with what changed.

use std::{collections::HashSet, io, path::PathBuf};

use maud::{Markup, html};

use super::report::{Eviction, Report};
use crate::{
    cluster::LoadedCluster,
    commands::top::{Changes, Page, finder, table},
};

pub(super) fn print(mut loaded: LoadedCluster, report: &Report, files: &[PathBuf]) -> io::Result<()> {
    let cluster = loaded.planner.cluster();
    let pending = report.pods.iter().filter(|row| row.node.is_none()).filter_map(|row| {
        let rejected = loaded.rejected.get(&row.key()).map(|it| &it.pod);
        rejected.or_else(|| Some(cluster.pod(&row.key())?)).cloned()
    });
    let copies = report.fill.iter().flat_map(|fill| &fill.pods);
    let copies = copies.filter_map(|pod| Some((pod.clone(), cluster.pod(pod)?.node.clone()?)));
    let placed: Vec<_> =
        report.pods.iter().filter_map(|row| Some((row.key(), row.node.clone()?))).chain(copies).collect();
    let evictions = report.evictions.as_deref().unwrap_or_default();

    let placements = placed
        .iter()
        .map(|(pod, node)| html! { th scope="row" { (finder(&pod.to_string())) } td { (finder(node)) } });
    let lists = html! {
        @if !evictions.is_empty() {
            section #evicted {
                h2 { "Evicted " small { (evictions.len()) } }
                .panel { (table("Pod", &["From", "Then"], evictions.iter().map(eviction))) }
            }
        }
        @if !placed.is_empty() {
            section #placed {
                h2 { "Placed " small { (placed.len()) ", marked + on their cards" } }
                .panel { (table("Pod", &["Node"], placements)) }
            }
        }
    };
    let (pods, mut nodes): (_, HashSet<_>) = placed.into_iter().unzip();
    nodes.extend(evictions.iter().map(|it| it.node.clone()));
    let changes = Changes { answers: answers(report), lists, pods, nodes };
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
