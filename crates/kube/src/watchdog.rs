//! Notices that the engine's thread is stuck.

use std::time::Duration;

use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};

use crate::health::Health;

/// Far longer than any decision takes.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

/// Gives the engine's runtime an empty task again and again, and reports one that is not run in time. It must run on
/// another thread.
pub(crate) async fn watch(engine: Handle, health: Health) {
    loop {
        let mut probe = engine.spawn(async {});
        if timeout(STUCK_AFTER, &mut probe).await.is_err() {
            health.engine_is_stuck(STUCK_AFTER);
            _ = probe.await;
            health.engine_runs();
        }
        sleep(BETWEEN_CHECKS).await;
    }
}
