//! Finds the pods of the cluster that the command line names.

use std::collections::BTreeSet;

use berth_engine::Planner;
use berth_model::{Key, Phase, Pod, Text};

use crate::{
    cli::Explain,
    cluster::LoadedCluster,
    failure::{Failure, Result},
};

/// kubectl's short names. Any other kind is found by the pods' owners.
const SHORT_NAMES: [(&str, &str); 9] = [
    ("po", "pod"),
    ("deploy", "deployment"),
    ("rs", "replicaset"),
    ("rc", "replicationcontroller"),
    ("sts", "statefulset"),
    ("ds", "daemonset"),
    ("cj", "cronjob"),
    ("pg", "podgroup"),
    ("gang", "podgroup"),
];

/// The kind that a word such as `jobs`, `sts` or `job.batch` stands for, in lower case.
fn kind_of(word: &str) -> String {
    let word = word.split('.').next().unwrap_or_default().to_lowercase();
    match SHORT_NAMES.iter().find(|(short, _)| *short == word) {
        Some((_, kind)) => (*kind).into(),
        None => word.strip_suffix('s').unwrap_or(&word).into(),
    }
}

fn is_built_in(kind: &str) -> bool {
    kind == "job" || SHORT_NAMES.iter().any(|(_, known)| *known == kind)
}

/// Splits the arguments, such as `a`, `job a`, `job/a` or `team/a`, into a kind or a namespace, and a name. A first
/// word that `is_pod` is no kind.
fn names(args: &Explain, is_pod: impl Fn(&str) -> bool) -> impl Iterator<Item = (Option<&str>, &str)> {
    let is_kind = |word: &&str| {
        let kind = kind_of(word);
        args.pods.len() > 1 && !word.contains('/') && is_built_in(&kind) && (kind == "pod" || !is_pod(word))
    };
    let kind = args.pods.first().map(String::as_str).filter(is_kind);
    args.pods.iter().skip(usize::from(kind.is_some())).map(move |word| match word.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (kind, word.as_str()),
    })
}

/// The first pod that is named, as far as can be told without the cluster.
pub(super) fn first_pod(args: &Explain) -> Option<Key> {
    let (prefix, name) = names(args, |_| false).next()?;
    let namespace = prefix.filter(|prefix| kind_of(prefix) != "pod").or(args.namespace.as_deref());
    Some(Key::new(namespace.unwrap_or(""), name))
}

/// The named pods, and the Pending ones of the named workloads. With no name, the unbound pods.
pub(super) fn existing(args: &Explain, namespace: &str, loaded: &LoadedCluster) -> Result<Vec<Pod>> {
    let (planner, rejected) = (&loaded.planner, loaded.rejected.values().map(|rejected| &rejected.pod));
    let mut pods: Vec<_> = planner.cluster().pods().map(|pod| &**pod).chain(rejected).collect();
    pods.sort_by_key(|pod| &pod.key);
    let (known, usual) = (Known { planner, pods }, (!args.all_namespaces).then_some(namespace));
    let mut chosen = Vec::new();
    if args.pods.is_empty() {
        known.check_namespace(usual)?;
        chosen.extend(known.pods_in(usual).filter(|pod| pod.node.is_none() && !pod.is_finished()));
    }
    for (prefix, name) in names(args, |word| known.pod(usual, word).is_ok()) {
        chosen.extend(match prefix.map(|prefix| (prefix, kind_of(prefix))) {
            // A namespace may have a kind's name. Its pod is meant, if that exists.
            Some((prefix, kind)) if kind != "pod" => match known.pod(Some(prefix), name) {
                Err(_) if known.has_kind(&kind) => known.pending_pods_of(usual, &kind, name)?,
                found => found?,
            },
            _ => known.pod(usual, name)?,
        });
    }
    Ok(chosen.into_iter().cloned().collect())
}

/// A namespace of `None` stands for all.
struct Known<'a> {
    planner: &'a Planner,
    /// By key.
    pods: Vec<&'a Pod>,
}

