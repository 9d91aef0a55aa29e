//! The loop around the engine. It decides nothing: it sets the pace, and carries out what the engine asks.

use std::{collections::VecDeque, pin::pin, time::Duration};

use berth_engine::{Action, Advice, Engine, Event, Inquiry, Notice, Outcome, Request, Write};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    task::{JoinSet, yield_now},
    time::{Instant, sleep, timeout},
};

use crate::{
    Api, Monitor,
    advisers::Advisers,
    events,
    health::Health,
    metrics::{Instance, Metrics},
    monitor::Turn,
    watch,
    write::Call,
};

/// Enough to saturate an API server. More would only use more of our CPU.
const WRITES_IN_FLIGHT: usize = 32;
/// Events written beside a burst of Bindings cut its rate by a third or more, so they wait for a lull.
const WRITES_IN_A_LULL: usize = 4;
const EVENTS_IN_FLIGHT: usize = 16;
/// Holds the events of the largest supported backlog.
const MOST_QUEUED_EVENTS: usize = 200_000;
/// How long a stopping process goes on writing events once its Bindings are done.
const EVENT_GRACE: Duration = Duration::from_secs(5);
/// How long the engine may work before watches and endpoints get a turn.
const TIME_SLICE: Duration = Duration::from_millis(2);

pub struct Driver {
    engine: Engine,
    health: Health,
    metrics: Metrics,
    scrapes: mpsc::Receiver<Turn>,
    writes: FuturesUnordered<LocalBoxFuture<'static, (Write, Outcome)>>,
    advisers: Advisers,
    questions: FuturesUnordered<LocalBoxFuture<'static, (Inquiry, Advice)>>,
    notices: VecDeque<Notice>,
    recordings: FuturesUnordered<LocalBoxFuture<'static, bool>>,
    host: String,
}

impl Driver {
    /// The monitor reports "not ready" until [`Driver::run`] has caught up with the cluster.
    ///
    /// It calls nobody yet. The error says what is wrong with an outside server's settings.
    pub fn new(engine: Engine) -> Result<(Self, Monitor), String> {
        let health = Health::default();
        engine.planner().watches().iter().for_each(|watch| health.awaits(&watch::job(watch)));
        let (requests, scrapes) = mpsc::channel(8);
        let driver = Self {
            advisers: Advisers::new(&engine.planner().servers())?,
            questions: FuturesUnordered::new(),
            engine,
            health: health.clone(),
            metrics: Metrics::new(),
            scrapes,
            writes: FuturesUnordered::new(),
            notices: VecDeque::new(),
            recordings: FuturesUnordered::new(),
            host: std::env::var("HOSTNAME").unwrap_or_else(|_| std::process::id().to_string()),
        };
        Ok((driver, Monitor { health, scrapes: requests }))
    }

