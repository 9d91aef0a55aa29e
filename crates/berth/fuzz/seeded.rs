//! A few mutants of each seed, the same on every run.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use fastrand::Rng;

use super::{NewTarget, TARGETS};

const MUTANTS_OF_EACH_TARGET: usize = 200;

const EXTREMES: [&str; 10] = [
    "0",
    "-1",
    "256",
    "9999",
    "2147483647",
    "4294967295",
    "9223372036854775807",
    "1e999",
    "0.0000000001",
    "9Ei",
];
const PUNCTUATION: [&str; 12] = [",", ":", ";", "[", "{", "\"", " ", "\n", "é", "\0", "*n", "null"];

fn mutate(rng: &mut Rng, input: &mut Vec<u8>) {
    let start = rng.usize(..=input.len());
    let end = input.len().min(start + rng.usize(..12));
    let (range, new) = match rng.u8(..6) {
        0 => (start..end, Vec::new()),
        1 => (start..start, input[start..end].repeat(rng.usize(1..4))),
        2 => (start..start, PUNCTUATION[rng.usize(..PUNCTUATION.len())].into()),
        _ => {
            let first = (start..input.len()).find(|&at| input[at].is_ascii_digit()).unwrap_or(start);
            let digits = input[first..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (first..first + digits, EXTREMES[rng.usize(..EXTREMES.len())].into())
        }
    };
    input.splice(range, new);
}

fn check(name: &str, new: NewTarget) {
    let mut rng = Rng::with_seed(1);
    let target = new();
    let run = |input: &[u8]| {
        catch_unwind(AssertUnwindSafe(|| target.run(input)))
            .unwrap_or_else(|_| panic!("{name}: {}", input.escape_ascii()))
    };
    let seeds = target.seeds();
    let refused = seeds.iter().filter(|seed| !run(seed)).map(|seed| seed.escape_ascii().to_string());
    assert_eq!(Vec::from_iter(refused), [""; 0], "{name} refuses these seeds");
    let mut refused = 0;
    for _ in 0..MUTANTS_OF_EACH_TARGET {
        let mut input = seeds[rng.usize(..seeds.len())].clone();
        (0..rng.usize(1..=3)).for_each(|_| mutate(&mut rng, &mut input));
        refused += usize::from(!run(&input));
    }
    assert!(refused >= 10, "{name}: only {refused} mutants made a difference");
}

#[test]
fn every_seed_is_accepted_and_no_mutant_shows_a_fault() {
    thread::scope(|scope| {
        TARGETS.into_iter().for_each(|(name, new)| _ = scope.spawn(move || check(name, new)))
    });
}
