//! Keeping credentials fresh. Tokens, authorities and client certificates all rotate in one way: everything is
//! read again, and a new client replaces the old.

use std::{sync::Arc, time::Duration};

use kube::Client;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::connect::{Connection, Opened};

const REREAD_EVERY: Duration = Duration::from_secs(30);
/// The least time between two readings, and between two runs of a credential plugin.
const FILE_PAUSE: Duration = Duration::from_millis(500);
const PLUGIN_PAUSE: Duration = Duration::from_secs(3);
/// A run that hangs must not keep the next from being tried. It cannot be ended, so each gets twice as long.
const PLUGIN_DEADLINE: Duration = Duration::from_secs(10);
/// How long a request that got a 401 waits for a new reading.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Credentials {
    client: watch::Receiver<Client>,
    doubted: Arc<Notify>,
}

impl Credentials {
    pub(super) fn keep_fresh(connection: Connection, first: Opened) -> Self {
        let (clients, client) = watch::channel(first.client.clone());
        let doubted = Arc::new(Notify::new());
        tokio::spawn(renew(connection, first, clients, doubted.clone()));
        Self { client, doubted }
    }

    pub(super) fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// Has them read again at once.
    pub(super) fn doubt(&self) {
        self.doubted.notify_one();
    }

    pub(super) fn renewal(&self) -> impl Future<Output = bool> {
        let mut client = self.client.clone();
        client.mark_unchanged();
        async move { timeout(PATIENCE, client.changed()).await.is_ok_and(|changed| changed.is_ok()) }
    }
}

async fn renew(connection: Connection, first: Opened, clients: watch::Sender<Client>, doubted: Arc<Notify>) {
    let (mut complaint, mut deadline) = (None, PLUGIN_DEADLINE);
    loop {
        tokio::select! {
            () = clients.closed() => return,
            () = doubted.notified() => {}
            // The client runs a plugin again by itself, when its token is about to expire.
            () = sleep(REREAD_EVERY), if !first.runs_plugin => {}
        }
        let (reading, waited) = (timeout(deadline, connection.read()).await, deadline.as_secs());
        deadline = if reading.is_ok() { PLUGIN_DEADLINE } else { deadline.saturating_mul(2) };
        let trouble = match reading {
            Ok(Ok(opened)) if opened.server != first.server => Some("they are now for another server".into()),
            Ok(Ok(opened)) => {
                clients.send_replace(opened.client);
                None
            }
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some(format!("the credential plugin did not end within {waited} s")),
        };
        if let Some(cause) = trouble.as_ref().filter(|_| trouble != complaint) {
            tracing::warn!("keeping the old credentials: {cause}");
        }
        complaint = trouble;
        sleep(if first.runs_plugin { PLUGIN_PAUSE } else { FILE_PAUSE }).await;
    }
}
