//! Gives each unbound pod its turn, and carries out the planner's decisions at once.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use berth_engine::{Decision, Group, Move, Placed, Plan, Planner, TeamOrder};
use berth_model::{Key, Kind, Object, Pod};
use indicatif::ProgressBar;
use jiff::Timestamp;

use super::{
    objects::Objects,
    report::{Eviction, Fate, Row},
};
use crate::{output, views::status::skip_reason};

pub(super) struct Simulation<'a> {
    pub(super) planner: &'a mut Planner,
    pub(super) now: Timestamp,
    pub(super) objects: Objects,
    may_evict: bool,
    /// For a new pod of a rolling update, the old pod that leaves once it is placed.
    replaces: HashMap<Key, Key>,
    /// Those old pods. Nothing recreates one that is evicted first.
    outgoing: HashSet<Key>,
    /// Each turn is one pod or the members of one gang. The last part of the key counts the turns.
    queue: TeamOrder<(Reverse<i32>, bool, usize)>,
    turns: usize,
    /// The replacements of evicted pods that have no turn yet.
    replacements: Vec<Pod>,
    decided: HashMap<Key, Decided>,
    /// The pods in the order of their turns. One that had several is there more than once.
    order: Vec<Key>,
    evictions: Vec<Eviction>,
    /// The pods for which room has been made. None gets that twice, so evictions end.
    beneficiaries: HashSet<Key>,
    progress: ProgressBar,
}

/// The last decision on a pod.
struct Decided {
    /// As it was before it had a node.
    pod: Arc<Pod>,
    row: Row,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(
        planner: &'a mut Planner,
        now: Timestamp,
        objects: Objects,
        replaces: HashMap<Key, Key>,
        may_evict: bool,
    ) -> Self {
        Self {
            planner,
            now,
            objects,
            may_evict,
            outgoing: replaces.values().cloned().collect(),
            replaces,
            queue: TeamOrder::default(),
            turns: 0,
            replacements: Vec::new(),
            decided: HashMap::new(),
            order: Vec::new(),
            evictions: Vec::new(),
            beneficiaries: HashSet::new(),
            progress: output::progress("Placing", 0),
        }
    }

    /// Like [`Self::place`], but the refused pods try again after evictions, which may free more than was needed.
    pub(super) fn settle(&mut self, mut pods: Vec<Pod>) {
        loop {
            let before = self.beneficiaries.len();
            self.place(pods);
            if self.beneficiaries.len() == before {
                return;
            }
            let mut seen = HashSet::new();
            let decided =
                self.order.iter().filter(|&key| seen.insert(key)).filter_map(|key| self.decided.get(key));
            pods = decided.filter(|it| it.row.node.is_none()).map(|it| Pod::clone(&it.pod)).collect();
        }
    }

    /// Decides these pods, and the replacements of those that they evict.
    fn place(&mut self, pods: Vec<Pod>) {
        self.enqueue(pods);
        while self.take_next_turn() {
            let replacements = std::mem::take(&mut self.replacements);
            self.enqueue(replacements);
        }
    }

    /// Decides only these pods. The replacements of their victims wait for [`Self::place_replacements`].
    pub(super) fn place_ahead(&mut self, pods: Vec<Pod>) {
        self.enqueue(pods);
        while self.take_next_turn() {}
    }

    pub(super) fn place_replacements(&mut self) {
        let replacements = std::mem::take(&mut self.replacements);
        self.place(replacements);
    }

    fn take_next_turn(&mut self) -> bool {
        let Some(pods) = self.queue.pop(self.planner) else { return false };
        self.take_turn(pods.into_iter().map(Arc::unwrap_or_clone).collect());
        self.progress.inc(1);
        true
    }

    pub(super) fn row(&self, pod: &Key) -> Option<&Row> {
        self.decided.get(pod).map(|decided| &decided.row)
    }

    /// Takes a pod out of the report.
    pub(super) fn take_row(&mut self, pod: &Key) -> Option<Row> {
        self.decided.remove(pod).map(|decided| decided.row)
    }

    pub(super) fn fate(&self, evicted: &Key) -> Fate {
        self.row(evicted)
            .map_or(Fate::NotRecreated, |row| row.node.clone().map_or(Fate::Pending, Fate::PlacedOn))
    }

    /// Evicts a pod for a drain, and returns its replacement.
    pub(super) fn drain(&mut self, pod: &Pod) -> Option<Pod> {
        self.planner.delete(Kind::POD, &pod.key, self.now);
        self.objects.release_claims(pod, self.planner, self.now);
        self.replace(pod, "drain", None)
    }

    pub(super) fn finish(mut self) -> (Vec<Row>, Vec<Eviction>) {
        let mut evictions = std::mem::take(&mut self.evictions);
        for Eviction { namespace, name, fate, .. } in &mut evictions {
            *fate = self.fate(&Key::new(namespace.clone(), name.clone()));
        }
        let order = std::mem::take(&mut self.order);
        (order.iter().filter_map(|pod| self.take_row(pod)).collect(), evictions)
    }

