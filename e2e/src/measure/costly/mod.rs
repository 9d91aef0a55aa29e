//! Inputs that could make one tenant's pods expensive for everyone, each beside a like input that is not.

mod cards;
mod case;
mod queue;
mod quotas;
mod reading;
mod rules;

use self::case::{Case, Input};
use crate::table;

const CASES: &[&[Case]] = &[cards::CASES, queue::CASES, quotas::CASES, reading::CASES, rules::CASES];

#[derive(clap::Args)]
pub struct Costly {
    /// Runs only the cases whose name contains this.
    #[arg(default_value = "")]
    name: String,
    /// The sizes to run, in percent of each case's own.
    #[arg(long, default_value = "100,1000", value_delimiter = ',')]
    percent: Vec<usize>,
}

impl Costly {
    pub(super) fn run(self) {
        let cases = CASES.iter().copied().flatten().filter(|case| case.name.contains(&self.name));
        let runs =
            cases.flat_map(|case| self.percent.iter().map(move |percent| (case, case.size * percent / 100)));
        let row = |(case, size): (&Case, usize)| {
            let [costly, like] = [Input::Costly, Input::Like].map(|input| {
                let mut runs = [(); 3].map(|()| (case.run)(size.max(1), input));
                runs.sort_by_key(|run| run.took);
                let [_, median, _] = runs;
                median
            });
            let ratio = format!("{:.1}", costly.took.div_duration_f64(like.took));
            let [took, like] =
                [costly.took, like.took].map(|took| format!("{:.1}", took.as_secs_f64() * 1e3));
            [case.name.into(), size.to_string(), took, like, ratio, costly.outcome]
        };
        table::print(["CASE", "SIZE", "MS", "LIKE INPUT, MS", "RATIO", "OUTCOME"], runs.map(row));
    }
}
