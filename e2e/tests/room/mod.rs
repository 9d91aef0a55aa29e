//! Making room: gangs that preempt, pods that are moved, teams, and what `simulate` predicts of evictions.

mod brute_force;
mod controllers;
mod model;
mod planning;
mod teams;