    /// Each pod has its own turn, but a gang's members share that of the first.
    fn enqueue(&mut self, mut pods: Vec<Pod>) {
        pods.sort_by_key(|pod| Reverse(pod.spec.priority));
        let mut of_gang = HashMap::new();
        for pod in pods {
            let own = (Reverse(pod.spec.priority), !self.planner.is_needed_by_started_gang(&pod), self.turns);
            let turn = self.planner.gang_of(&pod).map_or(own, |gang| *of_gang.entry(gang).or_insert(own));
            self.queue.push(turn, Arc::new(pod));
            self.turns += usize::from(turn == own);
        }
        self.progress.set_length(self.turns as u64);
    }

    /// Schedules one pod, or the members of one gang.
    fn take_turn(&mut self, mut pods: Vec<Pod>) {
        // A pod that waits for a second turn may have been placed with its gang meanwhile.
        pods.retain(|pod| self.row(&pod.key).is_none_or(|row| row.node.is_none()));
        let keys: Vec<_> = pods.iter().map(|pod| pod.key.clone()).collect();
        for pod in pods {
            self.decided.remove(&pod.key);
            self.planner.apply(Object::Pod(Box::new(pod)), self.now);
        }
        let mut pods: Vec<_> =
            keys.iter().filter_map(|key| self.planner.cluster().pod(key).cloned()).collect();
        if let Some(gang @ Group::Gang(_)) =
            pods.iter().find(|pod| pod.needs_node()).map(|pod| self.planner.group_of(pod))
        {
            self.schedule(&gang);
            // The members that the gang's plan leaves out are decided afterwards, one by one.
            pods.sort_by_key(|pod| !self.decided.contains_key(&pod.key));
        }
        for pod in &pods {
            if let Some(message) = skip_reason(pod) {
                self.decided
                    .insert(pod.key.clone(), Decided { pod: pod.clone(), row: Row::refused(pod, message) });
            } else if !self.decided.contains_key(&pod.key) {
                self.schedule(&self.planner.group_of(pod));
            }
        }
        for pod in pods {
            if self.row(&pod.key).is_some_and(|row| row.node.is_some())
                && let Some(old) = self.replaces.get(&pod.key)
            {
                self.planner.delete(Kind::POD, old, self.now);
            }
            self.order.push(pod.key.clone());
        }
    }

    fn schedule(&mut self, group: &Group) {
        let refusal = match self.planner.decide(group, self.now) {
            Decision::Place(plan) => return self.assume(plan),
            Decision::Refuse(refusal) => refusal,
        };
        let is_new = |placed: &Placed| !self.beneficiaries.contains(&placed.pod.key);
        match refusal.preemption_plan().filter(|plan| self.may_evict && plan.placements.iter().any(is_new)) {
            Some(plan) => self.make_room(plan),
            None => {
                let message = refusal.to_string();
                group
                    .pods()
                    .iter()
                    .for_each(|pod| self.record(pod.clone(), Row::refused(pod, message.clone())));
            }
        }
    }

    fn assume(&mut self, plan: Plan) {
        self.planner.assume(&plan, self.now);
        plan.placements.into_iter().for_each(|placed| self.record(placed.pod.clone(), Row::placed(placed)));
    }

    fn record(&mut self, pod: Arc<Pod>, mut row: Row) {
        row.warnings.extend(self.planner.warnings(&pod));
        self.decided.insert(pod.key.clone(), Decided { pod, row });
    }

    /// Removes a plan's victims, places its pods, and moves the replacements that have a place.
    fn make_room(&mut self, plan: &Plan) {
        self.beneficiaries.extend(plan.placements.iter().map(|placed| placed.pod.key.clone()));
        self.planner.evict(plan, self.now);
        plan.awaits.iter().for_each(|pod| self.objects.release_claims(pod, self.planner, self.now));
        let mut placements = plan.placements.clone();
        for victim in &plan.evictions {
            let beside =
                plan.placements.iter().find(|placed| victim.node.as_ref() == Some(&placed.node_name));
            let beneficiary = beside.or(plan.placements.first()).map(|placed| &placed.pod.key);
            let replacement = self.replace(victim, plan.cause.name(), beneficiary);
            match (plan.moves.iter().find(|it| it.pod.key == victim.key), replacement) {
                // Its place was found with its claims as they are.
                (Some(Move { to, .. }), Some(pod)) => {
                    self.order.push(pod.key.clone());
                    placements.push(Placed { pod: Arc::new(pod), ..to.clone() });
                }
                (_, replacement) => {
                    self.objects.release_claims(victim, self.planner, self.now);
                    self.replacements.extend(replacement);
                }
            }
        }
        self.assume(Plan { placements, ..Plan::default() });
    }

    /// Records that a pod has left, and returns the pod that needs a node in its place.
    fn replace(&mut self, pod: &Pod, cause: &'static str, beneficiary: Option<&Key>) -> Option<Pod> {
        // A pod that was placed only here has not run. It loses its place, and nothing is evicted.
        if let Some(Decided { pod, .. }) = self.decided.remove(&pod.key) {
            return Some(Arc::unwrap_or_clone(pod));
        }
        let (Key { namespace, name }, node) = (pod.key.clone(), pod.node.clone().unwrap_or_default());
        let r#for = beneficiary.map(Key::to_string);
        self.evictions.push(Eviction { namespace, name, node, cause, r#for, fate: Fate::Pending });
        let is_recreated =
            pod.owner.is_some() && !pod.is_owned_by(&["Node"]) && !self.outgoing.contains(&pod.key);
        is_recreated.then(|| Planner::recreated(pod))
    }
}
