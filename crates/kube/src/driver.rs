//! The main loop of `berth run`. It passes events to the engine, limits how long it runs, and carries out its
//! actions. It makes no scheduling decision.

use std::{pin::pin, thread, time::Duration};

use berth_engine::{Action, Advice, Engine, Event, Eviction, Outcome, PendingQuestion, Review, Write};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    task::yield_now,
    time::{Instant, sleep},
};

use crate::{
    Api, Election, Monitor, WatchSet,
    advisors::Advisors,
    election::{LeaderElector, Leadership},
    events::Recorder,
    health::Health,
    metrics::{Instance, Metrics},
    monitor::ScrapeRequest,
    watchdog,
    write::{SERVER_TIMEOUT, Writer},
};

/// Events are written only while fewer writes than this are in flight. Written during a burst of Bindings, they cut
/// the bind rate by a third or more.
const EVENT_PAUSE_THRESHOLD: usize = 4;
/// How long the engine may run before it yields to watches, writes and scrapes.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// A scheduler that is set up but not yet connected to an API server.
pub struct Driver {
    engine: Engine,
    advisors: Advisors,
    health: Health,
    leadership: Leadership,
    elector: Option<LeaderElector>,
    lease: String,
    scrapes: mpsc::Receiver<ScrapeRequest>,
}

impl Driver {
    /// Returns the driver and its monitor, which reports "not ready" until [`Driver::run`] has listed the cluster.
    ///
    /// It makes no request. The error says what is wrong with an advisor's or an extender's settings.
    pub fn new(engine: Engine, election: Option<Election>) -> Result<(Self, Monitor), String> {
        let advisors = Advisors::new(&engine.planner().servers())?;
        let health = Health::default();
        engine.planner().watches().iter().for_each(|watch| health.awaits_watch(watch));
        let lease =
            election.as_ref().and_then(|election| election.names.first().cloned()).unwrap_or_default();
        let (elector, leadership) =
            election.map(|it| LeaderElector::new(it, &host(), health.clone())).unzip();
        let leadership = leadership.unwrap_or_default();
        let (requests, scrapes) = mpsc::channel(8);
        let monitor = Monitor { health: health.clone(), leadership: leadership.clone(), scrapes: requests };
        Ok((Self { engine, advisors, health, leadership, elector, lease, scrapes }, monitor))
    }

    /// Schedules until `stop` completes, retrying after any server error, and then finishes the writes in flight.
    ///
    /// The engine runs on the current thread. The Lease is renewed on `background`, the runtime of another thread, so
    /// that it never waits for a decision. `api` must have been opened there, for its credentials not to wait either.
    pub async fn run(self, api: Api, background: &Handle, stop: impl Future<Output = ()>) {
        let Self { engine, advisors, health, leadership, elector, lease, scrapes } = self;
        let (release, released) = oneshot::channel();
        let elector = elector.map(|elector| background.spawn(elector.run(api.clone(), released)));
        let watchdog = background.spawn(watchdog::watch(Handle::current(), health.clone()));
        let metrics = Metrics::new(api.requests());
        let writer = Writer { api, health, leadership, term: None };
        let names = engine.planner().cluster().scheduler_names().to_vec();
        let mut running = Running {
            recorder: Recorder::new(writer.clone(), names, host(), metrics.dropped_events.clone()),
            engine,
            writer,
            metrics,
            lease,
            advisors,
            writes: FuturesUnordered::new(),
            questions: FuturesUnordered::new(),
            term: 0,
            unknown_write_until: Instant::now(),
        };
        running.schedule(scrapes, stop).await;
        running.finish_writes().await;
        // Releases the Lease only if no write of ours can still be applied, or the next leader's list could miss
        // it.
        if let Some(elector) = elector
            && running.writes_are_settled()
        {
            _ = release.send(());
            _ = elector.await;
        }
        running.recorder.flush().await;
        watchdog.abort();
    }
}

fn host() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| std::process::id().to_string())
}

