//! The manual's examples are what the commands print.

use std::fs;

use crate::{assert_says, berth};

/// Stands for the rest of the output.
const CUT: char = '…';

#[test]
fn each_console_example_is_the_commands_output() {
    for page in [
        "README.md",
        "docs/commands.md",
        "docs/dra.md",
        "docs/packing.md",
        "docs/planning.md",
        "docs/preemption.md",
        "docs/teams.md",
        "docs/troubleshooting.md",
        "docs/volumes.md",
    ] {
        let text = fs::read_to_string(format!("{}/../../{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let blocks = text.split("```").filter_map(|block| block.strip_prefix("console"));
        let examples: Vec<_> = blocks.flat_map(|block| block.split("\n$ berth ").skip(1)).collect();
        assert!(!examples.is_empty(), "{page}");
        for (words, shown) in examples.into_iter().map(|example| example.split_once('\n').unwrap()) {
            match shown.split_once(CUT) {
                Some((start, _)) => assert_says(&berth(words, &[]), &[start]),
                None => assert_eq!(berth(words, &[]), shown, "{page}"),
            }
        }
    }
}
