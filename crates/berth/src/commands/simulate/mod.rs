//! `berth simulate`
//!
//! A `simulation` places and evicts pods. `drain` and `fill` put their questions to it. The result is a `report`, which
//! `print` turns into text, and `page` into HTML.

mod budgets;
mod drain;
mod fill;
mod objects;
mod page;
mod print;
mod report;
mod simulation;

use berth_model::Object;
use drain::Draining;
use report::Report;
use simulation::Simulation;

use crate::{
    cli::{Format, Shared, Simulate},
    cluster::LoadedCluster,
    config::Config,
    failure::Result,
    input::{Changes, Manifests},
    output::Printer,
    views::teams::Team,
};

pub(super) fn execute(args: &Simulate, shared: &Shared, config: Config) -> Result<()> {
    let (loaded, report) = simulate(args, config)?;
    print::warnings(&report);
    Ok(match shared.output {
        Format::Table => Printer::print(|printer| print::tables(printer, &report)),
        Format::Json => Printer::print(|printer| print::json(printer, &report)),
        Format::Html => page::print(loaded, &report, &args.files),
    }?)
}

/// Returns the cluster as it is afterwards, and what changed.
fn simulate(args: &Simulate, config: Config) -> Result<(LoadedCluster, Report)> {
    let to_fill = args.fill.as_ref().map(|file| Manifests::read(std::slice::from_ref(file))).transpose()?;
    let (mut loaded, Changes { implied, objects, rejected, replaces, quota_use, .. }) =
        LoadedCluster::of_files(&args.files, config)?;
    let mut known = objects::Objects::default();
    if args.evict || !args.drain.is_empty() || to_fill.is_some() {
        implied.iter().chain(&objects).for_each(|object| known.insert(object));
    }
    let mut unbound = Vec::new();
    for object in objects {
        match object {
            // No plugin sees a pod before its turn, unless the pod is nominated: its room is kept from the start.
            Object::Pod(pod) if pod.node.is_none() && !pod.is_finished() => {
                if pod.nominated.is_some() {
                    loaded.planner.apply(Object::Pod(pod.clone()), loaded.now);
                }
                unbound.push(*pod);
            }
            object => loaded.planner.apply(object, loaded.now),
        }
    }
    loaded.warn();

    let mut simulation = Simulation::new(&mut loaded.planner, loaded.now, known, replaces, args.evict);
    let draining = Draining::start(&mut simulation, &args.drain, &mut unbound)?;
    simulation.settle(unbound);
    let mut fill = None;
    if let Some(manifests) = to_fill {
        let original = manifests.original(simulation.planner, &mut loaded.rules, &quota_use)?;
        fill = Some(fill::fill(&mut simulation, original));
    }
    let drain = draining.map(|draining| draining.finish(&simulation));
    let (mut pods, evictions) = simulation.finish();
    pods.extend(rejected.iter().map(|it| report::Row::refused(&it.pod, it.message.clone())));
    loaded.rejected.extend(rejected.into_iter().map(|it| (it.pod.key.clone(), it)));
    let evictions = (args.evict || drain.is_some()).then_some(evictions);
    let teams = Team::all(&loaded.planner);
    Ok((loaded, Report { pods, teams, evictions, drain, fill }))
}
