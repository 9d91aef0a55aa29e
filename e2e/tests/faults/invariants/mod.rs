//! Checks the invariants: those that must hold at every step, and those that must hold once the faults have stopped.

mod always;
mod at_rest;
mod claims;
mod evictions;
mod gangs;
mod room;
mod teams;