    /// Schedules until `stop`, whatever the server does, and then finishes the writes in flight.
    pub async fn run(mut self, api: Api, stop: impl Future<Output = ()>) {
        self.metrics.count_requests_of(&api);
        let (sender, mut events) = mpsc::channel(256);
        let mut watches = JoinSet::new();
        for watch in self.engine.planner().watches() {
            watches.spawn(watch::feed(api.clone(), watch, self.health.clone(), sender.clone()));
        }

        let mut stop = pin!(stop);
        loop {
            // A decision should know all that has been heard.
            while let Ok(event) = events.try_recv() {
                self.handle(event, &api);
            }
            let busy = self.work(&api);
            if !busy && self.writes.len() < WRITES_IN_A_LULL {
                self.record_events(&api);
            }
            let has_room = self.writes.len() < WRITES_IN_FLIGHT;
            let timer = self.engine.next_timer().filter(|_| has_room);
            let until_timer = timer.and_then(|timer| timer.duration_since(Timestamp::now()).try_into().ok());
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some((mut scrape, reply)) = self.scrapes.recv() => {
                    self.metrics.gather(&mut scrape, &self.engine, self.instance());
                    _ = reply.send(scrape);
                }
                Some((write, outcome)) = self.writes.next() => self.handle(Event::Written(write, outcome), &api),
                Some((inquiry, advice)) = self.questions.next() => {
                    self.metrics.asked(&inquiry.server, advice.trouble.is_none());
                    self.handle(Event::Answered(inquiry, advice), &api);
                }
                Some(recorded) = self.recordings.next() => self.count_event(recorded),
                Some(event) = events.recv() => self.handle(event, &api),
                () = yield_now(), if busy && has_room => {}
                () = sleep(until_timer.unwrap_or_default()), if timer.is_some() => {}
            }
        }
        drop(watches);
        self.finish(&api).await;
    }

    fn instance(&self) -> Instance {
        Instance {
            is_ready: self.health.check().is_ok(),
            is_leading: true,
            lease: "".into(),
            watch_ages: Vec::new(),
        }
    }

    /// Returns whether the engine may have more to do.
    fn work(&mut self, api: &Api) -> bool {
        let started = Instant::now();
        let mut before = started;
        while self.writes.len() < WRITES_IN_FLIGHT && before - started < TIME_SLICE {
            if !self.engine.step(Timestamp::now()) {
                return false;
            }
            self.carry_out(api, before.elapsed());
            before = Instant::now();
        }
        true
    }

    fn handle(&mut self, event: Event, api: &Api) {
        self.engine.handle(event, Timestamp::now());
        self.carry_out(api, Duration::ZERO);
    }

    /// `step` is how long the engine took to come up with these actions.
    fn carry_out(&mut self, api: &Api, step: Duration) {
        for action in self.engine.take_actions() {
            match action {
                Action::Write(write) => {
                    self.writes.push(perform(write, api.clone(), self.health.clone()).boxed_local())
                }
                Action::Ask(inquiry, question) => {
                    self.questions.push(self.advisers.ask(api.clone(), inquiry, question).boxed_local());
                }
                Action::Notice(notice) => {
                    tracing::info!(pod = %notice.pod.key, reason = notice.reason, "{}", notice.note);
                    if self.notices.len() == MOST_QUEUED_EVENTS {
                        self.notices.pop_front();
                        self.metrics.dropped_events.inc();
                    }
                    self.notices.push_back(notice);
                }
                Action::Warn(warning) => tracing::warn!("{warning}"),
                Action::Decided => self.metrics.algorithm_seconds.observe(step.as_secs_f64()),
                Action::Attempted { profile, result, took } => {
                    self.metrics.attempted(&profile, result, step + took.try_into().unwrap_or_default());
                }
            }
        }
    }

    fn record_events(&mut self, api: &Api) {
        while self.recordings.len() < EVENTS_IN_FLIGHT
            && let Some(notice) = self.notices.pop_front()
        {
            self.recordings.push(
                events::record(api.clone(), self.health.clone(), notice, self.host.clone()).boxed_local(),
            );
        }
    }

    fn count_event(&self, recorded: bool) {
        self.metrics.dropped_events.inc_by((!recorded).into());
    }

    async fn finish(mut self, api: &Api) {
        tracing::info!("stopping after {} writes in flight", self.writes.len());
        self.scrapes.close();
        self.health.awaits("stop");
        while let Some((write, outcome)) = self.writes.next().await {
            self.handle(Event::Written(write, outcome), api);
        }
        let flush = async {
            self.record_events(api);
            while self.recordings.next().await.is_some() {
                self.record_events(api);
            }
        };
        if timeout(EVENT_GRACE, flush).await.is_err() {
            tracing::warn!("stopping with {} events unwritten", self.notices.len() + self.recordings.len());
        }
    }
}

async fn perform(write: Write, api: Api, health: Health) -> (Write, Outcome) {
    let call = Call::from(&write.request);
    let outcome = call.perform(&api, &health).await;
    match &outcome {
        // A failed Binding is logged with its pod's event.
        Outcome::Refused(cause) | Outcome::Unknown(cause)
            if !matches!(write.request, Request::Bind { .. }) =>
        {
            tracing::warn!("cannot {} {}: {cause}", call.job(), call.key);
        }
        _ => tracing::debug!(?outcome, "{} {}", call.job(), call.key),
    }
    (write, outcome)
}
