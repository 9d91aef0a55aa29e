//! What a placed pod holds: its record as far as that can be believed, and otherwise a guess from its request.
//!
//! Whoever may patch a pod can write its record. So a record counts for no more cards than the pod asks for, and
//! one that cannot be read costs the node only the pod's own request.

use std::{cmp::Reverse, iter};

use berth_engine::{CardShare, CardState, Problem};
use berth_model::{Amount, Pod, Role, Text, is_extended};

use super::{
    cards::{ContainerRequest, CoreUnit, Family, Memory, Pool, Slice, Slices, peak_by_card},
    limits::MAX_CONTAINERS,
    vendors::{FamilySpec, Record, Settings, Vendors},
};

/// How many of a pod's unknown resources are considered as a renamed count. Real pods have two or three.
const MAX_UNKNOWN_RESOURCES: usize = 16;

/// The kind of problem of a record that cannot be read.
pub(super) const UNREADABLE: &str = "unreadable_allocation";

/// What a pod holds of one family.
pub(super) struct Held {
    pub(super) family: Family,
    /// The pod's resources that may have made the kubelet call the plugin. Empty if the plugin has only one name.
    pub(super) counts: Vec<Text>,
    /// The percentage that it asks for over all cards, if its record has compute units instead.
    pub(super) asked_cores: Option<Amount>,
    cards: Cards,
}

enum Cards {
    /// The most that the pod can still use of each card at one time.
    Recorded(Slices),
    /// Each request, with what could be read of its part of the record.
    Guessed(Vec<(ContainerRequest, Slices)>),
}

/// What the pod holds of each family, and why a family's record is missing or not believed.
pub(super) fn read(pod: &Pod, vendors: &Vendors) -> (Vec<Held>, Vec<(Family, Problem)>) {
    let (mut held, mut problems, mut records) = (Vec::new(), Vec::new(), vendors.records(pod));
    for (family, containers) in vendors.assumed_requests(pod) {
        let record = records.iter().position(|it| it.family == family).map(|at| records.swap_remove(at));
        let has_units = family.spec().core_unit == CoreUnit::ComputeUnits;
        let asked_cores = has_units.then(|| ContainerRequest::peak_cores(&containers));
        let (cards, problem) = requested(pod, &family, containers, record);
        let counts = vendors.specs_of(&family).flat_map(FamilySpec::listed);
        let counts = counts.filter(|count| pod.spec.requests.amount(count) > 0).cloned().collect();
        problems.extend(problem.map(|problem| (family.clone(), problem)));
        held.push(Held { family, counts, asked_cores, cards });
    }

    // The pod asks for no count of the remaining families, unless the count was renamed after it started.
    let unknown = if records.is_empty() { Vec::new() } else { unknown_resources(pod, vendors) };
    for record in records {
        let (devices, has_configured_names) = (record.devices(), record.family.spec().hami_section.is_some());
        let counts = unknown.iter().filter(|&&(_, sum)| has_configured_names && sum >= devices as Amount);
        let counts: Vec<_> = counts.map(|&(name, _)| name.clone()).collect();
        let problem = problem_with(pod, &record, if counts.is_empty() { 0 } else { devices });
        problems.extend(problem.map(|problem| (record.family.clone(), problem)));
        if !counts.is_empty() {
            let cards = Cards::Recorded(peak(pod, by_container(pod, record.segments, &[])));
            held.push(Held { family: record.family, counts, asked_cores: None, cards });
        }
    }
    // Messages name the first family, which must not depend on the order of the vendors.
    held.sort_by(|a, b| a.family.chip.cmp(&b.family.chip));
    (held, problems)
}

/// The pod's extended resources that no vendor serves, each with its sum over all containers.
fn unknown_resources<'a>(pod: &'a Pod, vendors: &Vendors) -> Vec<(&'a Text, Amount)> {
    let names = pod.spec.requests.amounts().map(|(name, _)| name);
    let unknown = names.filter(|name| is_extended(name) && !vendors.serves(name, &Settings::default()));
    let amounts = |name| pod.spec.containers.iter().map(move |container| container.requests.amount(name));
    let with_sum = |name: &'a Text| (name, amounts(name).fold(0, Amount::saturating_add));
    unknown.take(MAX_UNKNOWN_RESOURCES).map(with_sum).collect()
}

fn requested(
    pod: &Pod,
    family: &Family,
    containers: Vec<ContainerRequest>,
    record: Option<Record>,
) -> (Cards, Option<Problem>) {
    let Some(record) = record else {
        let text = format!("pod {} asks for {family} cards but has no record of which it holds", pod.key);
        return (guessed(pod, containers, Vec::new()), Some(Problem { kind: "unrecorded_pod", text }));
    };
    // Numbered cores may be spread over as many cards as there are cores.
    let spreads = family.spec().core_unit == CoreUnit::Numbered;
    let most_cards = |it: &ContainerRequest| it.cards.max(if spreads { it.cores as usize } else { 0 });
    let asked = containers.iter().map(most_cards).fold(0, usize::saturating_add);
    let problem = problem_with(pod, &record, asked);
    let segments = by_container(pod, record.segments, &containers);
    if problem.is_none() {
        return (Cards::Recorded(peak(pod, segments)), None);
    }
    let mut unowned = segments.iter().filter(|it| it.container.is_none()).flat_map(|it| &it.shares).cloned();
    let part = |asking: &ContainerRequest| match segments.iter().find(|it| it.container == Some(asking.index))
    {
        Some(own) => own.shares.clone(),
        None => unowned.by_ref().take(asking.cards).collect(),
    };
    let named = containers.iter().take(MAX_CONTAINERS).map(part).collect();
    (guessed(pod, containers, named), problem)
}

