//! `berth top`

mod draw;
mod picture;

use std::{collections::BTreeSet, time::Duration};

use berth_engine::{Engine, Event, Handover};
use berth_kube::Follower;
use berth_model::tree;
use jiff::Timestamp;
use picture::Picture;
use tokio::time::{Instant, timeout_at};

use crate::{
    cli::{Format, Shared, Top},
    cluster::Survey,
    config::Config,
    failure::{Failure, Result},
    output::{Printer, age},
};

/// With `--watch`, changes are gathered for this long before they are drawn.
const FRAME: Duration = Duration::from_secs(1);

pub(super) fn execute(args: &Top, shared: &Shared, config: Config) -> Result<()> {
    let Survey { planner, now, live, .. } = Survey::take(&args.from, shared, config, None)?;
    let cluster = planner.cluster();
    let names = || cluster.nodes().iter().map(|node| cluster.node_name(node).as_str());
    if let Some(name) = args.nodes.iter().find(|&name| names().all(|known| known != name)) {
        let hint = tree::nearest(name, names()).map(|nearest| format!("; did you mean {nearest:?}?"));
        return Err(Failure::Failed(format!("there is no node {name:?}{}", hint.unwrap_or_default())));
    }
    let show = |picture: &Picture| {
        Printer::print(|printer| match shared.output {
            Format::Json => printer.json(picture),
            Format::Table if args.watch => printer.next_page().and_then(|()| draw::picture(printer, picture)),
            Format::Table => draw::picture(printer, picture),
        })
    };
    let mut shown = Picture::of(&planner, args, now);
    show(&shown)?;
    let Some(live) = live.filter(|_| args.watch) else { return Ok(()) };

    live.runtime.block_on(async {
        let mut follower = Follower::start(&live.api, planner.watches());
        // An engine that is never told to step only keeps the books.
        let (mut engine, mut broken) = (Engine::new(planner), BTreeSet::new());
        loop {
            let frame_ends = Instant::now() + FRAME;
            while let Ok(Some(event)) = timeout_at(frame_ends, follower.next()).await {
                match &event {
                    Event::Interrupted(watch) => _ = broken.insert(watch.clone()),
                    Event::Listed(watch, _) => _ = broken.remove(watch),
                    _ => {}
                }
                engine.handle(event, Timestamp::now());
                engine.take_actions().for_each(drop);
            }
            let picture = Picture {
                outdated: !broken.is_empty(),
                ..Picture::of(engine.planner(), args, Timestamp::now())
            };
            if picture != shown {
                shown = picture;
                show(&shown)?;
            }
        }
    })
}

pub(super) fn describe_handover(handover: &Handover, now: Timestamp) -> String {
    let holder = handover.holder.as_ref().map_or("no pod".into(), ToString::to_string);
    let (age, stuck) =
        (age(now.duration_since(handover.since)), if handover.is_stuck { ", stuck" } else { "" });
    if handover.is_lock {
        format!("locked by {holder} for {age}{stuck}")
    } else {
        format!("{holder} has awaited its devices for {age}{stuck}")
    }
}