fn log_review(Review { pod, scheduler, node, our_choice, breaches }: &Review) {
    let ours = match our_choice {
        Some(ours) if ours == node => ", as Berth would have".into(),
        Some(ours) => format!("; Berth would have chosen {ours}"),
        None => "; Berth would have left the pod waiting".into(),
    };
    if breaches.is_empty() {
        tracing::info!(%pod, "{scheduler} chose {node}{ours}.");
    } else {
        tracing::warn!(%pod, "{scheduler} chose {node}{ours}. It broke a rule: {}.", breaches.join("; "));
    }
}

fn log_eviction(Eviction { victim, beneficiary, cause, is_done }: &Eviction) {
    let (pod, node) = (&victim.key, victim.node.as_deref().unwrap_or_default());
    let purpose = beneficiary.as_ref().map(|it| format!(" to make room for {it}")).unwrap_or_default();
    let verb = if *is_done { "Evicted" } else { "Would evict" };
    tracing::info!(%pod, cause = cause.name(), "{verb} {pod} from {node}{purpose}.");
}

struct Running {
    engine: Engine,
    writer: Writer,
    recorder: Recorder,
    metrics: Metrics,
    lease: String,
    advisors: Advisors,
    writes: FuturesUnordered<LocalBoxFuture<'static, (Write, Outcome)>>,
    questions: FuturesUnordered<LocalBoxFuture<'static, (PendingQuestion, Advice)>>,
    /// The leader term for which the engine last listed the cluster.
    term: u64,
    /// Until when the server may still apply a write that got no reply.
    unknown_write_until: Instant,
}

impl Running {
    async fn schedule(&mut self, mut scrapes: mpsc::Receiver<ScrapeRequest>, stop: impl Future<Output = ()>) {
        let (mut stop, mut leadership, mut watches) =
            (pin!(stop), self.writer.leadership.clone(), self.watch());
        let mut has_replies = false;
        loop {
            if let Some((term, _)) = leadership.current()
                && term != self.term
                && self.writes_are_settled()
            {
                // Lists again, since only a new list is sure to include the previous leader's last writes.
                self.engine.take_over();
                (self.term, watches) = (term, self.watch());
            }
            // Applies all received events first, so that the next decision uses the latest state.
            while let Some(event) = watches.try_next() {
                self.handle(event);
            }
            let is_leading = self.is_leading();
            let busy = is_leading && self.work();
            if is_leading && !busy && self.writes.len() < EVENT_PAUSE_THRESHOLD {
                self.recorder.start_writing();
            }
            let has_room = is_leading && self.writes.len() < self.writer.api.throttle().window();
            let timer = if has_room { self.engine.next_timer() } else { None };
            let until_timer = timer.and_then(|timer| timer.duration_since(Timestamp::now()).try_into().ok());
            let is_saturated = is_leading && (!has_room || self.recorder.is_saturated());
            tokio::select! {
                biased;
                () = &mut stop => return,
                Some((mut scrape, reply)) = scrapes.recv() => {
                    self.metrics.gather(&mut scrape, &self.engine, self.instance());
                    _ = reply.send(scrape);
                }
                Some((write, outcome)) = self.writes.next() => {
                    self.written(write, outcome);
                    has_replies = true;
                }
                Some((inquiry, advice)) = self.questions.next() => {
                    self.metrics.asked(&inquiry.server, advice.error.is_none());
                    self.handle(Event::Answered(inquiry, advice));
                }
                Some(()) = self.recorder.next_written() => has_replies = true,
                Some(event) = watches.next() => self.handle(event),
                Some(()) = leadership.changed() => {}
                () = yield_now(), if busy && has_room => {}
                // The requests have gone out, and the server is the limit. Blocking the thread lets its replies
                // gather: waking for each one, with cold caches, takes much more CPU.
                () = yield_now(), if is_saturated && has_replies => {
                    thread::sleep(self.writer.api.throttle().batching_delay());
                    has_replies = false;
                }
                () = sleep(until_timer.unwrap_or_default()), if timer.is_some() => {}
            }
        }
    }

