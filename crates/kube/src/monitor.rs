//! Gives the HTTP endpoints a running scheduler's liveness, readiness and metrics.

use tokio::sync::{mpsc, oneshot};

use crate::{Exposition, election::Leadership, health::Health, metrics::Scrape};

/// Asks the driver to gather one time slice of a scrape and send the scrape back.
pub(crate) type ScrapeRequest = (Scrape, oneshot::Sender<Scrape>);

#[derive(Clone)]
pub struct Monitor {
    pub(crate) health: Health,
    pub(crate) leadership: Leadership,
    pub(crate) scrapes: mpsc::Sender<ScrapeRequest>,
}

impl Monitor {
    /// The body of `/healthz`. It fails while the engine is stuck, and does not wait for the engine.
    pub fn liveness(&self) -> Result<String, String> {
        self.health.liveness().map(|()| "ok\n".into()).map_err(|cause| cause + "\n")
    }

    /// The body of `/readyz`; an error has a line for each cause. A standby counts as ready, or a rolling update
    /// could never replace the leader.
    pub fn readiness(&self) -> Result<String, String> {
        self.health.check().map(|()| self.leadership.waits_for().unwrap_or_else(|| "ok".into()) + "\n")
    }

    /// Gathers the body of `/metrics`. `None` once the scheduler has stopped.
    pub async fn metrics(&self) -> Option<Exposition> {
        let mut scrape = Scrape::default();
        while !scrape.is_complete() {
            let (reply, advanced) = oneshot::channel();
            self.scrapes.send((scrape, reply)).await.ok()?;
            scrape = advanced.await.ok()?;
            // Yields so that two concurrent scrapes cannot starve watches and writes.
            tokio::task::yield_now().await;
        }
        Some(scrape.finish())
    }
}
