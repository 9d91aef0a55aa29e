//! No modules of a crate import each other in a circle.
//!
//! Each level of the module tree is judged by itself. Its members are the parent's own file and each child, and a
//! child stands for everything inside it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use crate::imports::{self, Import};

/// One line for each step of each circle, with an import that causes it.
fn circles(imports: &[Import]) -> Vec<String> {
    let mut levels = BTreeMap::<_, BTreeMap<_, _>>::new();
    for import in imports.iter().filter(|import| import.from != import.to) {
        let shared = import.from.iter().zip(&import.to).take_while(|(from, to)| from == to).count();
        let member = |module: &[String]| module[..module.len().min(shared + 1)].join("::");
        let step = (member(&import.from), member(&import.to));
        levels.entry(&import.from[..shared]).or_default().entry(step).or_insert(import);
    }
    let mut lines = Vec::new();
    for steps in levels.values() {
        for ((from, to), import) in steps {
            let (mut reached, mut next) = (BTreeSet::new(), vec![to]);
            while let Some(member) = next.pop() {
                if reached.insert(member) {
                    next.extend(steps.keys().filter(|step| step.0 == *member).map(|step| &step.1));
                }
            }
            if reached.contains(from) {
                let (user, owner) = (import.from.join("::"), import.to.join("::"));
                lines.push(format!("{from} -> {to} ({user} uses {owner}::{})", import.item));
            }
        }
    }
    lines
}

#[test]
fn no_modules_of_a_crate_import_each_other_in_a_circle() {
    // Cargo runs a test in its package's folder.
    let workspace = Path::new("../..");
    let crates = fs::read_dir(workspace.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    let mut steps = Vec::new();
    for package in crates.chain([workspace.join("e2e")]) {
        let (name, folder) =
            (package.strip_prefix(workspace).unwrap().to_str().unwrap(), package.join("src"));
        let root =
            fs::read_to_string(folder.join("lib.rs")).or_else(|_| fs::read_to_string(folder.join("main.rs")));
        let imports = imports::of_crate(&root.unwrap(), &folder);
        assert!(imports.iter().any(|import| import.from != import.to), "no imports were found in {name}");
        steps.extend(circles(&imports).iter().map(|step| format!("{name}: {step}")));
    }
    assert!(steps.is_empty(), "modules import each other in a circle:\n{}", steps.join("\n"));
}

fn circles_in(source: &str) -> Vec<String> {
    circles(&imports::of_crate(source, Path::new("")))
}

#[test]
fn a_circle_between_folders_is_printed_step_by_step() {
    let source = "
        mod a { mod x { use crate::b::y::Y; } pub mod z { pub struct Z; } }
        mod b { pub mod y { pub struct Y; } mod w { use crate::a::z::Z; } }
        mod outside { use crate::a::z::Z; }";
    assert_eq!(
        circles_in(source),
        [
            "crate::a -> crate::b (crate::a::x uses crate::b::y::Y)",
            "crate::b -> crate::a (crate::b::w uses crate::a::z::Z)"
        ]
    );
}

#[test]
fn a_circle_is_found_however_the_import_is_written() {
    for (source, steps) in [
        ("mod a { use crate::b::B; } mod b { use crate::c::C; } mod c { use crate::a::*; }", 3),
        ("mod a { mod child { use super::Parent; } fn f() { child::g() } }", 2),
        ("mod child { use super::Parent; } pub use child::Child; struct Parent(Child);", 2),
        ("pub use {a::A, b::B as C}; mod a { use crate::C; } mod b { use crate::A; }", 2),
        ("mod a { use crate::b::{self}; fn f() { b::g() } } mod b { fn g() { super::a::f() } }", 2),
        ("mod a { fn f() { vec![Some(crate::b::B)]; } } mod b { type B = Vec<crate::a::A>; }", 2),
    ] {
        assert_eq!(circles_in(source).len(), steps, "{source}");
    }
}

#[test]
fn re_exports_and_tests_make_no_circle() {
    for source in [
        "pub use {a::A, b::B}; mod a { use crate::B; } mod b { use anyhow::anyhow; }",
        "pub use child::Child; struct Parent; mod child { use super::Parent; }",
        "mod a { use crate::b::B; } mod b { #[cfg(test)] mod tests { use crate::a::A; } }",
    ] {
        assert_eq!(circles_in(source), [""; 0], "{source}");
    }
}
