//! `berth explain`

mod print;
mod report;

use berth_model::{Key, Object, Pod, tree};
use indicatif::ProgressIterator;
pub(super) use report::Explainer;
use serde_json::json;

use crate::{
    cli::{Explain, Format, Shared},
    cluster::Survey,
    config::Config,
    failure::{Failure, Result},
    input::Manifests,
    output::{self, Printer, Tone},
};

pub(super) fn execute(args: &Explain, shared: &Shared, config: Config) -> Result<()> {
    let drafts = Manifests::read(&args.filename)?;
    let first = args.pods.first().map(|name| Key::new(args.namespace.as_deref().unwrap_or(""), bare(name)));
    let mut survey = Survey::take(&args.from, shared, config, first.as_ref())?;
    let namespace = args.namespace.clone().unwrap_or_else(|| survey.namespace.clone());
    let pods = choose_pods(args, drafts, &namespace, &mut survey)?;
    survey.warn();

    let configuration = survey.configuration.clone();
    let mut explainer = Explainer::new(&mut survey);
    Ok(Printer::print(|printer| match shared.output {
        Format::Json => {
            let pods = pods.iter().progress_with(output::progress("Explaining", pods.len()));
            let reports = pods.map(|pod| explainer.report(pod));
            printer.json_list(&json!({"configuration": configuration}), "pods", reports)
        }
        Format::Table if pods.is_empty() && args.all_namespaces => printer.line("No unbound pods."),
        Format::Table if pods.is_empty() => {
            printer.line(format!("No unbound pods in namespace {namespace}."))
        }
        Format::Table => {
            for replicas in pods.chunk_by(report::are_alike) {
                print::pod(printer, &explainer.report(&replicas[0]), &replicas[1..])?;
                printer.line("")?;
            }
            printer.spans(&[(Tone::Faint, &format!("Configuration: {configuration}."))])
        }
    })?)
}

fn bare(name: &str) -> &str {
    ["pod/", "pods/", "po/"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

/// Whatever else the `-f` files hold, such as a new node, joins the cluster.
fn choose_pods(args: &Explain, drafts: Manifests, namespace: &str, survey: &mut Survey) -> Result<Vec<Pod>> {
    let mut chosen = Vec::new();
    for object in drafts.objects(&survey.planner.watches(), namespace)? {
        match object {
            Object::Pod(pod) => {
                // A new gang's members must know of each other. They take no room.
                let is_new = pod.node.is_none() && survey.planner.cluster().pod(&pod.key).is_none();
                if is_new && survey.planner.gang_of(&pod).is_some() {
                    survey.planner.apply(Object::Pod(pod.clone()), survey.now);
                }
                chosen.push(*pod);
            }
            other => survey.planner.apply(other, survey.now),
        }
    }
    if chosen.is_empty() && !args.filename.is_empty() {
        return Err(Failure::BadInput(format!("{}: found no pods or workloads", args.filename[0].display())));
    }

    let pods = survey.planner.cluster().pods();
    let mut in_scope: Vec<_> =
        pods.filter(|pod| args.all_namespaces || pod.key.namespace == namespace).collect();
    in_scope.sort_by_key(|pod| &pod.key);
    if args.pods.is_empty() && args.filename.is_empty() {
        let unbound = in_scope.iter().filter(|pod| pod.node.is_none() && !pod.is_finished());
        chosen.extend(unbound.map(|&pod| Pod::clone(pod)));
    }
    for name in args.pods.iter().map(|name| bare(name)) {
        let before = chosen.len();
        chosen.extend(in_scope.iter().filter(|pod| pod.key.name == name).map(|&pod| Pod::clone(pod)));
        if chosen.len() == before {
            let scope =
                if args.all_namespaces { "any namespace".into() } else { format!("namespace {namespace}") };
            let namesakes = survey.planner.cluster().pods().filter(|pod| pod.key.name == name);
            let nearest = tree::nearest(name, in_scope.iter().map(|pod| pod.key.name.as_str()));
            let hint = (namesakes.map(|pod| format!("; try -n {}", pod.key.namespace)).min())
                .or(nearest.map(|nearest| format!("; did you mean {nearest:?}?")))
                .unwrap_or_default();
            return Err(Failure::Failed(format!("there is no pod {name:?} in {scope}{hint}")));
        }
    }
    chosen.retain(|pod| args.selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels)));
    Ok(chosen)
}
