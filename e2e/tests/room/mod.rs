//! Making room: gangs that preempt, pods that are moved, teams, and what `simulate` predicts of evictions.

mod brute_force;
mod controllers;
mod model;
mod planning;
mod teams;

fn budget_version() -> &'static str {
    if berth_e2e::programs::minor_release() < 21 { "policy/v1beta1" } else { "policy/v1" }
}
