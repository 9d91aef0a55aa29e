//! `berth top`

mod draw;
mod nodes;
mod overview;

use std::{collections::BTreeSet, time::Duration};

use berth_engine::{Engine, Event, Planner};
use berth_kube::WatchSet;
use berth_model::{some_of, tree};
use jiff::{SignedDuration, Timestamp};
use overview::{Overview, is_of_model};
use tokio::time::{Instant, timeout_at};

use crate::{
    cli::{Format, Shared, Top},
    cluster::LoadedCluster,
    config::Config,
    failure::{Failure, Result},
    output::Printer,
};

/// With `--watch`, changes are gathered for this long before they are drawn.
const FRAME: Duration = Duration::from_secs(1);

pub(super) fn execute(args: &Top, shared: &Shared, config: Config) -> Result<()> {
    let LoadedCluster { planner, now, live, .. } = LoadedCluster::load(&args.from, shared, config, None)?;
    let cluster = planner.cluster();
    let names = || cluster.nodes().iter().map(|node| cluster.node_name(node).as_str());
    if let Some(name) = args.nodes.iter().find(|&name| names().all(|known| known != name)) {
        let hint = tree::nearest(name, names()).map(|nearest| format!("; did you mean {nearest:?}?"));
        return Err(Failure::Failed(format!("there is no node {name:?}{}", hint.unwrap_or_default())));
    }
    args.model.iter().try_for_each(|model| check_model(&planner, model, now))?;
    let show = |overview: &Overview, now| {
        Printer::print(|printer| match shared.output {
            Format::Json => printer.json(overview),
            Format::Table if args.watch => {
                printer.next_page().and_then(|()| draw::overview(printer, overview, now))
            }
            Format::Table => draw::overview(printer, overview, now),
        })
    };
    let (mut shown, mut shown_at) = (Overview::of(&planner, args, now), now);
    show(&shown, now)?;
    let (Some(live), true) = (live, args.watch) else { return Ok(()) };

    live.runtime.block_on(async {
        let mut watch_set = WatchSet::start(&live.api, planner.watches());
        // `step` is never called, so the engine tracks the cluster and schedules nothing.
        let (mut engine, mut broken) = (Engine::new(planner), BTreeSet::new());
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
            let overview =
                Overview { outdated: !broken.is_empty(), ..Overview::of(engine.planner(), args, now) };
            // The table has the age of the oldest pending pod, which changes by itself.
            let has_aged = shared.output == Format::Table
                && !overview.pending_pods.is_empty()
                && now.duration_since(shown_at) >= SignedDuration::from_mins(1);
            if overview != shown || has_aged {
                (shown, shown_at) = (overview, now);
                show(&shown, now)?;
            }
        }
    })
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
