//! `-o html`: one file that needs no network.
//!
//! The summary and the lists are markup. The nodes are compact data that a script draws a few at a time, since the
//! markup of 40,000 cards would be too large to send or to open.

mod lists;
mod nodes;
mod summary;
mod tables;

use std::{io, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_engine::Planner;
use berth_model::{Pod, some_of};
use lists::Pending;
use maud::{DOCTYPE, Markup, PreEscaped, html};
pub(crate) use nodes::Changes;
use nodes::NodeData;
use ring::digest::{SHA256, digest};
pub(crate) use tables::{finder, table};

use super::{
    measured::Measured,
    overview::{Overview, pending_pods},
};
use crate::{
    cli::Top,
    cluster::LoadedCluster,
    output::{Printer, printable_json},
};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub(crate) struct Page<'a> {
    /// Where the cluster was read from, if not from a server.
    files: &'a [PathBuf],
    overview: Overview,
    pending: Vec<Pod>,
    changes: Changes,
}

impl<'a> Page<'a> {
    pub(super) fn of_top(planner: &Planner, args: &'a Top, overview: Overview) -> Self {
        let mut pending: Vec<_> = pending_pods(planner, args).into_iter().cloned().collect();
        pending.sort_by_key(|pod| pod.created);
        Self { files: &args.from, overview, pending, changes: Changes::default() }
    }

    pub(crate) fn of_simulation(
        loaded: &LoadedCluster,
        files: &'a [PathBuf],
        pending: Vec<Pod>,
        changes: Changes,
    ) -> Self {
        let overview = Overview::of(&loaded.planner, &Top::default(), &Measured::default(), loaded.now);
        Self { files, overview, pending, changes }
    }

    pub(crate) fn print(self, loaded: &mut LoadedCluster) -> io::Result<()> {
        let page = self.draw(loaded)?.into_string();
        Printer::print(|printer| page.lines().try_for_each(|line| printer.line(line)))
    }

    fn draw(&self, loaded: &mut LoadedCluster) -> io::Result<Markup> {
        let Self { files, overview, pending, changes } = self;
        let (pending, data) = (Pending::of(loaded, pending), NodeData::of(overview, changes));
        let source = loaded.live.as_ref().map_or_else(|| file_names(files), |live| live.api.host().into());
        // Without `<`, no name can end the element or open a comment in it.
        let json = printable_json(&data)?.replace('<', "\\u003c");
        let time = loaded.now.strftime("%Y-%m-%d %H:%M UTC").to_string();
        Ok(html! {
            (DOCTYPE)
            html lang="en" {
                (head(&format!("Berth: {source}, {time}")))
                body {
                    header {
                        h1 { "Berth" }
                        p { bdi { (source) } " at " time datetime=(format!("{:.0}", loaded.now)) { (time) } }
                    }
                    main {
                        @if !changes.answers.0.is_empty() {
                            section #changes { h2 { "What changed" } .panel { (changes.answers) } }
                            h2 { "Afterwards" }
                        }
                        (summary::draw(overview, &data))
                        (self.search())
                        .columns {
                            @if !data.is_empty() { (nodes::draw(&data)) }
                            .lists {
                                @if let Some(idle) = &overview.idle_holders { (lists::idle_holders(idle)) }
                                (changes.lists)
                                @if !self.pending.is_empty() { (pending.draw(loaded.now)) }
                            }
                        }
                    }
                    footer {
                        "Berth " (env!("CARGO_PKG_VERSION")) ". "
                        "Configuration: " bdi { (loaded.configuration) } "."
                    }
                    script #data type="application/json" { (PreEscaped(json)) }
                    script type="module" { (PreEscaped(SCRIPT)) }
                }
            }
        })
    }

    fn search(&self) -> Markup {
        html! {
            nav aria-label="Search and sections" {
                input #search type="search" aria-label="Search" aria-keyshortcuts="/" autocomplete="off"
                    spellcheck="false" placeholder="Node, pod, namespace or model (press /)";
                @if !self.overview.nodes.is_empty() { a href="#nodes" { "Nodes" } }
                @if self.overview.idle_holders.is_some() { a href="#idle" { "Idle holders" } }
                @if !self.pending.is_empty() { a href="#pending" { "Pending pods" } }
            }
        }
    }
}

fn file_names(files: &[PathBuf]) -> String {
    let name = |file: &PathBuf| match file.file_name() {
        Some(name) if name == "-" => "standard input".into(),
        name => name.unwrap_or(file.as_os_str()).to_string_lossy().into_owned(),
    };
    some_of(files.iter().map(name), 4)
}

/// The policy lets the page load nothing, and run no script but its own.
fn head(title: &str) -> Markup {
    let hash = BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{hash}'; style-src 'unsafe-inline'; base-uri 'none'; \
         form-action 'none'; require-trusted-types-for 'script'"
    );
    html! {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(policy);
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(STYLE)) }
        }
    }
}
