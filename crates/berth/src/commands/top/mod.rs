//! `berth top`

mod draw;
mod overview;

use std::{collections::BTreeSet, time::Duration};

use berth_engine::{Engine, Event};
use berth_kube::WatchSet;
use berth_model::tree;
use jiff::Timestamp;
use overview::Overview;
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
    let show = |overview: &Overview| {
        Printer::print(|printer| match shared.output {
            Format::Json => printer.json(overview),
            Format::Table if args.watch => {
                printer.next_page().and_then(|()| draw::overview(printer, overview))
            }
            Format::Table => draw::overview(printer, overview),
        })
    };
    let mut shown = Overview::of(&planner, args, now);
    show(&shown)?;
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
            let overview = Overview {
                outdated: !broken.is_empty(),
                ..Overview::of(engine.planner(), args, Timestamp::now())
            };
            if overview != shown {
                shown = overview;
                show(&shown)?;
            }
        }
    })
}
