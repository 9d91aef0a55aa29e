//! `berth top`

mod draw;
mod idle;
mod measured;
mod nodes;
mod overview;
mod page;

use std::{collections::BTreeSet, io, time::Duration};

use berth_engine::{Engine, Event, Planner};
use berth_kube::{Api, WatchSet};
use berth_model::some_of;
use jiff::{SignedDuration, Timestamp};
use measured::Measured;
use overview::{Overview, is_of_model};
pub(super) use page::{Changes, Page, finder, table};
use tokio::time::{Instant, timeout_at};

use crate::{
    cli::{Format, Shared, Top},
    cluster::LoadedCluster,
    config::Config,
    failure::{Failure, Result},
    output::{self, Printer},
    runtime,
};

/// With `--watch`, changes are gathered for this long before they are drawn.
const FRAME: Duration = Duration::from_secs(1);
/// With `--watch`, Prometheus is asked again after this long.
const MEASURING_PERIOD: Duration = Duration::from_secs(60);

pub(super) fn execute(args: &Top, shared: &Shared, config: Config) -> Result<()> {
    if args.watch && shared.output == Format::Html {
        return Err(Failure::BadInput("-o html writes one file, so it cannot be used with --watch".into()));
    }
    let mut loaded = LoadedCluster::load(&args.from, shared, config, None)?;
    let (planner, now) = (&loaded.planner, loaded.now);
    check_nodes(planner, &args.nodes)?;
    args.model.iter().try_for_each(|model| check_model(planner, model, now))?;
    let measured = runtime::new()?.block_on(Measured::read(args, planner, now))?;
    let overview = Overview::of(planner, args, &measured, now);
    if shared.output == Format::Html {
        return Ok(Page::of_top(planner, args, overview).print(&mut loaded)?);
    }
    show(&overview, args, shared, now)?;
    match loaded.live {
        Some(live) if args.watch => {
            live.runtime.block_on(watch(&live.api, loaded.planner, (overview, measured), args, shared))
        }
        _ => Ok(()),
    }
}

fn show(overview: &Overview, args: &Top, shared: &Shared, now: Timestamp) -> io::Result<()> {
    Printer::print(|printer| match shared.output {
        Format::Json => printer.json(overview),
        _ if args.watch => printer.next_page().and_then(|()| draw::overview(printer, overview, now)),
        _ => draw::overview(printer, overview, now),
    })
}

async fn watch(
    api: &Api,
    planner: Planner,
    (mut shown, mut measured): (Overview, Measured),
    args: &Top,
    shared: &Shared,
) -> Result<()> {
    let mut watch_set = WatchSet::start(api, planner.watches());
    // `step` is never called, so the engine tracks the cluster and schedules nothing.
    let (mut engine, mut broken) = (Engine::new(planner), BTreeSet::new());
    let (mut shown_at, mut measured_at) = (Timestamp::now(), Instant::now());
    loop {
        let frame_ends = Instant::now() + FRAME;
        while let Ok(Some(event)) = timeout_at(frame_ends, watch_set.next()).await {
            match &event {
                Event::Interrupted(watch) => _ = broken.insert(watch.clone()),
                Event::Listed(watch, _) => _ = broken.remove(watch),
                _ => {}
            }
            engine.handle(event, Timestamp::now());
            engine.take_actions().for_each(drop);
        }
        let now = Timestamp::now();
        if measured_at.elapsed() >= MEASURING_PERIOD {
            measured = Measured::read(args, engine.planner(), now).await.unwrap_or_else(|cause| {
                output::warn(cause.to_string());
                Measured::unknown(args.idle_for)
            });
            measured_at = Instant::now();
        }
        let overview =
            Overview { outdated: !broken.is_empty(), ..Overview::of(engine.planner(), args, &measured, now) };
        // The table has the age of the oldest pending pod, which changes by itself.
        let has_aged = shared.output == Format::Table
            && !overview.pending_pods.is_empty()
            && now.duration_since(shown_at) >= SignedDuration::from_mins(1);
        if overview != shown || has_aged {
            (shown, shown_at) = (overview, now);
            show(&shown, args, shared, now)?;
        }
    }
}

fn check_nodes(planner: &Planner, wanted: &[String]) -> Result<()> {
    let cluster = planner.cluster();
    let names = || cluster.nodes().iter().map(|node| cluster.node_name(node).as_str());
    let Some(name) = wanted.iter().find(|&name| names().all(|known| known != name)) else { return Ok(()) };
    let hint = berth_model::nearest(name, names()).map(|nearest| format!("; did you mean {nearest:?}?"));
    Err(Failure::Failed(format!("there is no node {name:?}{}", hint.unwrap_or_default())))
}

fn check_model(planner: &Planner, wanted: &str, now: Timestamp) -> Result<()> {
    let of_nodes = planner.cluster().nodes().iter().flat_map(|node| planner.report(node, now).cards);
    let mut models = BTreeSet::new();
    for card in of_nodes.chain(planner.report_cluster(now).cards) {
        if is_of_model(&card, wanted) {
            return Ok(());
        }
        models.insert(nodes::model_of(&card.family, &card.model));
    }
    let known = if models.is_empty() { "none".into() } else { some_of(models, 10) };
    Err(Failure::Failed(format!("no card's model has {wanted:?} in its name; the cluster has {known}")))
}
