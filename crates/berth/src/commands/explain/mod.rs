//! `berth explain`

mod print;

use std::collections::BTreeSet;

use berth_model::{Key, Pod, tree};
use indicatif::ProgressIterator;
use serde_json::json;

use crate::{
    cli::{Explain, Format, Shared},
    cluster::LoadedCluster,
    config::Config,
    failure::{Failure, Result},
    input::Manifests,
    output::{self, Printer, Tone},
    views::explanation::{Explainer, are_alike},
};

pub(super) fn execute(args: &Explain, shared: &Shared, config: Config) -> Result<()> {
    let unapplied = Manifests::read(&args.filename)?;
    let key = |(namespace, name): (Option<&str>, &str)| {
        Key::new(namespace.or(args.namespace.as_deref()).unwrap_or(""), name)
    };
    let first = named(args).next().map(key);
    let mut loaded = LoadedCluster::load(&args.from, shared, config, first.as_ref())?;
    let namespace = args.namespace.clone().unwrap_or_else(|| loaded.namespace.clone());
    let pods = choose_pods(args, unapplied, &namespace, &mut loaded)?;
    loaded.warn();

    let configuration = loaded.configuration.clone();
    let rejected: BTreeSet<_> = loaded.rejected.keys().cloned().collect();
    let is_rejected = |pod: &Pod| rejected.contains(&pod.key);
    let mut explainer = Explainer::new(&mut loaded);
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
            for replicas in pods.chunk_by(|a, b| are_alike(a, b) && is_rejected(a) == is_rejected(b)) {
                print::pod(printer, &explainer.report(&replicas[0]), &replicas[1..])?;
                printer.line("")?;
            }
            printer.spans(&[(Tone::Dim, &format!("Configuration: {configuration}."))])
        }
    })?)
}

/// Parses the pod arguments, such as `a`, `pod a`, `pod/a` or `team/a`, into an optional namespace and a name.
fn named(args: &Explain) -> impl Iterator<Item = (Option<&str>, &str)> {
    let is_kind = |word: &str| ["pod", "pods", "po"].contains(&word);
    let words = args.pods.iter().skip(usize::from(args.pods.len() > 1 && is_kind(&args.pods[0])));
    words.map(move |word| match word.split_once('/') {
        Some((prefix, name)) => ((!is_kind(prefix)).then_some(prefix), name),
        None => (None, word.as_str()),
    })
}

/// Returns the pods to explain. Any other object in the `-f` files, such as a new node, is added to the cluster.
fn choose_pods<'a>(
    args: &'a Explain,
    unapplied: Manifests,
    namespace: &'a str,
    loaded: &mut LoadedCluster,
) -> Result<Vec<Pod>> {
    let mut chosen = loaded.apply_files(unapplied, namespace)?;
    if chosen.is_empty() && !args.filename.is_empty() {
        return Err(Failure::BadInput(format!("{}: found no pods or workloads", args.filename[0].display())));
    }

    let usual = (!args.all_namespaces).then_some(namespace);
    let rejected = loaded.rejected.values().map(|rejected| &rejected.pod);
    let mut known: Vec<_> = loaded.planner.cluster().pods().map(|pod| &**pod).chain(rejected).collect();
    known.sort_by_key(|pod| &pod.key);
    let pods_in = |namespace: Option<&'a str>| {
        known.iter().filter(move |pod| namespace.is_none_or(|it| pod.key.namespace == it))
    };
    if args.pods.is_empty() && args.filename.is_empty() {
        let unbound = pods_in(usual).filter(|pod| pod.node.is_none() && !pod.is_finished());
        chosen.extend(unbound.map(|pod| Pod::clone(pod)));
    }
    for (namespace, name) in named(args).map(|(namespace, name)| (namespace.or(usual), name)) {
        let before = chosen.len();
        chosen.extend(pods_in(namespace).filter(|pod| pod.key.name == name).map(|pod| Pod::clone(pod)));
        if chosen.len() == before {
            let scope =
                namespace.map_or("any namespace".into(), |namespace| format!("namespace {namespace}"));
            let same_name = known.iter().filter(|pod| pod.key.name == name);
            let nearest = tree::nearest(name, pods_in(namespace).map(|pod| pod.key.name.as_str()));
            let hint = (same_name.map(|pod| format!("; try -n {}", pod.key.namespace)).min())
                .or(nearest.map(|nearest| format!("; did you mean {nearest:?}?")))
                .unwrap_or_default();
            return Err(Failure::Failed(format!("there is no pod {name:?} in {scope}{hint}")));
        }
    }
    chosen.retain(|pod| args.selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels)));
    Ok(chosen)
}
