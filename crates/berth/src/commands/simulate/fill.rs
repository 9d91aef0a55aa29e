//! `--fill`: adds copies of some pods until one does not fit.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Key, Kind, Pod, some_of};

use super::{
    report::{Fill, workload},
    simulation::Simulation,
};
use crate::{
    input::Original,
    output::{self, counted},
};

pub(super) fn fill(simulation: &mut Simulation, mut original: Original) -> Fill {
    for object in std::mem::take(&mut original.implied) {
        if !simulation.objects.has(&object) {
            simulation.objects.apply(object, simulation.planner, simulation.now);
        }
    }
    for object in std::mem::take(&mut original.objects) {
        simulation.objects.apply(object, simulation.planner, simulation.now);
    }
    let warnings = original.pods().flat_map(|pod| {
        simulation
            .planner
            .warnings(pod)
            .into_iter()
            .map(move |warning| format!("{}: {warning}", subject(pod)))
    });
    BTreeSet::from_iter(warnings).iter().for_each(output::warn);

    let (mut copies, most) = (Vec::new(), original.most_copies());
    let mut message = format!("It was not tried: Berth stops at {most} copies.");
    for number in 1.. {
        let suffix = format!("-copy-{number}");
        let is_taken = |pod: &Pod| {
            let key = Key::new(pod.key.namespace.clone(), format!("{}{suffix}", pod.key.name));
            simulation.planner.cluster().pod(&key).is_some()
        };
        if copies.len() == most {
            break;
        } else if original.pods().any(is_taken) {
            continue;
        }
        match original.charge().and_then(|()| add_copy(simulation, &original, &suffix)) {
            Ok(pods) => copies.push(pods),
            Err(refusal) => {
                message = refusal;
                break;
            }
        }
    }

    // The victims' replacements come last, since later copies would displace them again. One may displace a copy.
    simulation.place_replacements();
    let (mut nodes, mut count) = (BTreeMap::new(), 0);
    for pods in &copies {
        let placed: Vec<_> = pods.iter().filter_map(|pod| simulation.take_row(pod)?.node).collect();
        if placed.len() == pods.len() {
            count += 1;
            placed.into_iter().for_each(|node| *nodes.entry(node).or_default() += 1);
        }
    }
    Fill { copies: count, message, nodes, original: describe(&original), pods: copies.concat() }
}

/// Returns the copy's pods, or the message of the first that does not fit. Then none of them stays.
fn add_copy(simulation: &mut Simulation, original: &Original, suffix: &str) -> Result<Vec<Key>, String> {
    let (pods, objects): (Vec<_>, Vec<_>) =
        original.pods().map(|pod| simulation.objects.copy(pod, suffix)).unzip();
    objects.into_iter().flatten().for_each(|object| simulation.planner.apply(object, simulation.now));
    let keys: Vec<_> = pods.iter().map(|pod| pod.key.clone()).collect();
    simulation.place_ahead(pods);
    let Some(message) = keys.iter().find_map(|pod| simulation.row(pod)?.message.clone()) else {
        return Ok(keys);
    };
    for pod in &keys {
        simulation.take_row(pod);
        simulation.planner.delete(Kind::POD, pod, simulation.now);
    }
    Err(message)
}

fn subject(pod: &Pod) -> String {
    workload(pod).unwrap_or_else(|| format!("Pod {}", pod.key))
}

fn describe(original: &Original) -> String {
    let subjects = some_of(BTreeSet::from_iter(original.pods().map(subject)), 3);
    match original.pods().count() {
        _ if original.pods().all(|pod| pod.owner.is_none()) => subjects,
        pods => format!("{} of {subjects}", counted(pods, "pod")),
    }
}
