//! `cargo measure`: a module per benchmark. Only ratios from one run mean anything.

mod balance;
mod bare;
mod churn;
mod claims;
mod costly;
mod engine;
mod failover;
mod packing;
mod page;
mod preempt;
mod race;
mod replay;
mod schedulers;
mod scrape;
mod slices;
mod soak;
mod start;
mod steady;
mod stopwatch;
mod team_rate;
mod usage;
mod workload;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Drain one backlog with bare Bindings, with kube-scheduler and with Berth.
    Race(race::Race),
    /// Start each scheduler on a large, full cluster.
    Start(start::Start),
    /// Time pods that arrive steadily, from creation to bound.
    Steady(steady::Steady),
    /// Let pods come and go beside thousands that cannot fit.
    Crowd(churn::Crowd),
    /// Let ever-new pods, gangs, claims and slices come and go, and follow Berth's memory.
    Soak(soak::Soak),
    /// Stop the leader, kill the leader and restart the API server, and time the next bind.
    Failover(failover::Failover),
    /// Time the engine alone, with every feasible node scored.
    Engine(engine::EngineAlone),
    /// Time inputs that could be costly, each beside a like input that is not.
    Costly(costly::Costly),
    /// Hand GPU slices over to simulated plugins, with Berth and with a bare client that replays its writes.
    Slices(slices::Slices),
    /// Allocate ResourceClaims with Berth, with kube-scheduler and with a bare client that replays Berth's writes.
    Claims(claims::Claims),
    /// Scrape the metrics of a large cluster, and time pods meanwhile.
    Scrape(scrape::Scrape),
    /// Write the page of `top -o html` for a large cluster, and time Chromium as it opens that.
    Page(page::Page),
    /// Simulate DRS's workloads, and compare how level each way of scoring keeps the nodes.
    Balance(balance::Balance),
    /// Fill a GPU cluster from the openb trace and other workloads, with Berth, FGD, best fit and at random.
    Packing(packing::Packing),
    /// Let the openb trace's pods come and go, with and without Defragment.
    Defragment(packing::Defragment),
    /// Deal the openb trace out to ten teams with bursts: with no teams, with static quotas and with guarantees.
    Teams(packing::Teams),
    /// Time the engine alone with many teams and a long queue, and without the teams.
    TeamRate(team_rate::TeamRate),
    /// Let urgent pods preempt on full nodes, with kube-scheduler and with Berth.
    Preempt(preempt::Preempt),
    /// Time the search for a large gang's victims, with the engine alone.
    GangVictims(preempt::GangVictims),
}

impl Benchmark {
    pub async fn run(self) {
        match self {
            Self::Race(race) => race.run().await,
            Self::Start(start) => start.run().await,
            Self::Steady(steady) => steady.run().await,
            Self::Crowd(crowd) => crowd.run().await,
            Self::Soak(soak) => soak.run().await,
            Self::Failover(failover) => failover.run().await,
            Self::Engine(engine) => engine.run(),
            Self::Costly(costly) => costly.run(),
            Self::Slices(slices) => slices.run().await,
            Self::Claims(claims) => claims.run().await,
            Self::Scrape(scrape) => scrape.run().await,
            Self::Page(page) => page.run().await,
            Self::Balance(balance) => balance.run(),
            Self::Packing(packing) => exit_on_error(packing.run()),
            Self::Defragment(defragment) => exit_on_error(defragment.run()),
            Self::Teams(teams) => exit_on_error(teams.run()),
            Self::TeamRate(rate) => rate.run(),
            Self::Preempt(preempt) => preempt.run().await,
            Self::GangVictims(victims) => victims.run(),
        }
    }
}

fn exit_on_error(result: anyhow::Result<()>) {
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        std::process::exit(1)
    }
}
