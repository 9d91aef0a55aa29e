//! The trace's pods, dealt out to ten teams whose demand comes in bursts. The live engine decides.
//!
//! Each hour a team asks for 60% of a tenth of the cards, or with a chance of one in five for 250%. A pod runs for a
//! random time, an hour on average. A victim is recreated at once, and starts from the beginning.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use berth_model::{Key, tree};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    berth::Berth,
    protocol::Workload,
    trace,
    world::{Host, Request},
};
use crate::{
    in_memory::{Change, InMemory},
    measure::schedulers::{quantile, row},
    table,
};

const TEAMS: usize = 10;
/// Pods come and end only at these intervals, in seconds.
const TICK: i64 = 30;
const HOUR: i64 = 3600;
/// The first hours fill the cluster, and are not measured.
const WARM_UP: i64 = 2 * HOUR;

#[derive(clap::Args)]
pub struct Teams {
    /// The folder with the openb trace's CSV files.
    trace: PathBuf,
    #[arg(long, default_value = "8")]
    hours: i64,
    /// Takes one node in this many.
    #[arg(long, default_value = "10")]
    every: usize,
    /// The percentage of the cards that the guarantees come to.
    #[arg(long, default_value = "90")]
    guaranteed: i64,
    #[arg(long, default_value = "0")]
    seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sharing {
    NoTeams,
    StaticQuotas,
    Guarantees,
}

struct Job<'a> {
    team: usize,
    request: &'a Request,
    arrives: i64,
    lasts: i64,
}

impl Teams {
    pub(in crate::measure) fn run(self) -> Result<()> {
        let (name, mut workload) = trace::read(&self.trace)?.swap_remove(0);
        workload.hosts = workload.hosts.into_iter().step_by(self.every.max(1)).collect();
        let jobs = self.jobs(&workload);
        let (mut rows, mut waits) = (Vec::new(), Vec::new());
        for sharing in [Sharing::NoTeams, Sharing::StaticQuotas, Sharing::Guarantees] {
            eprintln!("Running with {sharing:?}");
            let (figures, by_team) = self.play(&workload, &jobs, sharing);
            rows.push(row(&format!("{sharing:?}"), &figures));
            waits.push(by_team);
        }
        let (hours, nodes, pods) = (self.hours, workload.hosts.len(), jobs.len());
        println!(
            "\n{hours} hours of {name} on {nodes} nodes, {pods} pods, {}% guaranteed\n",
            self.guaranteed
        );
        let header = [
            "SHARING",
            "ALLOCATED %",
            "EVICTIONS",
            "PODS WITHIN A GUARANTEE",
            "% OF THOSE THAT WAIT AT MOST 31 S",
            "THEIR P99 WAIT (S)",
        ];
        table::print(header, rows);
        println!("\nThe mean wait of each team's pods, in seconds\n");
        let of_team = |team: usize| row(&team.to_string(), &Vec::from_iter(waits.iter().map(|it| it[team])));
        table::print(["TEAM", "NO TEAMS", "STATIC QUOTAS", "GUARANTEES"], (0..TEAMS).map(of_team));
        Ok(())
    }

