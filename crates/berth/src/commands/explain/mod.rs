//! `berth explain`

mod choose;
mod print;

use berth_model::Pod;
use indicatif::ProgressIterator;
use serde_json::json;

use crate::{
    cli::{Explain, Format, Shared},
    cluster::LoadedCluster,
    config::Config,
    failure::{Failure, Result},
    input::Manifests,
    output::{self, Printer, Tone},
    views::{explanation::Explainer, groups},
};

pub(super) fn execute(args: &Explain, shared: &Shared, config: Config) -> Result<()> {
    let unapplied = Manifests::read(&args.filename)?;
    let first = choose::first_pod(args);
    let mut loaded = LoadedCluster::load(&args.from, shared, config, first.as_ref())?;
    let namespace = args.namespace.clone().unwrap_or_else(|| loaded.namespace.clone());
    let pods = choose_pods(args, unapplied, &namespace, &mut loaded)?;
    loaded.warn();

    let configuration = loaded.configuration.clone();
    let mut explainer = Explainer::new(&mut loaded);
    Ok(Printer::print(|printer| match shared.output {
        Format::Json => {
            let pods = pods.iter().progress_with(output::progress("Explaining", pods.len()));
            let reports = pods.map(|pod| explainer.report(pod));
            printer.json_list(&json!({"configuration": configuration}), "pods", reports)
        }
        _ if pods.is_empty() && !args.pods.is_empty() => {
            printer.line(format!("No pod of {} is Pending.", args.pods.join(" ")))
        }
        _ if pods.is_empty() && args.all_namespaces => printer.line("No unbound pods."),
        _ if pods.is_empty() => printer.line(format!("No unbound pods in namespace {namespace}.")),
        _ => {
            for workload in groups::by_workload(&pods, &explainer) {
                for (report, others) in groups::by_answer(&workload, &mut explainer) {
                    print::pod(printer, &report, &others, args.verbose)?;
                    printer.line("")?;
                }
            }
            printer.spans(&[(Tone::Dim, &format!("Configuration: {configuration}."))])
        }
    })?)
}

/// Returns the pods to explain. Any other object in the `-f` files, such as a new node, is added to the cluster.
fn choose_pods(
    args: &Explain,
    unapplied: Manifests,
    namespace: &str,
    loaded: &mut LoadedCluster,
) -> Result<Vec<Pod>> {
    let mut chosen = loaded.apply_files(unapplied, namespace)?;
    if chosen.is_empty() && !args.filename.is_empty() {
        return Err(Failure::BadInput(format!("{}: found no pods or workloads", args.filename[0].display())));
    }

    if args.filename.is_empty() || !args.pods.is_empty() {
        chosen.extend(choose::existing(args, namespace, loaded)?);
    }
    chosen.retain(|pod| args.selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels)));
    Ok(chosen)
}
