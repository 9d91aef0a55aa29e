//! The entry point of `cargo libfuzzer`.

use std::{env, fs, path::PathBuf, process, sync::LazyLock};

use super::{TARGETS, Target};

/// The first argument is the folder of the corpus, and is named after its target.
#[cfg_attr(not(fuzzing), expect(dead_code))]
static TARGET: LazyLock<Box<dyn Target>> = LazyLock::new(|| {
    let corpus = PathBuf::from(env::args_os().nth(1).unwrap_or_default());
    let Some((_, new)) = TARGETS.iter().find(|(name, _)| corpus.iter().any(|part| part == *name)) else {
        eprintln!("name a folder after one of: {}", TARGETS.map(|(name, _)| name).join(", "));
        process::exit(2)
    };
    let target = new();
    // A file is an input to run again.
    if !corpus.is_file() {
        fs::create_dir_all(&corpus).expect("the folder is writable");
        for (index, seed) in target.seeds().into_iter().enumerate() {
            fs::write(corpus.join(format!("seed-{index}")), seed).expect("the folder is writable");
        }
    }
    target
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| {
    TARGET.run(input);
});
