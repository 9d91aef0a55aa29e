//! Berth's end-to-end harness.
