//! What the HTTP endpoints may ask of a running scheduler.

use tokio::sync::{mpsc, oneshot};

use crate::health::Health;

#[derive(Clone)]
pub struct Monitor {
    pub(crate) health: Health,
    pub(crate) scrapes: mpsc::Sender<oneshot::Sender<String>>,
}

impl Monitor {
    /// The error has a line for each cause.
    pub fn readiness(&self) -> Result<(), String> {
        self.health.check()
    }

    /// In the OpenMetrics text format. `None` once the scheduler has stopped.
    pub async fn metrics(&self) -> Option<String> {
        let (reply, text) = oneshot::channel();
        self.scrapes.send(reply).await.ok()?;
        text.await.ok()
    }
}