/// Why the record of a pod that asks for `asked` cards is not believed.
fn problem_with(pod: &Pod, record: &Record, asked: usize) -> Option<Problem> {
    if let Some(text) = record.fault.clone() {
        return Some(Problem { kind: UNREADABLE, text });
    }
    let (pod, family, devices) = (&pod.key, &record.family, record.devices());
    (devices > asked).then(|| Problem {
        kind: "unrequested_card",
        text: format!("pod {pod} asks for {asked} of the {family} cards, but its record lists {devices}"),
    })
}

/// One container's devices in a record.
struct Segment {
    /// The container's index, if it is known.
    container: Option<usize>,
    /// `App` for an unknown container, so that its devices are added to the others.
    role: Role,
    shares: Slices,
}

/// The segments that have devices. A record has a segment for every container, or only for those that are `asking`.
/// In any other record the containers are unknown: a scheduler that ignored init containers wrote it.
fn by_container(pod: &Pod, segments: Vec<Slices>, asking: &[ContainerRequest]) -> Vec<Segment> {
    let has_all = segments.len() == pod.spec.containers.len();
    let has_asking = segments.iter().filter(|shares| !shares.is_empty()).count() == asking.len();
    let segment = |(nth, (at, shares)): (usize, (usize, Slices))| match (has_all, has_asking) {
        (true, _) => Segment { container: Some(at), role: pod.spec.containers[at].role, shares },
        (_, true) => Segment { container: Some(asking[nth].index), role: asking[nth].role, shares },
        _ => Segment { container: None, role: Role::App, shares },
    };
    segments
        .into_iter()
        .enumerate()
        .filter(|(_, shares)| !shares.is_empty())
        .enumerate()
        .map(segment)
        .collect()
}

/// The most that the pod can still use of each card.
fn peak(pod: &Pod, segments: Vec<Segment>) -> Slices {
    let slices = |it: Segment| it.shares.into_iter().map(move |(id, slice)| (it.role, id, slice));
    let is_held = |(role, _, slice): &(Role, Text, Slice)| slice.is_instance || pod.may_still_run(*role);
    peak_by_card(segments.into_iter().flat_map(slices).filter(is_held))
}

fn guessed(pod: &Pod, containers: Vec<ContainerRequest>, named: Vec<Slices>) -> Cards {
    let named = named.into_iter().chain(iter::repeat(Vec::new()));
    let mut containers: Vec<_> = containers.into_iter().zip(named).collect();
    containers.retain(|(container, _)| pod.may_still_run(container.role));
    // The guess is made again at each change on the node, so its cost must not grow with the pod.
    if containers.len() > MAX_CONTAINERS {
        let slot = CardShare { slots: 1, ..CardShare::default() };
        let at_once = peak_by_card(containers.iter().map(|(it, _)| (it.role, (), it.on_all_cards(slot))));
        let cards = at_once.iter().map(|(_, slice)| slice.share.slots).sum();
        containers = vec![(ContainerRequest::new(0, Role::App, cards, Memory::WHOLE, 0), Vec::new())];
    }
    Cards::Guessed(containers)
}

impl Held {
    pub(super) fn is_guess(&self) -> bool {
        matches!(self.cards, Cards::Guessed(_))
    }

    /// Whether it is a guess with no card's id to go by.
    pub(super) fn names_no_card(&self) -> bool {
        matches!(&self.cards, Cards::Guessed(containers) if containers.iter().all(|(_, named)| named.is_empty()))
    }

    /// Empty for a guess.
    pub(super) fn recorded(&self) -> &[(Text, Slice)] {
        match &self.cards {
            Cards::Recorded(shares) => shares,
            Cards::Guessed(_) => &[],
        }
    }

    /// The guessed shares, by the cards' positions. A guess prefers the cards that the record names, then those
    /// with room for the pod, then those in service, then those with the most free memory.
    pub(super) fn guess(&self, pool: &Pool) -> Vec<(usize, Slice)> {
        let Cards::Guessed(containers) = &self.cards else { return Vec::new() };
        let mut by_room: Vec<_> = (0..pool.cards.len()).collect();
        let mut free: Vec<_> = pool.cards.iter().map(|card| card.total.minus(card.used)).collect();
        let mut shares = Vec::new();
        for (container, named) in containers {
            let mut container = container.clone();
            if let Some(resize) = self.family.spec().rules.resize {
                resize(&mut container, pool);
            }
            let recorded = |at: usize| named.iter().find(|(id, _)| *id == pool.cards[at].id).map(|it| it.1);
            by_room.sort_by_cached_key(|&at| {
                let card = &pool.cards[at];
                let lacks_room = container.share_of(card).exceeds(free[at]);
                (
                    recorded(at).is_none(),
                    lacks_room,
                    card.state != CardState::Usable,
                    Reverse(free[at].memory),
                )
            });
            for &at in by_room.iter().take(container.cards) {
                let recorded = recorded(at).unwrap_or_default();
                let share = container.share_of(&pool.cards[at]).max(recorded.share);
                if container.role != Role::Init {
                    free[at] = free[at].minus(share);
                }
                shares.push((
                    container.role,
                    at,
                    Slice { share, tags: recorded.tags | container.tags, ..recorded },
                ));
            }
        }
        peak_by_card(shares)
    }
}
