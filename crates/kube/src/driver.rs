//! The loop around the engine. It decides nothing: it sets the pace, and carries out what the engine asks.

use std::{pin::pin, time::Duration};

use berth_engine::{Action, Advice, Engine, Event, Outcome, PendingQuestion, Review, Write};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    task::yield_now,
    time::{Instant, sleep},
};

use crate::{
    Api, Election, Follower, Monitor,
    advisers::Advisers,
    election::{Campaign, Mandate},
    events::Recorder,
    health::Health,
    metrics::{Instance, Metrics},
    monitor::Turn,
    write::{SERVER_TIMEOUT, Writer},
};

/// Events written beside a burst of Bindings cut its rate by a third or more, so they wait for a lull.
const WRITES_IN_A_LULL: usize = 4;
/// How long the engine may work before watches and endpoints get a turn.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// A scheduler that has no server yet.
pub struct Driver {
    engine: Engine,
    advisers: Advisers,
    health: Health,
    mandate: Mandate,
    campaign: Option<Campaign>,
    lease: String,
    scrapes: mpsc::Receiver<Turn>,
}

impl Driver {
    /// The monitor reports "not ready" until [`Driver::run`] has caught up with the cluster.
    ///
    /// It calls nobody yet. The error says what is wrong with an outside server's settings.
    pub fn new(engine: Engine, election: Option<Election>) -> Result<(Self, Monitor), String> {
        let advisers = Advisers::new(&engine.planner().servers())?;
        let health = Health::default();
        engine.planner().watches().iter().for_each(|watch| health.awaits_watch(watch));
        let lease = election.as_ref().map(|election| election.name.clone()).unwrap_or_default();
        let (campaign, mandate) = election.map(|it| Campaign::new(it, &host(), health.clone())).unzip();
        let mandate = mandate.unwrap_or_default();
        let (requests, scrapes) = mpsc::channel(8);
        let monitor = Monitor { health: health.clone(), mandate: mandate.clone(), scrapes: requests };
        Ok((Self { engine, advisers, health, mandate, campaign, lease, scrapes }, monitor))
    }