impl<'a> Known<'a> {
    fn pods_in(&self, namespace: Option<&str>) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(move |pod| namespace.is_none_or(|it| pod.key.namespace == it))
    }

    /// The kinds and names of the workloads that a pod belongs to.
    fn workloads(&self, pod: &Pod) -> impl Iterator<Item = (String, Text)> {
        let owner = pod.owner.as_ref().map(|owner| (kind_of(&owner.kind), owner.name.clone()));
        let deployment = pod.rollout().map(|(name, _)| ("deployment".into(), name.into()));
        // A CronJob names each of its Jobs for the minute at which it is due.
        let job =
            pod.owner.as_ref().filter(|owner| owner.kind == "Job").and_then(|job| job.name.rsplit_once('-'));
        let cron_job = job.filter(|(_, due)| due.len() >= 8 && due.parse::<u64>().is_ok());
        let cron_job = cron_job.map(|(name, _)| ("cronjob".into(), name.into()));
        let gang = self.planner.gang_of(pod).map(|gang| ("podgroup".into(), gang.name));
        [owner, deployment, cron_job, gang].into_iter().flatten()
    }

    fn has_kind(&self, kind: &str) -> bool {
        is_built_in(kind)
            || self.pods.iter().filter_map(|pod| pod.owner.as_ref()).any(|it| kind_of(&it.kind) == kind)
    }

    fn pod(&self, namespace: Option<&str>, name: &str) -> Result<Vec<&'a Pod>> {
        self.find(namespace, name, &format!("pod {name:?}"), |pod| vec![pod.key.name.clone()])
    }

    fn pending_pods_of(&self, namespace: Option<&str>, kind: &str, name: &str) -> Result<Vec<&'a Pod>> {
        let names = |pod: &Pod| self.workloads(pod).filter(|it| it.0 == kind).map(|it| it.1).collect();
        let mut pods = self.find(namespace, name, &format!("pod of {kind} {name:?}"), names)?;
        let has_unbound = pods.iter().any(|pod| pod.needs_node());
        pods.retain(|pod| pod.phase == Phase::Pending && (pod.node.is_none() || !has_unbound));
        Ok(pods)
    }

    /// The pods of which one of the `names` is `name`. The error says where to look instead for `what`.
    fn find(
        &self,
        namespace: Option<&str>,
        name: &str,
        what: &str,
        names: impl Fn(&Pod) -> Vec<Text>,
    ) -> Result<Vec<&'a Pod>> {
        let is_named = |pod: &&Pod| names(pod).iter().any(|it| it == name);
        let found: Vec<_> = self.pods_in(namespace).filter(is_named).collect();
        if !found.is_empty() {
            return Ok(found);
        }
        self.check_namespace(namespace)?;
        let others: BTreeSet<_> = self.pods_in(namespace).flat_map(&names).collect();
        let hint = match self.pods_in(None).find(is_named) {
            Some(pod) => format!("; try -n {}", pod.key.namespace),
            None => did_you_mean(name, &others),
        };
        let scope = namespace.map_or("any namespace".into(), |namespace| format!("namespace {namespace}"));
        Err(Failure::Failed(format!("there is no {what} in {scope}{hint}")))
    }

    /// A namespace exists if it was listed, or if anything is in it.
    fn check_namespace(&self, namespace: Option<&str>) -> Result<()> {
        let watches = self.planner.watches();
        let is_namespace = |watch: &berth_engine::Watch| watch.kind.name == "Namespace";
        let Some(namespace) = namespace.filter(|it| *it != "default" && watches.iter().any(is_namespace))
        else {
            return Ok(());
        };
        let mut known = BTreeSet::new();
        for watch in &watches {
            let keys = self.planner.keys(watch).into_iter();
            known.extend(keys.map(|key| if is_namespace(watch) { key.name } else { key.namespace }));
        }
        match known.contains(namespace) {
            true => Ok(()),
            false => Err(Failure::Failed(format!(
                "there is no namespace {namespace:?}{}",
                did_you_mean(namespace, &known)
            ))),
        }
    }
}

fn did_you_mean(name: &str, known: &BTreeSet<Text>) -> String {
    let nearest = berth_model::nearest(name, known.iter().map(Text::as_str));
    nearest.map(|nearest| format!("; did you mean {nearest:?}?")).unwrap_or_default()
}
