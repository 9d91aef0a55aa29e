//! The deterministic fault simulation: the real engine and plugins against a model of a cluster.
//!
//! ```text
//! actions ─► cluster: server ◄─► kubelets, device plugins
//!                    │    ▲
//!              watches    writes        invariants check all of it
//!                    ▼    │
//!           scheduler: the engine
//! ```
//!
//! `BERTH_FAULT_SEEDS` picks other seeds: a range such as `0..100000`, or one seed, whose log is printed.

mod actions;
mod cluster;
mod invariants;
mod planted;
mod scheduler;
mod state;
mod world;

use std::{num::NonZeroUsize, ops::Range, panic::catch_unwind, thread};

use state::Fault;
use world::{Counts, World};

const SEEDS: Range<u64> = 0..1400;

/// Later seeds that reach a case which none of those does.
const RARE_SEEDS: [u64; 6] = [
    1693,  // The first choice of victim is a covered pod of the newcomer's own team.
    11020, // A gang's first member takes a MIG instance, whose geometry rules out the others.
    11075, // A claim is freed, and a covered pod need no longer be the victim.
    45433, // A member's Binding fails while pods are being evicted for another.
    57081, // A move takes a team below its guarantee.
    57251, // A claim is still reserved for an earlier pod of the same name.
];

fn chosen_seeds() -> Option<Range<u64>> {
    berth_e2e::seeds_in("BERTH_FAULT_SEEDS")
}

/// Runs the seeds. Returns how often each fault and milestone occurred, and a line for each seed that failed.
fn run(seeds: impl Iterator<Item = u64>, keeps_log: bool) -> (Counts, Vec<String>) {
    let (mut totals, mut failures) = (Counts::new(), Vec::new());
    for seed in seeds {
        let Ok(result) = catch_unwind(|| World::new(seed, None, keeps_log).run()) else {
            failures.push(format!("seed {seed}: panicked"));
            continue;
        };
        result.log.iter().for_each(|line| println!("{line}"));
        result.totals.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
        failures.extend(result.violation.map(|violation| format!("seed {seed}: {violation}")));
    }
    (totals, failures)
}

#[test]
fn every_invariant_holds_under_every_fault() {
    let seeds = chosen_seeds().unwrap_or(SEEDS);
    let (count, threads) =
        (seeds.clone().count(), thread::available_parallelism().map_or(1, NonZeroUsize::get));
    let (mut totals, mut failures) = (Counts::new(), Vec::new());
    thread::scope(|scope| {
        let share = |first| seeds.clone().skip(first).step_by(threads);
        let shares: Vec<_> =
            (0..threads).map(share).map(|seeds| scope.spawn(move || run(seeds, count == 1))).collect();
        for (counts, failed) in shares.into_iter().map(|share| share.join().unwrap()) {
            counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
            failures.extend(failed);
        }
    });
    println!("{count} seeds: {totals:#?}");
    assert!(
        failures.is_empty(),
        "{} of {count} seeds failed; BERTH_FAULT_SEEDS=<seed> prints one's log\n{}",
        failures.len(),
        failures[..failures.len().min(30)].join("\n")
    );
    if count >= SEEDS.count() {
        let faults = Fault::ALL.map(|fault| format!("{fault:?}"));
        for what in faults.iter().map(String::as_str).chain(world::MILESTONES) {
            assert!(totals.get(what).is_some_and(|&count| count >= 10), "{what} hardly ever happened");
        }
    }
}

#[test]
fn no_rare_case_breaks_an_invariant() {
    assert_eq!(run(RARE_SEEDS.into_iter(), false).1, [""; 0]);
}

#[test]
fn a_seed_gives_the_same_log_every_time() {
    let log = |seed| World::new(seed, None, true).run().log;
    for seed in 0..5 {
        assert_eq!(log(seed), log(seed));
    }
    assert_ne!(log(0), log(1));
}
