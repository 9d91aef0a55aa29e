//! The protocol of FGD's paper: shuffle the pods, submit them one by one, and record how much is allocated.

use fastrand::Rng;

use super::world::{Contender, Host, Placement, Request};

/// Demand is submitted up to this percentage of the cluster's cards.
pub(super) const FINAL_LOAD: usize = 130;
/// With departures, demand is submitted up to this, and the result is the mean from [`FINAL_LOAD`] on.
const FINAL_LOAD_WITH_DEPARTURES: usize = 200;

#[derive(Clone)]
pub(super) struct Workload {
    pub(super) hosts: Vec<Host>,
    pub(super) pods: Vec<Request>,
    pub(super) order: Order,
    /// Whether Berth is shown cards of their real sizes, and Deployments that ask for percentages of them.
    pub(super) in_percent: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Shuffled,
    /// Of the pods that make up 100% load, the smaller half arrives first.
    SmallFirst,
    /// Whenever more than the whole cluster is asked for, pods chosen at random end.
    WithDepartures,
}

enum Step<'a> {
    Arrive(&'a Request),
    /// Ends the pod with this arrival number.
    Depart(usize),
}

/// One seed's sequence, which every contender gets.
pub(super) struct Run<'a> {
    pub(super) hosts: Vec<Host>,
    steps: Vec<Step<'a>>,
    order: Order,
}

/// The allocation ratio by load, both in percent.
pub(super) struct Curve {
    pub(super) by_load: Vec<f64>,
    /// At 100% load, or in the steady state if pods depart.
    pub(super) result: f64,
}

impl Workload {
    pub(super) fn run(&self, seed: u64) -> Run<'_> {
        let mut rng = Rng::with_seed(seed);
        let capacity: i64 = self.hosts.iter().map(Host::card_memory).sum();
        let load = if self.order == Order::WithDepartures { FINAL_LOAD_WITH_DEPARTURES } else { FINAL_LOAD };
        let mut pods = self.tuned(capacity * load as i64 / 100, &mut rng);
        if self.order == Order::SmallFirst {
            let count = pods.len() * 100 / load;
            pods[..count].sort_by_key(|pod| pod.demand());
            pods[..count].chunks_mut(count.div_ceil(2)).for_each(|half| rng.shuffle(half));
        }
        let mut hosts = self.hosts.clone();
        rng.shuffle(&mut hosts);

        let (mut steps, mut alive, mut asked) = (Vec::new(), Vec::new(), 0);
        for (number, pod) in pods.iter().enumerate() {
            steps.push(Step::Arrive(pod));
            alive.push(number);
            asked += pod.demand();
            while self.order == Order::WithDepartures && asked > capacity {
                let leaver = alive.swap_remove(rng.usize(..alive.len()));
                asked -= pods[leaver].demand();
                steps.push(Step::Depart(leaver));
            }
        }
        Run { hosts, steps, order: self.order }
    }

    fn tuned(&self, target: i64, rng: &mut Rng) -> Vec<&Request> {
        let mut pods: Vec<_> = self.pods.iter().collect();
        rng.shuffle(&mut pods);
        let mut demand: i64 = pods.iter().map(|pod| pod.demand()).sum();
        if demand > target {
            while demand > target {
                demand -= pods.remove(rng.usize(..pods.len())).demand();
            }
            return pods;
        }
        loop {
            let pod = &self.pods[rng.usize(..self.pods.len())];
            // The paper's test counts one card of the pod, and its sum counts all.
            if demand + pod.share.memory > target {
                return pods;
            }
            demand += pod.demand();
            pods.push(pod);
        }
    }
}

impl Run<'_> {
    /// # Panics
    /// If the contender overbooks a node, or drops a pod that fits.
    pub(super) fn play(&self, contender: &mut dyn Contender) -> Curve {
        let mut hosts = self.hosts.clone();
        let capacity = hosts.iter().map(Host::card_memory).sum::<i64>() as f64;
        let (mut arrived, mut allocated) = (0, 0);
        let mut pods = Vec::<(&Request, Option<Placement>)>::new();
        let mut records = Vec::new();
        for step in &self.steps {
            match *step {
                Step::Arrive(request) => {
                    let placement = contender.place(pods.len(), request, &hosts);
                    if let Some(Placement { host, cards }) = &placement {
                        let host = &mut hosts[*host];
                        let has_cards = host.cards_for(request).filter(|at| cards.contains(at)).count();
                        let is_sound = host.fits(request) && [has_cards, cards.len()] == [request.cards; 2];
                        assert!(is_sound, "{request:?} was put on the cards {cards:?} of {host:?}");
                        host.book(request, cards, 1);
                        allocated += request.demand();
                    } else {
                        assert!(
                            !hosts.iter().any(|host| host.fits(request)),
                            "{request:?} fits, but was dropped"
                        );
                    }
                    arrived += request.demand();
                    records.push([arrived, allocated].map(|amount| 100.0 * amount as f64 / capacity));
                    pods.push((request, placement));
                }
                Step::Depart(number) => {
                    if let (request, Some(Placement { host, cards })) = &pods[number] {
                        hosts[*host].book(request, cards, -1);
                        allocated -= request.demand();
                        contender.depart(number, *host, &hosts);
                    }
                }
            }
        }
        // In a small cluster, one large pod can step over several percent.
        let at = |load: usize| {
            let near = |reach| mean_ratio(&records, |other| (other.round() as usize).abs_diff(load) <= reach);
            (0..FINAL_LOAD).find_map(near).expect("some pod arrives")
        };
        let steady =
            mean_ratio(&records, |load| self.order == Order::WithDepartures && load >= FINAL_LOAD as f64);
        Curve { by_load: (0..=FINAL_LOAD).map(at).collect(), result: steady.unwrap_or_else(|| at(100)) }
    }
}

fn mean_ratio(records: &[[f64; 2]], counts: impl Fn(f64) -> bool) -> Option<f64> {
    let ratios: Vec<_> = records.iter().filter(|[load, _]| counts(*load)).map(|[_, ratio]| ratio).collect();
    (!ratios.is_empty()).then(|| ratios.iter().copied().sum::<f64>() / ratios.len() as f64)
}
