//! Seeded mutations of every kind of text that Berth parses itself.

mod harness;

use std::panic::catch_unwind;

use fastrand::Rng;
use harness::{PENDING, PLACES, schedule_with};

const MUTANTS_OF_EACH: usize = 30;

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

fn mutate(rng: &mut Rng, text: &mut String) {
    let start = text.floor_char_boundary(rng.usize(..=text.len()));
    let end = text.floor_char_boundary(start + rng.usize(..12));
    match rng.u8(..6) {
        0 => text.replace_range(start..end, ""),
        1 => text.insert_str(start, &text[start..end].repeat(rng.usize(1..4))),
        2 => text.insert_str(start, PUNCTUATION[rng.usize(..PUNCTUATION.len())]),
        _ => {
            let digit = text[start..].find(|c: char| c.is_ascii_digit()).map_or(0, |offset| start + offset);
            let first = text[..digit].trim_end_matches(|c: char| c.is_ascii_digit()).len();
            let last = text.len() - text[digit..].trim_start_matches(|c: char| c.is_ascii_digit()).len();
            text.replace_range(first..last, EXTREMES[rng.usize(..EXTREMES.len())]);
        }
    }
}

#[test]
fn no_mutant_causes_a_panic_a_loop_or_an_overbooked_card() {
    let mutants = std::env::var("BERTH_FUZZ_MUTANTS").map_or(MUTANTS_OF_EACH, |count| count.parse().unwrap());
    let (mut rng, mut with_refusals) = (Rng::with_seed(1), 0);
    for (place, &(name, keys, valid)) in PLACES.iter().enumerate() {
        assert_eq!(schedule_with(place, valid), PENDING, "{keys} of {name} is not valid to begin with");
        for _ in 0..mutants {
            let mut text = valid.to_owned();
            (0..rng.usize(1..=3)).for_each(|_| mutate(&mut rng, &mut text));
            let placed = catch_unwind(|| schedule_with(place, &text));
            with_refusals +=
                usize::from(placed.unwrap_or_else(|_| panic!("{keys} of {name}: {text:?}")) < PENDING);
        }
    }
    assert!(with_refusals > 100, "only {with_refusals} mutants made a difference");
}
