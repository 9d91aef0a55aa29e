use std::{fs, path::Path};

use berth_model::Object;

use crate::{
    devices::vendors::{HandoverKind, NAMES, VENDORS, Vendors, unserved::ROWS},
    testing::{Manifest, World, node, pod},
};

#[test]
fn every_row_refuses_its_resources_by_name() {
    for row in ROWS {
        let resource = |name: &str| format!("{}{}", row.domain, name.replace('*', "X1"));
        for resource in row.shared.iter().map(|name| resource(name)) {
            let refusal = format!("pod asks for {resource}, which Berth does not serve");
            World::new([node("n1").resource(&resource, "8")])
                .refuses(pod("a").resource(&resource, "1"), &refusal);
        }
        if let Some((name, annotation)) = row.registered {
            let (count, annotation) = (resource(name), annotation.replace('*', "X1"));
            let mut world = World::new([node("shared").resource(&count, "8").annotation(&annotation, "[]")]);
            world.refuses(pod("a").resource(&count, "1"), &format!("shared {count} through a HAMi plugin"));
            world.apply(node("whole").resource(&count, "8"));
            assert_eq!(world.feasible(pod("a").resource(&count, "1")), ["whole"]);
        }
        assert!(row.registered.is_some() || !row.shared.is_empty(), "{} refuses nothing", row.domain);
    }
}

/// The ledger counts on this, and asks no vendor about such a node.
#[test]
fn no_vendor_finds_cards_on_a_node_without_annotations_and_extended_resources() {
    let cards_on = |node: Manifest| {
        let Object::Node(node) = node.decode() else { panic!("not a node") };
        Vendors::default().iter().flat_map(|vendor| vendor.cards(&node)).count()
    };
    assert_eq!(cards_on(node("n1").label("gpu", "on").label("gpushare", "true")), 0);
    assert_eq!(cards_on(super::gpushare::shared_node("n1", 2)), 1);
}

/// Each line outside `vendors/` and the tests that contains one of `names`.
fn mentions(folder: &Path, names: &[String]) -> Vec<String> {
    let parent =
        ["mod.rs", "lib.rs"].map(|file| fs::read_to_string(folder.join(file)).unwrap_or_default()).concat();
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if path.ends_with("devices/vendors") || parent.contains(&format!("#[cfg(test)]\nmod {module};")) {
            continue;
        } else if path.is_dir() {
            found.extend(mentions(&path, names));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(&path).unwrap().to_lowercase().replace("ascending", "");
            let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = code.lines().filter(|line| names.iter().any(|name| line.contains(name)));
            found.extend(lines.map(|line| format!("{}: {line}", path.display())));
        }
    }
    found
}

#[test]
fn no_code_outside_the_vendors_folder_names_a_vendor() {
    let vendors = Vendors::default();
    let sizes = VENDORS.iter().filter_map(|spec| match spec.handover {
        HandoverKind::BySize { resource, .. } => Some(resource),
        HandoverKind::NodeLock | HandoverKind::AnyWaiting => None,
    });
    let counts = vendors.families().map(|spec| spec.counts[0].as_str());
    let domains = counts.chain(sizes).chain(ROWS.iter().map(|row| row.domain));
    let plugins = NAMES.iter().copied().filter(|name| !["HAMi", "GPUPacking"].contains(name));
    let names = domains.map(|domain| domain.split(['.', '-']).next().unwrap()).chain(plugins);
    // Amazon's domain also names its disks and its credentials.
    let names = names.map(|name| if name == "aws" { "neuron" } else { name });
    let names: Vec<_> = names.map(str::to_lowercase).collect();

    assert!(!mentions(Path::new("src/devices/vendors"), &names).is_empty(), "the search finds nothing");
    let crates = fs::read_dir("..").unwrap().map(|entry| entry.unwrap().path().join("src"));
    assert_eq!(crates.flat_map(|folder| mentions(&folder, &names)).collect::<Vec<_>>(), [""; 0]);
}
