//! Pods with several containers: the search finds a way to place them whenever there is one.

use berth_engine::{CardShare, WaitVerdict};
use berth_model::{Amount, Role};
use fastrand::Rng;
use serde_json::Value;

use super::{ALLOCATED, card, container, gpu_node, running, slice, world};
use crate::{
    devices::cards::{
        Card, CardPolicy, CardRequest, ContainerRequest, Family, Lack, Memory, Policy, Pool, SearchBudget,
        choose, fits,
    },
    testing::{Manifest, World, pod},
};

fn pool(cards: impl IntoIterator<Item = Card>) -> Pool {
    let numbered = |(card, index)| Card { index, ..card };
    Pool { cards: cards.into_iter().zip(0..).map(numbered).collect(), ..Pool::default() }
}

fn request(containers: Vec<ContainerRequest>) -> CardRequest {
    CardRequest { containers, ..CardRequest::new(&Family::default(), &"gpu".into(), Policy::default()) }
}

/// The cards' use once the container has started on `cards`, or `None` if HAMi's rules forbid that.
fn start(
    pool: &Pool,
    request: &CardRequest,
    used: &[CardShare],
    at: usize,
    cards: &[usize],
) -> Option<Vec<CardShare>> {
    let (container, mut after) = (&request.containers[at], used.to_vec());
    for &at in cards {
        let (card, before) = (&pool.cards[at], used[at]);
        let with = before.plus(container.share_of(card));
        let is_forbidden = with.exceeds(card.total)
            || before.cores == card.total.cores
            || (container.cores == 100 && card.total.cores == 100 && before.slots > 0)
            || (request.selector.one_numa_node && card.numa != pool.cards[cards[0]].numa);
        if is_forbidden {
            return None;
        }
        after[at] = if container.role == Role::Init { before } else { with };
    }
    Some(after)
}

fn fits_by_brute_force(pool: &Pool, request: &CardRequest, used: &[CardShare], at: usize) -> bool {
    let Some(container) = request.containers.get(at) else { return true };
    let sets = (0..1u32 << pool.cards.len()).filter(|set| set.count_ones() as usize == container.cards);
    sets.map(|set| (0..pool.cards.len()).filter(|card| set >> card & 1 == 1).collect::<Vec<_>>())
        .filter_map(|cards| start(pool, request, used, at, &cards))
        .any(|used| fits_by_brute_force(pool, request, &used, at + 1))
}

fn random_case(rng: &mut Rng) -> (Pool, CardRequest) {
    let card = |_| {
        let total = CardShare { slots: rng.i64(3..=6), memory: [12, 12, 16][rng.usize(..3)], cores: 100 };
        let used = CardShare { slots: 1, memory: rng.i64(1..=6), cores: 25 * rng.i64(0..=2) };
        let used = if rng.bool() { used } else { CardShare::default() };
        Card {
            total,
            used,
            numa: rng.i32(0..2),
            has_mutex_pod: used.slots > 0 && rng.bool(),
            ..Card::default()
        }
    };
    let cards: Vec<_> = (0..4).map(card).collect();
    let pool = pool(cards.into_iter().take(rng.usize(2..=4)));
    let (count, before_apps) = (rng.usize(2..=7), rng.usize(..3));
    let container = |at| {
        let role = if at < before_apps { [Role::Init, Role::Sidecar][rng.usize(..2)] } else { Role::App };
        let memory = if rng.u8(..8) == 0 { Memory::Percent(50) } else { Memory::Fixed(rng.i64(1..=9)) };
        let cores = [0, 0, 0, 0, 25, 25, 50, 50, 100][rng.usize(..9)];
        ContainerRequest::new(at, role, [1, 1, 1, 2][rng.usize(..4)], memory, cores)
    };
    let mut request = request((0..count).map(container).collect());
    request.selector.one_numa_node = rng.u8(..4) == 0;
    (pool, request)
}