    fn watch(&self) -> WatchSet {
        WatchSet::reporting_to(&self.writer.health, &self.writer.api, self.engine.planner().watches())
    }

    fn is_leading(&self) -> bool {
        self.writer.leadership.current().is_some_and(|(term, _)| term == self.term)
    }

    fn writes_are_settled(&self) -> bool {
        self.writes.is_empty() && self.unknown_write_until <= Instant::now()
    }

    fn instance(&self) -> Instance {
        Instance {
            is_ready: self.writer.health.check().is_ok(),
            is_leading: self.is_leading(),
            lease: self.lease.as_str().into(),
            watch_ages: self.writer.health.watch_ages(),
        }
    }

    /// Runs the engine for one time slice. Returns whether it may have more to do.
    fn work(&mut self) -> bool {
        let (started, window) = (Instant::now(), self.writer.api.throttle().window());
        let mut before = started;
        while self.writes.len() < window && before - started < TIME_SLICE {
            if !self.engine.step(Timestamp::now()) {
                return false;
            }
            self.carry_out(before.elapsed());
            before = Instant::now();
        }
        true
    }

    fn handle(&mut self, event: Event) {
        self.engine.handle(event, Timestamp::now());
        self.carry_out(Duration::ZERO);
    }

    fn written(&mut self, write: Write, outcome: Outcome) {
        if matches!(outcome, Outcome::Unknown(_)) {
            self.unknown_write_until = Instant::now() + SERVER_TIMEOUT;
        }
        self.handle(Event::Written(write, outcome));
    }

    /// Carries out the engine's pending actions. `step` is how long the engine took to produce them.
    fn carry_out(&mut self, step: Duration) {
        let mut bound_by_others = Vec::new();
        for action in self.engine.take_actions() {
            match action {
                Action::Write(write) => {
                    let writer = Writer { term: Some(self.term), ..self.writer.clone() };
                    self.writes.push(writer.carry_out(write).boxed_local());
                }
                Action::Ask(inquiry, question) => {
                    self.questions
                        .push(self.advisors.ask(self.writer.api.clone(), inquiry, question).boxed_local());
                }
                Action::Record(notice) => {
                    tracing::info!(pod = %notice.pod.key, reason = notice.reason, "{}", notice.note);
                    self.recorder.push(notice);
                }
                Action::Warn(warning) => tracing::warn!("{warning}"),
                Action::Inform(line) => tracing::info!("{line}"),
                Action::BoundByAnother(pod) => bound_by_others.push(pod),
                Action::Reviewed(review) => {
                    self.metrics.reviewed(&review);
                    log_review(&review);
                }
                Action::Evicted(eviction) => {
                    self.metrics.evictions.count(&eviction);
                    log_eviction(&eviction);
                }
                Action::Decided => self.metrics.algorithm_seconds.observe(step.as_secs_f64()),
                Action::Attempted { profile, result, took } => {
                    self.metrics.attempted(&profile, result, step + took.try_into().unwrap_or_default());
                }
            }
        }
        // On a standby, these are the leader's own Bindings.
        if bound_by_others.is_empty() || !self.is_leading() {
            return;
        }
        for pod in bound_by_others {
            self.metrics.bound_by_others.inc();
            let (node, name) = (pod.node.as_deref().unwrap_or_default(), &pod.scheduler);
            tracing::warn!(
                pod = %pod.key,
                "Something else bound a pod of {name} to {node}. Two binders can overbook: stop the other, \
                 or give both --leader-elect"
            );
        }
    }

    async fn finish_writes(&mut self) {
        tracing::info!("stopping after {} writes in flight", self.writes.len());
        self.writer.health.awaits("stop");
        while let Some((write, outcome)) = self.writes.next().await {
            self.written(write, outcome);
        }
    }
}
