//! Making room: gangs that preempt, and pods that are moved.

mod brute_force;
mod controllers;
mod model;
