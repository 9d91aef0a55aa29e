//! One tree of teams from the three sources. Where they overlap, the first wins.
//!
//! A fault in an object is reported, and changes only that object's team and those below it.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::successors,
};

use berth_engine::Team;
use berth_model::{Key, Kind, Text};
use rustc_hash::FxHashMap;

use super::{
    definition::{Definition, MOST_TEAM_LEVELS, State, above_max, check_ancestry, check_names},
    objects::{ELASTIC_QUOTA, QUEUE, ROOT_QUEUE},
    settings::TeamSettings,
};
use crate::words::may_not_list;

#[derive(Default)]
pub(super) struct Sources {
    pub(super) settings: Vec<TeamSettings>,
    /// For each namespace that any matches: the positions in `settings` whose `namespaceSelector` does.
    pub(super) selected: FxHashMap<Text, Vec<usize>>,
    /// `None` for the mark of a kind that Berth may not list.
    pub(super) objects: BTreeMap<(Kind, Key), Option<Definition>>,
    /// The queue of each of Volcano's PodGroups that names one.
    pub(super) group_queues: FxHashMap<Key, Text>,
}

#[derive(Default)]
pub(super) struct Tree {
    /// Each comes after its parent.
    pub(super) teams: Vec<Team>,
    /// The team of each namespace and of each queue, and the state of the source that says so.
    pub(super) namespaces: FxHashMap<Text, (usize, State)>,
    pub(super) queues: FxHashMap<Text, (usize, State)>,
    pub(super) problems: Vec<String>,
}

/// Until [`Builder::finish`], the tree's teams are indexes into `definitions`.
#[derive(Default)]
struct Builder {
    definitions: Vec<Definition>,
    by_name: FxHashMap<Text, usize>,
    tree: Tree,
}

impl Tree {
    pub(super) fn of(sources: &Sources) -> Self {
        let mut builder = Builder::default();
        for settings in &sources.settings {
            let team = builder.add(&settings.definition());
            builder
                .tree
                .namespaces
                .extend(settings.namespaces.iter().map(|it| (it.clone(), (team, State::Open))));
        }
        for (namespace, teams) in sources.selected.iter().collect::<BTreeMap<_, _>>() {
            for &team in teams {
                let definition = builder.definitions[team].clone();
                builder.add_namespace(namespace, &definition);
            }
        }
        for kind in [ELASTIC_QUOTA, QUEUE] {
            for ((_, key), definition) in sources.objects.iter().filter(|((of, _), _)| *of == kind) {
                match definition {
                    None => builder.tree.problems.push(may_not_list(kind)),
                    Some(definition) if kind == ELASTIC_QUOTA => {
                        builder.add_namespace(&key.namespace, definition)
                    }
                    Some(_) if key.name == ROOT_QUEUE => {}
                    Some(definition) => {
                        let team = builder.add(definition);
                        builder.tree.queues.insert(key.name.clone(), (team, definition.state.clone()));
                    }
                }
            }
        }
        let groups = sources.group_queues.iter().map(|(group, queue)| (&group.namespace, queue));
        groups
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|(namespace, queue)| builder.check_group(namespace, queue));
        builder.finish()
    }
}

impl Builder {
    fn report(&mut self, definition: &Definition, problem: impl std::fmt::Display) {
        self.tree.problems.push(format!("{}: {problem}", definition.team.source));
    }

    /// Returns the team of that name, which an earlier source may have defined.
    fn add(&mut self, definition: &Definition) -> usize {
        let Team { name, source, guarantee, max, .. } = &definition.team;
        if let Some(&team) = self.by_name.get(name) {
            let first = self.definitions[team].team.source.clone();
            if first != *source {
                self.report(definition, format_args!("its pods join {first}, whose settings hold instead"));
            }
            return team;
        }
        let mut checked = definition.clone();
        if let State::Unreadable(_, cause) = &definition.state {
            self.report(definition, format_args!("it admits no pod, since it cannot be read: {cause}"));
        }
        if let Err(fault) = check_names(guarantee).and(check_names(max)) {
            self.report(definition, fault);
        }
        if let Some(resource) = above_max(guarantee, max) {
            self.report(
                definition,
                format_args!("its guarantee of {resource} is above its max, and counts as the max"),
            );
            let lowered =
                guarantee.quantities().map(|(name, it)| (name.clone(), max.get(name).unwrap_or(it).min(it)));
            checked.team.guarantee = lowered.collect::<BTreeMap<_, _>>().into();
        }
        self.by_name.insert(name.clone(), self.definitions.len());
        self.definitions.push(checked);
        self.definitions.len() - 1
    }

    fn add_namespace(&mut self, namespace: &Text, definition: &Definition) {
        match self.tree.namespaces.get(namespace).map(|&(team, _)| self.definitions[team].team.source.clone())
        {
            Some(first) if first == definition.team.source => {}
            Some(first) => self.report(
                definition,
                format_args!("it does not apply to the namespace {namespace}, which {first} has already"),
            ),
            None => {
                let team = self.add(definition);
                self.tree.namespaces.insert(namespace.clone(), (team, definition.state.clone()));
            }
        }
    }

    fn check_group(&mut self, namespace: &Text, queue: &Text) {
        if let (Some(&(first, _)), Some(&(named, _))) =
            (self.tree.namespaces.get(namespace), self.tree.queues.get(queue))
            && first != named
            && queue != "default"
        {
            let first = &self.definitions[first].team.source;
            self.tree.problems.push(format!(
                "Queue {queue}: it does not apply to the PodGroups of the namespace {namespace}, which {first} has already"
            ));
        }
    }

    /// Sets the parents, and puts each team after its own. A team that admits no pod passes that on to those below it.
    fn finish(self) -> Tree {
        let Self { definitions, by_name, mut tree } = self;
        let stated = |name: &Text| {
            definitions[*by_name.get(name)?].parent.as_ref().filter(|it| by_name.contains_key(*it))
        };
        let is_in_cycle = |name: &Text| {
            successors(stated(name), |it| stated(it)).take(MOST_TEAM_LEVELS).any(|it| it == name)
        };
        let parent_of = |name: &Text| stated(name).filter(|_| !is_in_cycle(name));
        let mut order = Vec::new();
        for (at, Definition { team, parent, .. }) in definitions.iter().enumerate() {
            let depth = match parent.as_ref().filter(|parent| !by_name.contains_key(*parent)) {
                Some(missing) => Err(format!("its parent {missing} does not exist")),
                None if is_in_cycle(&team.name) => check_ancestry(&team.name, stated),
                None => check_ancestry(&team.name, parent_of),
            };
            let depth = depth.unwrap_or_else(|cause| {
                tree.problems.push(format!("{}: {cause}, so it counts as having none", team.source));
                0
            });
            order.push((depth, at));
        }
        order.sort_unstable();
        let (mut positions, mut states) = (vec![0; order.len()], Vec::<&State>::new());
        for (depth, at) in order {
            let Definition { team, state, .. } = &definitions[at];
            let parent = parent_of(&team.name).filter(|_| depth > 0).map(|parent| positions[by_name[parent]]);
            positions[at] = tree.teams.len();
            tree.teams.push(Team { parent, ..team.clone() });
            states.push(parent.filter(|_| *state == State::Open).map_or(state, |parent| states[parent]));
        }
        for (team, state) in tree.namespaces.values_mut().chain(tree.queues.values_mut()) {
            *team = positions[*team];
            if *state == State::Open {
                state.clone_from(states[*team]);
            }
        }
        tree
    }
}
