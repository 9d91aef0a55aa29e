//! Berth against Kubernetes' own scheduler and controllers.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BERTH_PARITY_VERDICTS` | How many verdicts, each of one pod on one node, to compare |
//! | `BERTH_PARITY_SEED` | The seed of the first random cluster |

mod claims;
mod differential;
mod helpers;
mod oracle;
mod preemption;
mod random;
mod scenarios;
mod victims;
mod volumes;
mod wire;
