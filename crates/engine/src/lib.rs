//! Internal to Berth.
