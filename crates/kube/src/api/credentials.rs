//! Reloads credentials. Tokens, certificate authorities and client certificates rotate in the same way: everything
//! is read again, and a new client replaces the old one.

use std::{sync::Arc, time::Duration};

use kube::Client;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::connect::{Connection, Opened};

const REREAD_EVERY: Duration = Duration::from_secs(30);
/// The least time between two reloads from files, and between two runs of a credential plugin.
const FILE_PAUSE: Duration = Duration::from_millis(500);
const PLUGIN_PAUSE: Duration = Duration::from_secs(3);
/// How long to wait for a credential plugin. A run that hangs cannot be killed, so the wait doubles after each
/// timeout to limit how many pile up.
const PLUGIN_DEADLINE: Duration = Duration::from_secs(10);
/// How long a request that got a 401 waits for the credentials to be reloaded.
const RELOAD_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Credentials {
    client: watch::Receiver<Client>,
    reload: Arc<Notify>,
}

impl Credentials {
    pub(super) fn keep_fresh(connection: Connection, first: Opened) -> Self {
        let (clients, client) = watch::channel(first.client.clone());
        let reload = Arc::new(Notify::new());
        tokio::spawn(renew(connection, first, clients, reload.clone()));
        Self { client, reload }
    }

    pub(super) fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// Asks for the credentials to be reloaded now.
    pub(super) fn request_reload(&self) {
        self.reload.notify_one();
    }

    pub(super) fn renewal(&self) -> impl Future<Output = bool> {
        let mut client = self.client.clone();
        client.mark_unchanged();
        async move { timeout(RELOAD_WAIT, client.changed()).await.is_ok_and(|changed| changed.is_ok()) }
    }
}

async fn renew(connection: Connection, first: Opened, clients: watch::Sender<Client>, reload: Arc<Notify>) {
    let (mut last_logged, mut deadline) = (None, PLUGIN_DEADLINE);
    loop {
        tokio::select! {
            () = clients.closed() => return,
            () = reload.notified() => {}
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
        if trouble != last_logged
            && let Some(cause) = &trouble
        {
            tracing::warn!("keeping the old credentials: {cause}");
        }
        last_logged = trouble;
        sleep(if first.runs_plugin { PLUGIN_PAUSE } else { FILE_PAUSE }).await;
    }
}