    fn jobs<'a>(&self, workload: &'a Workload) -> Vec<Job<'a>> {
        let (mut rng, mut jobs) = (Rng::with_seed(self.seed), Vec::new());
        let tenth = workload.hosts.iter().map(Host::card_memory).sum::<i64>() / TEAMS as i64;
        let (mut percents, mut owed) = ([0; TEAMS], [0; TEAMS]);
        for arrives in (0..WARM_UP + self.hours * HOUR).step_by(TICK as usize) {
            for team in 0..TEAMS {
                if arrives % HOUR == 0 {
                    percents[team] = if rng.u8(..5) == 0 { 250 } else { 60 };
                }
                owed[team] += tenth * percents[team] / 100 * TICK / HOUR;
                while owed[team] > 0 {
                    let request = &workload.pods[rng.usize(..workload.pods.len())];
                    owed[team] -= request.demand();
                    let lasts = (-(1.0 - rng.f64()).ln() * HOUR as f64) as i64;
                    jobs.push(Job { team, request, arrives, lasts });
                }
            }
        }
        jobs
    }

    /// A pod that still waits at the end counts with its wait so far.
    fn play(&self, workload: &Workload, jobs: &[Job], sharing: Sharing) -> ([f64; 5], [f64; TEAMS]) {
        let capacity: i64 = workload.hosts.iter().map(Host::card_memory).sum();
        let guarantee = capacity * self.guaranteed / 100 / TEAMS as i64;
        let team = |team| {
            let cards = json!({"cards": format!("{guarantee}m")});
            let max = (sharing == Sharing::StaticQuotas).then_some(&cards);
            json!({"name": format!("t{team}"), "namespaces": [format!("t{team}")], "guarantee": cards, "max": max})
        };
        let plugin = json!({"name": "Teams", "args": {"teams": Vec::from_iter((0..TEAMS).map(team))}});
        let profile =
            json!({"pluginConfig": Vec::from_iter((sharing != Sharing::NoTeams).then_some(plugin))});
        let Berth { planner, now: start, .. } = Berth::configured(
            &workload.hosts,
            false,
            &[tree::read_strictly(&profile).expect("a valid profile")],
        );
        let (mut cluster, mut writer) = (InMemory::new(planner, start), Berth::new(&[], false));
        // A pod's name is its job's number and how often that was evicted.
        let mut create = |cluster: &mut InMemory, number: usize, run: usize| {
            let mut pod = writer.as_pod(number, jobs[number].request);
            pod["metadata"]["namespace"] = format!("t{}", jobs[number].team).into();
            pod["metadata"]["name"] = format!("{number}-{run}").into();
            cluster.create(pod);
        };
        let number_of =
            |pod: &Key| pod.name.split('-').next().and_then(|it| it.parse::<usize>().ok()).expect("a number");
        let seconds = |at: Timestamp| at.duration_since(start).as_secs_f64();

        let end = WARM_UP + self.hours * HOUR;
        let (mut asked, mut allocated, mut sum, mut evictions) = ([0; TEAMS], 0, 0.0, 0);
        let (mut running, mut ends) = (BTreeSet::<Key>::new(), BTreeSet::<(i64, Key)>::new());
        let (mut first_bound, mut is_within) = (vec![None; jobs.len()], Vec::new());
        for time in (0..end).step_by(TICK as usize) {
            while let Some((_, pod)) = ends.first().filter(|(at, _)| *at <= time).cloned() {
                ends.pop_first();
                if running.remove(&pod) {
                    let Job { team, request, .. } = jobs[number_of(&pod)];
                    (asked[team], allocated) = (asked[team] - request.demand(), allocated - request.demand());
                    cluster.remove(&pod);
                }
            }
            while let Some(job) = jobs.get(is_within.len()).filter(|job| job.arrives <= time) {
                asked[job.team] += job.request.demand();
                create(&mut cluster, is_within.len(), 0);
                is_within.push(job.request.cards > 0 && asked[job.team] <= guarantee);
            }
            // The last instant belongs to the next tick, so that its arrivals and departures come first.
            let until = start + SignedDuration::from_secs(time + TICK);
            while let Some(change) = cluster.next_change(until - SignedDuration::from_nanos(1)) {
                match change {
                    Change::Bound(pod) => {
                        let number = number_of(&pod.key);
                        first_bound[number].get_or_insert(seconds(cluster.now));
                        allocated += jobs[number].request.demand();
                        ends.insert((time + jobs[number].lasts, pod.key.clone()));
                        running.insert(pod.key.clone());
                    }
                    Change::Evicted(eviction) if running.remove(&eviction.victim.key) => {
                        let number = number_of(&eviction.victim.key);
                        allocated -= jobs[number].request.demand();
                        evictions += 1;
                        create(&mut cluster, number, evictions);
                    }
                    Change::Evicted(_) => {}
                }
            }
            cluster.now = until;
            if time < WARM_UP {
                continue;
            }
            sum += 100.0 * allocated as f64 / capacity as f64 / (self.hours * HOUR / TICK) as f64;
        }

        let wait = |number: usize| first_bound[number].unwrap_or(end as f64) - jobs[number].arrives as f64;
        let measured = || (0..jobs.len()).filter(|&number| jobs[number].arrives >= WARM_UP);
        let within: Vec<_> = measured().filter(|&number| is_within[number]).map(wait).collect();
        // A refused pod is retried within a second of its victim's end.
        let prompt = within.iter().filter(|&&wait| wait <= InMemory::GRACE.as_secs_f64() + 1.0).count();
        let mean = |team| {
            let waits: Vec<_> = measured().filter(|&number| jobs[number].team == team).map(wait).collect();
            waits.iter().sum::<f64>() / waits.len() as f64
        };
        let (count, p99) = (within.len() as f64, quantile(within.iter().copied(), 0.99));
        ([sum, evictions as f64, count, 100.0 * prompt as f64 / count, p99], std::array::from_fn(mean))
    }
}