#[test]
fn a_pod_is_placed_exactly_when_brute_force_finds_a_way() {
    let mut outcomes = [0; 2];
    for seed in 0..4000 {
        let (pool, request) = random_case(&mut Rng::with_seed(seed));
        let used: Vec<_> = pool.cards.iter().map(|card| card.used).collect();
        let expected = fits_by_brute_force(&pool, &request, &used, 0);
        let verdict = fits(&pool, &request, &SearchBudget::full());
        assert_eq!(verdict.is_ok(), expected, "seed {seed}");
        assert!(!verdict.is_err_and(|miss| miss.lack == Lack::FinishedSearch), "seed {seed}");

        let choice = choose(&pool, &request, CardPolicy::Spread, &|_, _| Vec::new());
        assert_eq!(choice.is_some(), expected, "seed {seed}");
        choice.iter().flatten().enumerate().fold(used, |used, (at, cuts)| {
            let cards = &Vec::from_iter(cuts.iter().map(|cut| cut.card));
            let is_distinct = cards.iter().enumerate().all(|(at, card)| !cards[..at].contains(card));
            assert!(is_distinct && cards.len() == request.containers[at].cards, "seed {seed}");
            start(&pool, &request, &used, at, cards).unwrap_or_else(|| panic!("seed {seed}"))
        });
        outcomes[usize::from(expected)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "too easy or too hard: {outcomes:?}");
}

/// Cuts the free memory of eight unequal cards into containers, so that they fit with nothing to spare.
#[test]
fn containers_that_fill_eight_cards_exactly_are_placed_in_any_order() {
    for (seed, (per_card, unit)) in
        [(2, 1), (2, 1000), (3, 1000), (4, 1000)].into_iter().cycle().take(100).enumerate()
    {
        let (mut rng, mut sizes) = (Rng::with_seed(seed as u64), Vec::new());
        let card = |_| {
            let own: Vec<Amount> = (0..per_card).map(|_| unit * rng.i64(1000 / unit..=9000 / unit)).collect();
            let used = CardShare { slots: 1, memory: 40_000 - own.iter().sum::<Amount>(), cores: 0 };
            sizes.extend(own);
            Card { total: CardShare { slots: 10, memory: 40_000, cores: 100 }, used, ..Card::default() }
        };
        let pool = pool((0..8).map(card));
        rng.shuffle(&mut sizes);
        let container = |(at, &size)| ContainerRequest::new(at, Role::App, 1, Memory::Fixed(size), 0);
        let request = request(sizes.iter().enumerate().map(container).collect());
        assert_eq!(fits(&pool, &request, &SearchBudget::full()), Ok(()), "seed {seed}");
    }
}

fn with_containers(sizes: impl IntoIterator<Item = u32>) -> Manifest {
    pod("a").spec("containers", sizes.into_iter().map(|mib| container("app", mib)).collect::<Value>())
}

const EIGHT: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

#[test]
fn small_containers_that_come_first_leave_room_for_the_large_ones() {
    let mut world = world(&EIGHT);
    world.place(with_containers((1..=8).chain(8..=15).map(|size| 1000 * size)));
    world.refuses(slice("b", 1), "the most free is 0 MiB");
}

#[test]
fn one_large_container_too_many_is_a_shortage_whatever_the_cards_hold() {
    let resident = |(id, mib): (&&str, u32)| {
        running(slice(id, mib), "n1").annotation(ALLOCATED, &format!("{id},NVIDIA,{mib},0:;"))
    };
    let node = gpu_node("n1", EIGHT.map(|id| card(id, Value::Null)));
    let mut world = World::new(EIGHT.iter().zip(1..).map(resident).chain([node]));
    world.refuses(with_containers((100..108).chain(9000..9009)), "had no room on their cards for all");
}

/// The sizes are even and add up to more than the cards hold in even amounts, which no bound of the search sees.
#[test]
fn a_search_that_is_cut_off_says_so_and_claims_no_shortage() {
    let odd = serde_json::json!({"devmem": 16001});
    let mut world = World::new([gpu_node("n1", EIGHT.map(|id| card(id, odd.clone())))]);
    let sizes: Vec<_> = (0..39).map(|at| 2800 + 20 * at).collect();
    let last = 8 * 16000 + 2 - sizes.iter().sum::<u32>();
    let pod = with_containers(sizes.into_iter().chain([last]));
    let refusal = world.explain(pod.clone()).refusal.unwrap();
    assert_eq!(world.planner.diagnose(pod.to_pod(), &refusal, world.now).wait_verdict, WaitVerdict::Unknown);
    let message = refusal.to_string();
    assert!(
        message.contains("the search for its 40 containers was cut off, so the pod may fit"),
        "{message}"
    );
    assert!(!message.contains("insufficient"), "{message}");
}

#[test]
fn topology_aware_takes_a_set_that_no_other_outscores() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (size, total) = (rng.usize(3..=9), CardShare { slots: 1, memory: 1, cores: 1 });
        let count = rng.usize(2..size);
        let links = |from| (0..size).map(|to| if from == to { 0 } else { rng.i32(1..60) }).collect();
        let pool = pool((0..size).map(links).map(|links| Card { total, links, ..Card::default() }));
        let score = |set: &[usize]| -> i32 {
            set.iter().map(|&from| set.iter().map(|&to| pool.cards[from].links[to]).sum::<i32>()).sum()
        };
        let sets = (0..1u32 << size).filter(|set| set.count_ones() as usize == count);
        let best = sets.map(|set| score(&Vec::from_iter((0..size).filter(|at| set >> at & 1 == 1)))).max();
        let request = request(vec![ContainerRequest::new(0, Role::App, count as Amount, Memory::WHOLE, 0)]);
        let choice = choose(&pool, &request, CardPolicy::TopologyAware, &|_, _| Vec::new()).unwrap();
        let cards: Vec<_> = choice[0].iter().map(|cut| cut.card).collect();
        assert_eq!((cards.len(), Some(score(&cards))), (count, best), "seed {seed}");
    }
}
