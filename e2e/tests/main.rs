//! The end-to-end tests. They are one program, so that they share a few control planes.

mod agents;
mod claims;
mod devices;
mod gangs;
mod harness;
mod install;
mod load;
mod messages;
mod operate;
mod parity;
mod production;
mod room;
mod scheduling;
