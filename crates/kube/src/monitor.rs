//! What the HTTP endpoints may ask of a running scheduler.

use tokio::sync::{mpsc, oneshot};

use crate::{Exposition, election::Mandate, health::Health, metrics::Scrape};

/// Asks the scheduler to do a slice of a scrape, and hand it back.
pub(crate) type Turn = (Scrape, oneshot::Sender<Scrape>);

#[derive(Clone)]
pub struct Monitor {
    pub(crate) health: Health,
    pub(crate) mandate: Mandate,
    pub(crate) scrapes: mpsc::Sender<Turn>,
}

impl Monitor {
    /// A standby is ready, or no rollout could replace its leader. The error has a line for each cause.
    pub fn readiness(&self) -> Result<String, String> {
        self.health.check().map(|()| self.mandate.waits_for().unwrap_or_else(|| "ok".into()) + "\n")
    }

    /// In the OpenMetrics text format. `None` once the scheduler has stopped.
    pub async fn metrics(&self) -> Option<Exposition> {
        let mut scrape = Scrape::default();
        while !scrape.is_complete() {
            let (reply, advanced) = oneshot::channel();
            self.scrapes.send((scrape, reply)).await.ok()?;
            scrape = advanced.await.ok()?;
            // Or two scrapes could take turns and keep watches and writes from theirs.
            tokio::task::yield_now().await;
        }
        Some(scrape.finish())
    }
}
