//! A small random cluster, and an exhaustive search of it that shares no code with the engine.

use berth_e2e::{node, pod};
use fastrand::Rng;
use serde_json::{Value, json};

pub(crate) const RECORD: &str = "hami.io/vgpu-devices-allocated";
const CPUS: i64 = 8;
const CARD_MIB: i64 = 16_000;
const MOST_RUNNING: usize = 9;
/// The waiting pods' priority.
const URGENT: i32 = 50;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    cpus: i64,
    /// Of one card. Zero for a pod that needs none.
    mib: i64,
}

/// A node, and a card of it.
pub(crate) type Place = (usize, usize);

#[derive(Clone, Debug)]
pub(crate) struct Running {
    pub(crate) request: Request,
    place: Place,
    priority: i32,
}

/// What each node has free: its CPUs, and each card's memory.
#[derive(Clone, Debug)]
pub(crate) struct Free(Vec<(i64, Vec<i64>)>);

impl Free {
    /// Takes the room whether or not it is there, and returns whether it was.
    pub(crate) fn take(&mut self, request: Request, (node, card): Place) -> bool {
        self.add(request, (node, card), -1);
        let (cpus, cards) = &self.0[node];
        *cpus >= 0 && (request.mib == 0 || cards.get(card).is_some_and(|&free| free >= 0))
    }

    fn add(&mut self, request: Request, (node, card): Place, sign: i64) {
        self.0[node].0 += sign * request.cpus;
        self.0[node].1.get_mut(card).into_iter().for_each(|free| *free += sign * request.mib);
    }
}

#[derive(Debug)]
pub(crate) struct Case {
    /// Each node's number of cards. Nodes with an even number are in one rack, and the others in another.
    cards: Vec<usize>,
    pub(crate) running: Vec<Running>,
    pub(crate) waiting: Vec<Request>,
    pub(crate) minimum: usize,
    pub(crate) needs_one_rack: bool,
    /// Whether victims must find another place. Otherwise they are preempted.
    pub(crate) is_move: bool,
}

