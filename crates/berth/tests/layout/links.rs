//! The manual links to source files, and those links must follow a file that is moved.

use std::{fs, path::Path};

#[test]
fn every_file_that_the_docs_link_to_exists() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let (mut checked, mut broken) = (0, Vec::new());
    let files = fs::read_dir(&docs).unwrap().map(|entry| entry.unwrap().path());
    for page in files.filter(|file| file.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            checked += 1;
            if !docs.join(target).exists() {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(checked > 0 && broken.is_empty(), "broken links: {broken:#?}");
}