    /// Schedules until `stop`, whatever the server does, and then finishes the writes in flight.
    pub async fn run(self, api: Api, stop: impl Future<Output = ()>) {
        let Self { engine, advisers, health, mandate, campaign, lease, scrapes } = self;
        let (resign, resigned) = oneshot::channel();
        let campaign = campaign.map(|campaign| tokio::spawn(campaign.run(api.clone(), resigned)));
        let metrics = Metrics::new(&api);
        let writer = Writer { api, health, mandate };
        let mut running = Running {
            recorder: Recorder::new(writer.clone(), host(), metrics.dropped_events.clone()),
            engine,
            writer,
            metrics,
            lease,
            advisers,
            writes: FuturesUnordered::new(),
            questions: FuturesUnordered::new(),
            term: 0,
            last_landing: Instant::now(),
        };
        running.schedule(scrapes, stop).await;
        running.finish_writes().await;
        // A successor must not read the cluster while a write of ours can still land.
        if let Some(campaign) = campaign.filter(|_| running.is_quiet()) {
            _ = resign.send(());
            _ = campaign.await;
        }
        running.recorder.flush().await;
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

struct Running {
    engine: Engine,
    writer: Writer,
    recorder: Recorder,
    metrics: Metrics,
    lease: String,
    advisers: Advisers,
    writes: FuturesUnordered<LocalBoxFuture<'static, (Write, Outcome)>>,
    questions: FuturesUnordered<LocalBoxFuture<'static, (PendingQuestion, Advice)>>,
    /// The term that the engine has caught up for.
    term: u64,
    /// Until when a write that got no reply may still land.
    last_landing: Instant,
}

impl Running {
    async fn schedule(&mut self, mut scrapes: mpsc::Receiver<Turn>, stop: impl Future<Output = ()>) {
        let (mut stop, mut mandate, mut watches) = (pin!(stop), self.writer.mandate.clone(), self.watch());
        loop {
            if let Some((term, _)) =
                mandate.current().filter(|&(term, _)| term != self.term && self.is_quiet())
            {
                // Only a fresh list is sure to show our predecessor's last writes.
                self.engine.take_over();
                (self.term, watches) = (term, self.watch());
            }
            // A decision should know all that has been heard.
            while let Some(event) = watches.try_next() {
                self.handle(event);
            }
            let is_leading = self.is_leading();
            let busy = is_leading && self.work();
            if is_leading && !busy && self.writes.len() < WRITES_IN_A_LULL {
                self.recorder.start_writing();
            }
            let has_room = is_leading && self.writes.len() < self.writer.api.pace().window();
            let timer = self.engine.next_timer().filter(|_| has_room);
            let until_timer = timer.and_then(|timer| timer.duration_since(Timestamp::now()).try_into().ok());
            tokio::select! {
                biased;
                () = &mut stop => return,
                Some((mut scrape, reply)) = scrapes.recv() => {
                    self.metrics.gather(&mut scrape, &self.engine, self.instance());
                    _ = reply.send(scrape);
                }
                Some((write, outcome)) = self.writes.next() => self.written(write, outcome),
                Some((inquiry, advice)) = self.questions.next() => {
                    self.metrics.asked(&inquiry.server, advice.error.is_none());
                    self.handle(Event::Answered(inquiry, advice));
                }
                Some(()) = self.recorder.next_written() => {}
                Some(event) = watches.next() => self.handle(event),
                Some(()) = mandate.changed() => {}
                () = yield_now(), if busy && has_room => {}
                () = sleep(until_timer.unwrap_or_default()), if timer.is_some() => {}
            }
        }
    }

    fn watch(&self) -> Follower {
        Follower::reporting_to(&self.writer.health, &self.writer.api, self.engine.planner().watches())
    }

    fn is_leading(&self) -> bool {
        self.writer.mandate.current().is_some_and(|(term, _)| term == self.term)
    }

    fn is_quiet(&self) -> bool {
        self.writes.is_empty() && self.last_landing <= Instant::now()
    }

    fn instance(&self) -> Instance {
        Instance {
            is_ready: self.writer.health.check().is_ok(),
            is_leading: self.is_leading(),
            lease: self.lease.as_str().into(),
            watch_ages: self.writer.health.watch_ages(),
        }
    }

    /// Returns whether the engine may have more to do.
    fn work(&mut self) -> bool {
        let (started, window) = (Instant::now(), self.writer.api.pace().window());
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
            self.last_landing = Instant::now() + SERVER_TIMEOUT;
        }
        self.handle(Event::Written(write, outcome));
    }

    /// `step` is how long the engine took to come up with these actions.
    fn carry_out(&mut self, step: Duration) {
        let mut bound_by_others = Vec::new();
        for action in self.engine.take_actions() {
            match action {
                Action::Write(write) => self.writes.push(self.writer.clone().carry_out(write).boxed_local()),
                Action::Ask(inquiry, question) => {
                    self.questions
                        .push(self.advisers.ask(self.writer.api.clone(), inquiry, question).boxed_local());
                }
                Action::Record(notice) => {
                    tracing::info!(pod = %notice.pod.key, reason = notice.reason, "{}", notice.note);
                    self.recorder.push(notice);
                }
                Action::Warn(warning) => tracing::warn!("{warning}"),
                Action::BoundByAnother(pod) => bound_by_others.push(pod),
                Action::Reviewed(review) => {
                    self.metrics.reviewed(&review);
                    log_review(&review);
                }
                Action::Decided => self.metrics.algorithm_seconds.observe(step.as_secs_f64()),
                Action::Attempted { profile, result, took } => {
                    self.metrics.attempted(&profile, result, step + took.try_into().unwrap_or_default());
                }
            }
        }
        // A standby sees its leader do this all day.
        for pod in bound_by_others.iter().filter(|_| self.is_leading()) {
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