impl Case {
    pub(crate) fn new(seed: u64, is_move: bool) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let cards: Vec<_> = (0..rng.usize(2..=4)).map(|_| rng.usize(..=2)).collect();
        let request = |rng: &mut Rng, most: i64| Request {
            cpus: rng.i64(1..=most),
            mib: if rng.u8(..3) == 0 { 0 } else { 2000 * rng.i64(1..=most) },
        };
        let size = if rng.u8(..3) == 0 && is_move { 1 } else { rng.usize(2..=4 - usize::from(is_move)) };
        let (first, are_alike) = (request(rng, 7), rng.bool());
        let waiting = (0..size).map(|_| if are_alike { first } else { request(rng, 7) }).collect();
        let minimum = size - usize::from(size > 2 && rng.u8(..4) == 0);
        let needs_one_rack = size > 1 && rng.u8(..4) == 0;
        let mut case = Self { cards, running: Vec::new(), waiting, minimum, needs_one_rack, is_move };
        for _ in 0..if is_move { MOST_RUNNING } else { 3 * MOST_RUNNING } {
            let (request, place) =
                (request(rng, if is_move { 3 } else { 5 }), (rng.usize(..case.cards.len()), rng.usize(..2)));
            let lower = if is_move { [URGENT; 2] } else { [0, 10] };
            let priority = [lower[0], lower[0], lower[0], lower[0], lower[1], 100][rng.usize(..6)];
            if case.running.len() < MOST_RUNNING && case.free_without(0).take(request, place) {
                case.running.push(Running { request, place, priority });
            }
        }
        case
    }

    /// A set of running pods is a mask of their positions.
    pub(crate) fn free_without(&self, victims: u32) -> Free {
        let mut free = Free(self.cards.iter().map(|&cards| (CPUS, vec![CARD_MIB; cards])).collect());
        let staying = self.running.iter().enumerate().filter(|(at, _)| victims >> at & 1 == 0);
        staying.for_each(|(_, pod)| free.add(pod.request, pod.place, -1));
        free
    }

    pub(crate) fn may_take(&self, victims: u32) -> bool {
        self.running.iter().enumerate().all(|(at, pod)| victims >> at & 1 == 0 || pod.priority <= URGENT)
    }

    pub(crate) fn has_room_without(&self, victims: u32) -> bool {
        let moved = self.running.iter().enumerate().filter(|(at, _)| self.is_move && victims >> at & 1 == 1);
        let moved: Vec<_> = moved.map(|(_, pod)| (pod.request, None)).collect();
        let racks = if self.needs_one_rack { &[Some(0), Some(1)][..] } else { &[None] };
        let mut choices =
            (0..1_u32 << self.waiting.len()).filter(|it| it.count_ones() as usize == self.minimum);
        choices.any(|chosen| {
            racks.iter().any(|&rack| {
                let members = self.waiting.iter().enumerate().filter(|(at, _)| chosen >> at & 1 == 1);
                let pods: Vec<_> =
                    members.map(|(_, &request)| (request, rack)).chain(moved.iter().copied()).collect();
                fit(&mut self.free_without(victims), &pods)
            })
        })
    }

    pub(crate) fn fewest_victims(&self) -> Option<u32> {
        let mut sets: Vec<_> = (0..1_u32 << self.running.len()).filter(|&it| self.may_take(it)).collect();
        sets.sort_by_key(|it| it.count_ones());
        // If the largest set does not make room, none does.
        sets.last().filter(|&&all| self.has_room_without(all))?;
        sets.into_iter().find(|&it| self.has_room_without(it)).map(u32::count_ones)
    }

    /// Nodes, their cards and pods are named by a letter and their position.
    pub(crate) fn manifests(&self) -> Vec<Value> {
        let machine = |(at, &cards): (usize, &usize)| {
            let card = |id| json!({"id": format!("c{id}"), "index": id, "count": 20, "devmem": CARD_MIB, "devcore": 100, "health": true});
            let machine = node(&format!("n{at}")).cpu(&CPUS.to_string()).label("rack", &(at % 2).to_string());
            let registration = Value::from_iter((0..cards).map(card)).to_string();
            match cards {
                0 => machine.into(),
                _ => machine
                    .resource("nvidia.com/gpu", "40")
                    .annotation("hami.io/node-nvidia-register", &registration)
                    .into(),
            }
        };
        let asking = |name: String, Request { cpus, mib }| match pod(&name).cpu(&cpus.to_string()) {
            pod if mib == 0 => pod,
            pod => pod.resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &mib.to_string()),
        };
        let running = self.running.iter().enumerate().map(|(at, &Running { request, place: (node, card), priority })| {
            let owner = json!({"kind": "ReplicaSet", "name": format!("r{at}"), "controller": true});
            let record = (request.mib > 0).then(|| format!("c{card},NVIDIA,{},0:;", request.mib));
            let metadata = json!({"uid": format!("r{at}"), "ownerReferences": [owner], "annotations": {RECORD: record}});
            let pod = asking(format!("r{at}"), request).priority(priority).on(&format!("n{node}"));
            pod.with(json!({"metadata": metadata, "status": {"phase": "Running"}})).into()
        });
        let waiting = self.waiting.iter().enumerate().map(|(at, &request)| {
            let labels = (self.waiting.len() > 1).then(|| {
                json!({"pod-group.scheduling.sigs.k8s.io/name": "job", "pod-group.scheduling.sigs.k8s.io/min-available": self.minimum.to_string()})
            });
            let annotations = json!({"kueue.x-k8s.io/podset-required-topology": self.needs_one_rack.then_some("rack")});
            let metadata = json!({"labels": labels, "annotations": annotations});
            asking(format!("w{at}"), request).priority(URGENT).with(json!({"metadata": metadata})).into()
        });
        self.cards.iter().enumerate().map(machine).chain(running).chain(waiting).collect()
    }
}

/// Tries every place for each pod, in its rack if it has one.
fn fit(free: &mut Free, pods: &[(Request, Option<usize>)]) -> bool {
    let Some((&(request, rack), rest)) = pods.split_first() else { return true };
    let nodes = (0..free.0.len()).filter(|node| rack.is_none_or(|rack| node % 2 == rack));
    let mut places =
        nodes.flat_map(|node| (0..if request.mib == 0 { 1 } else { 2 }).map(move |card| (node, card)));
    places.any(|place| {
        let fits = free.take(request, place) && fit(free, rest);
        free.add(request, place, 1);
        fits
    })
}
