//! A team as any of the three sources defines it, and the checks that hold for all.

use berth_engine::{CARDS, Team};
use berth_model::{CPU, MEMORY, PODS, Resources, Text, tree::Fault};

/// The most resources that a guarantee or a max may name. Each costs time whenever a pod of the team comes or goes.
const MOST_RESOURCES: usize = 32;
/// How many teams may stand above one another. Each costs time whenever a pod of the lowest comes or goes.
pub(super) const MOST_TEAM_LEVELS: usize = 8;

#[derive(Clone, PartialEq)]
pub(super) struct Definition {
    /// Its `parent` is not set yet.
    pub(super) team: Team,
    pub(super) parent: Option<Text>,
    pub(super) state: State,
}

/// Whether a source admits new pods to its team.
#[derive(Clone, PartialEq)]
pub(super) enum State {
    Open,
    /// The name of the queue.
    Closed(Text),
    /// The object, and the cause. Its max is not known, so it admits nobody.
    Unreadable(String, String),
}

/// Fails for a list that is too long, or that names what no pod can ask for.
pub(super) fn check_names(resources: &Resources) -> Result<(), Fault> {
    const PLAIN: [&str; 5] = [CARDS, CPU, MEMORY, PODS, "ephemeral-storage"];
    let is_known = |name: &str| match name.split_once('/') {
        Some((prefix, rest)) => !rest.trim().is_empty() && (prefix == CARDS || prefix.contains('.')),
        None => {
            PLAIN.contains(&name) || name.starts_with("hugepages-") || name.starts_with("attachable-volumes-")
        }
    };
    check_size(resources)?;
    match resources.names().find(|name| !is_known(name)) {
        Some(name) => Err(Fault::unknown("resource", name, PLAIN.into_iter().chain(["cards/MODEL"]))),
        None => Ok(()),
    }
}

pub(super) fn check_size(resources: &Resources) -> Result<(), Fault> {
    match resources.names().count() {
        ..=MOST_RESOURCES => Ok(()),
        count => {
            Err(Fault::new(format_args!("it names {count} resources, and the limit is {MOST_RESOURCES}")))
        }
    }
}

/// The first resource whose guarantee is above its max.
pub(super) fn above_max<'a>(guarantee: &'a Resources, max: &Resources) -> Option<&'a Text> {
    let mut quantities = guarantee.quantities();
    quantities.find(|&(name, quantity)| max.get(name).is_some_and(|max| quantity > max)).map(|(name, _)| name)
}

/// How many teams are above this one. The error says why it cannot have its parent.
pub(super) fn check_ancestry<'a>(
    name: &'a Text,
    parent_of: impl Fn(&Text) -> Option<&'a Text>,
) -> Result<usize, String> {
    let mut path = vec![name.as_str()];
    let mut next = parent_of(name);
    while let Some(parent) = next {
        let is_cycle = path.contains(&parent.as_str());
        path.push(parent);
        if is_cycle {
            return Err(format!("its parents form a cycle ({})", path.join(", ")));
        } else if path.len() > MOST_TEAM_LEVELS {
            return Err(format!("its parents make more than {MOST_TEAM_LEVELS} levels"));
        }
        next = parent_of(parent);
    }
    Ok(path.len() - 1)
}
