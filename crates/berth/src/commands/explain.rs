//! `berth explain`

use std::{collections::BTreeMap, io};

use berth_engine::{NodeVerdict, Planner};
use berth_model::{Object, Pod, Text, tree};
use indicatif::ProgressIterator;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::{Explain, Format, Shared},
    config::Config,
    failure::{Failure, Result},
    input,
    output::{self, Printer},
};

/// The table shows this many nodes of each kind, fitting and not. JSON has them all.
const NODES_SHOWN: usize = 10;

#[derive(Serialize)]
struct PodReport {
    namespace: Text,
    name: Text,
    /// Where it is bound already.
    node: Option<Text>,
    message: Option<String>,
    nodes: Vec<NodeReport>,
}

#[derive(Default, Serialize)]
struct NodeReport {
    name: Text,
    fits: bool,
    reasons: Vec<String>,
    details: Vec<String>,
    rank: Option<usize>,
    score: Option<f64>,
    scores: BTreeMap<&'static str, f64>,
}

pub(super) fn execute(args: &Explain, shared: &Shared, mut config: Config) -> Result<()> {
    let mut planner = super::planner(&mut config)?;
    let now = Timestamp::now();
    let namespace = load_cluster(args, shared, &config, &mut planner, now)?;
    let pods = choose_pods(args, &namespace, &mut planner, now)?;
    super::warn_of_problems(&mut planner, now);

    let progress = output::progress("Explaining", pods.len());
    let is_empty = pods.is_empty();
    let reports = pods.into_iter().progress_with(progress).map(|pod| report(&mut planner, pod, now));
    Ok(Printer::print(|printer| match shared.output {
        Format::Json => printer.json_pods(reports),
        Format::Table if is_empty && args.all_namespaces => printer.line("No unbound pods."),
        Format::Table if is_empty => printer.line(format!("No unbound pods in namespace {namespace}.")),
        Format::Table => reports.enumerate().try_for_each(|(index, report)| {
            if index > 0 {
                printer.line("")?;
            }
            print_pod(printer, &report)
        }),
    })?)
}

/// Returns the namespace to look in.
fn load_cluster(
    args: &Explain,
    shared: &Shared,
    config: &Config,
    planner: &mut Planner,
    now: Timestamp,
) -> Result<String> {
    let watches = planner.watches();
    if !args.from.is_empty() {
        input::read_objects(&args.from, &watches, "default")?
            .into_iter()
            .for_each(|object| planner.apply(object, now));
        return Ok(args.namespace.clone().unwrap_or_else(|| "default".into()));
    }
    super::runtime()?.block_on(async {
        let api = config.connection(shared).open().await?;
        for watch in &watches {
            berth_kube::list(&api, watch, |object| planner.apply(object, now))
                .await
                .map_err(Failure::Failed)?;
        }
        Ok(args.namespace.clone().unwrap_or_else(|| api.namespace().into()))
    })
}

/// Whatever else the `-f` files hold, such as a new node, joins the cluster.
fn choose_pods(args: &Explain, namespace: &str, planner: &mut Planner, now: Timestamp) -> Result<Vec<Pod>> {
    let mut chosen = Vec::new();
    for object in input::read_objects(&args.filename, &planner.watches(), namespace)? {
        match object {
            Object::Pod(pod) => chosen.push(*pod),
            other => planner.apply(other, now),
        }
    }
    if chosen.is_empty() && !args.filename.is_empty() {
        return Err(Failure::BadInput(format!("{}: found no pods or workloads", args.filename[0].display())));
    }

    let mut in_scope: Vec<_> = planner
        .cluster()
        .pods()
        .filter(|pod| args.all_namespaces || pod.key.namespace == namespace)
        .collect();
    in_scope.sort_by_key(|pod| &pod.key);
    if args.pods.is_empty() && args.filename.is_empty() {
        let unbound = in_scope.iter().filter(|pod| pod.node.is_none() && !pod.is_finished());
        chosen.extend(unbound.map(|&pod| Pod::clone(pod)));
    }
    for name in &args.pods {
        let name = name.strip_prefix("pod/").or(name.strip_prefix("pods/")).unwrap_or(name);
        let before = chosen.len();
        chosen.extend(in_scope.iter().filter(|pod| pod.key.name == name).map(|&pod| Pod::clone(pod)));
        if chosen.len() == before {
            let scope =
                if args.all_namespaces { "any namespace".into() } else { format!("namespace {namespace}") };
            let hint = tree::nearest(name, in_scope.iter().map(|pod| pod.key.name.as_str()));
            let hint = hint.map(|nearest| format!("; did you mean {nearest:?}?")).unwrap_or_default();
            return Err(Failure::Failed(format!("there is no pod {name:?} in {scope}{hint}")));
        }
    }
    Ok(chosen)
}

