//! `berth annotate`

mod cards;
mod instances;
mod queries;
mod round;

use std::{path::Path, time::Duration};

use berth_plugins::load::{CARD_LOAD, CARD_LOAD_PERIOD, Policy, time_zone};
use jiff::tz::TimeZone;
use round::Annotator;
use tokio::time::{Instant, sleep_until};

use crate::{
    cli::{Annotate, Shared},
    config::Config,
    failure::{Failure, Result},
    input::Source,
    logging,
    prometheus::Prometheus,
    runtime,
};

// The defaults of crane's controller. crane's scheduler reads timestamps as Shanghai time by default.
const CRANE_POLICY_PATH: &str = "/etc/kubernetes/policy.yaml";
const CRANE_ZONE: &str = "Asia/Shanghai";

/// How soon a metric is tried again after a round in which it reached no node.
const RETRY: Duration = Duration::from_secs(30);

pub(super) fn execute(args: &Annotate, shared: &Shared, mut config: Config) -> Result<()> {
    let (policy, zone) = (read_policy(args.policy_config_path.as_deref())?, zone(args)?);
    let mut schedule: Vec<_> = policy.schedule().collect();
    let planner = args.card_load.then(|| config.planner()).transpose()?;
    if args.card_load {
        let period = schedule.iter().map(|&(_, period)| period).fold(CARD_LOAD_PERIOD, Duration::min);
        schedule.push((CARD_LOAD, period));
    }
    runtime::block_on(async {
        let prometheus =
            Prometheus::new(&args.prometheus_address, &args.prometheus).map_err(Failure::BadInput)?;
        let api = config.connection(shared).open().await?;
        logging::start(args.log_format);
        let mut annotator = Annotator::new(api, args, prometheus, planner, zone);
        if args.once {
            return once(&mut annotator, &schedule).await;
        }
        let stop = runtime::stop_signal()?;
        tokio::select! {
            () = repeat(&mut annotator, &schedule) => {}
            () = stop => {}
        }
        Ok(())
    })
}

async fn once(annotator: &mut Annotator<'_>, schedule: &[(&str, Duration)]) -> Result<()> {
    let metrics: Vec<_> = schedule.iter().map(|&(metric, _)| metric).collect();
    let round = annotator.round(&metrics).await;
    match (round.failed, round.written.is_empty()) {
        (false, false) => Ok(()),
        (true, false) => Err(Failure::Failed("some annotations were not written".into())),
        (_, true) => Err(Failure::Failed("no annotation was written".into())),
    }
}

async fn repeat(annotator: &mut Annotator<'_>, schedule: &[(&str, Duration)]) {
    let start = Instant::now();
    let mut timetable: Vec<_> = schedule.iter().map(|&(metric, period)| (start, metric, period)).collect();
    while let Some(next) = timetable.iter().map(|&(due, ..)| due).min() {
        sleep_until(next).await;
        let now = Instant::now();
        let due: Vec<_> = timetable.iter_mut().filter(|(due, ..)| *due <= now).collect();
        let metrics: Vec<_> = due.iter().map(|(_, metric, _)| *metric).collect();
        let written = annotator.round(&metrics).await.written;
        for (due, metric, period) in due {
            let pause = if written.contains(metric) { *period } else { RETRY.min(*period) };
            // Periods are counted from the start, so that metrics are due together and share a patch.
            let pauses = start.elapsed().div_duration_f64(pause).floor() + 1.0;
            *due = start + pause * pauses as u32;
        }
    }
}

fn read_policy(named: Option<&Path>) -> Result<Policy> {
    let Some(path) = named.or(Some(Path::new(CRANE_POLICY_PATH)).filter(|path| path.exists())) else {
        return Ok(Policy::default());
    };
    let source = Source::read(path)?;
    let (position, document) = source.only_document()?;
    Policy::read(&document).map_err(|fault| Failure::BadInput(source.describe(position, &fault)))
}

fn zone(args: &Annotate) -> Result<TimeZone> {
    let from_env = std::env::var("TZ").ok().filter(|name| !name.is_empty());
    let (place, name) = match &args.time_zone {
        Some(name) => ("--time-zone", name.as_str()),
        None => ("TZ", from_env.as_deref().unwrap_or(CRANE_ZONE)),
    };
    time_zone(name).map_err(|cause| Failure::BadInput(format!("{place}: {cause}")))
}
