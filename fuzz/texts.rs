//! An input is a place, the start and length of a span of that place's valid text, and what replaces the span.
//! So the fuzzer needs no corpus to start from.

#![no_main]

#[path = "../crates/plugins/tests/fuzz/harness.rs"]
mod harness;

use harness::{PLACES, schedule_with};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [place, start, length, insert @ ..] = input else { return };
    let (name, keys, valid) = PLACES[usize::from(*place) % PLACES.len()];
    let start = usize::from(*start) * (valid.len() + 1) / 256;
    let mut text = valid.to_owned();
    text.replace_range(start..valid.len().min(start + usize::from(*length)), &String::from_utf8_lossy(insert));
    if std::env::var_os("BERTH_FUZZ_SHOW").is_some() {
        eprintln!("{keys} of {name}: {text:?}");
    }
    schedule_with(usize::from(*place), &text);
});