fn report(planner: &mut Planner, mut pod: Pod, now: Timestamp) -> PodReport {
    // A pod that is bound already is judged as if it were to be placed again.
    let is_bound = planner.cluster().pod(&pod.key).is_some_and(|known| **known == pod);
    let node = pod.node.take_if(|_| is_bound);
    let (key, held_back) = (pod.key.clone(), super::held_back(&pod));
    let explanation = planner.explain(pod, now);
    PodReport {
        namespace: key.namespace,
        name: key.name,
        node,
        message: held_back.or(explanation.refusal.map(|refusal| refusal.to_string())),
        nodes: explanation.nodes.into_iter().map(NodeReport::from).collect(),
    }
}

impl From<NodeVerdict> for NodeReport {
    fn from(NodeVerdict { name, standing, remarks }: NodeVerdict) -> Self {
        match standing {
            Ok(standing) => Self {
                name,
                fits: true,
                details: remarks,
                rank: Some(standing.rank),
                score: Some(standing.score),
                scores: standing.shares.into_iter().collect(),
                ..Self::default()
            },
            Err(reasons) => Self {
                name,
                details: reasons.iter().filter_map(|reason| reason.detail.clone()).chain(remarks).collect(),
                reasons: reasons.into_iter().map(|reason| reason.summary).collect(),
                ..Self::default()
            },
        }
    }
}

fn print_pod(printer: &mut Printer, pod: &PodReport) -> io::Result<()> {
    let (fitting, unfit): (Vec<_>, Vec<_>) = pod.nodes.iter().partition(|node| node.fits);
    let bound = pod
        .node
        .as_ref()
        .map(|node| format!(" (bound to {node}; judged as if it were not)"))
        .unwrap_or_default();
    let answer = pod.message.clone().unwrap_or_else(|| {
        let best = fitting.first().map_or("", |node| &node.name);
        format!("{}/{} nodes are available; {best} would be chosen.", fitting.len(), pod.nodes.len())
    });
    printer.line(format!("{}/{}{bound}: {answer}", pod.namespace, pod.name))?;
    if pod.nodes.is_empty() {
        return Ok(());
    }

    let mut rows = vec![["NODE", "RANK", "SCORE", "WHY"].map(String::from)];
    for node in fitting.iter().take(NODES_SHOWN).chain(unfit.iter().take(NODES_SHOWN)) {
        let shares = node
            .scores
            .iter()
            .filter(|(_, share)| **share != 0.0)
            .map(|(name, share)| format!("{name} {share:.0}"));
        let summary = shares.chain(node.reasons.iter().cloned()).collect::<Vec<_>>().join(", ");
        let why = [summary].iter().chain(&node.details).cloned().collect::<Vec<_>>().join(". ");
        let rank = node.rank.map_or("-".into(), |rank| rank.to_string());
        rows.push([
            node.name.to_string(),
            rank,
            node.score.map_or("-".into(), |score| format!("{score:.0}")),
            why,
        ]);
    }
    printer.line("")?;
    printer.table(&rows)?;
    match pod.nodes.len() + 1 - rows.len() {
        0 => Ok(()),
        hidden => printer.line(format!("... and {hidden} more; -o json lists every node.")),
    }
}
