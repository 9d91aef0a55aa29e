//! Reloads credentials. Tokens, certificate authorities and client certificates rotate in the same way: everything
//! is read again, and a new client replaces the old one.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::connect::{Connection, Opened};
use crate::client::{auth::Authenticator, http::Client};

const REREAD_EVERY: Duration = Duration::from_secs(30);
/// How often a credential plugin's token is checked. The plugin is run only if the token has under a minute left.
const CHECK_TOKEN_EVERY: Duration = Duration::from_secs(10);
/// The least time between two reloads from files, and between two runs of a credential plugin.
const FILE_PAUSE: Duration = Duration::from_millis(500);
const PLUGIN_PAUSE: Duration = Duration::from_secs(3);
/// How long to wait for a credential plugin or a file. A read that hangs cannot be ended, so the wait doubles after
/// each timeout to limit how many pile up.
const READ_DEADLINE: Duration = Duration::from_secs(10);
/// How long a request that got a 401 waits for the credentials to be reloaded.
const RELOAD_WAIT: Duration = Duration::from_secs(1);

/// A pool of connections to the API server. The Lease has its own, so that it needs nothing from the engine's thread.
#[derive(Clone, Copy)]
pub(super) enum Pool {
    Main,
    Lease,
}

/// A client for each [`Pool`].
type Clients = [Arc<Client>; 2];

fn clients(client: &Client) -> Clients {
    [client.clone(), client.with_own_pool()].map(Arc::new)
}

pub(super) struct Credentials {
    clients: watch::Receiver<Clients>,
    reload: Arc<Notify>,
}

impl Credentials {
    /// Starts the task that reloads them, on the current runtime.
    pub(super) fn keep_fresh(connection: Connection, first: Opened) -> Self {
        let (sender, clients) = watch::channel(clients(&first.client));
        let reload = Arc::new(Notify::new());
        tokio::spawn(Reloader { connection, opened: first, clients: sender }.run(reload.clone()));
        Self { clients, reload }
    }

    pub(super) fn client(&self, pool: Pool) -> Arc<Client> {
        self.clients.borrow()[pool as usize].clone()
    }

    /// Asks for the credentials to be reloaded now.
    pub(super) fn request_reload(&self) {
        self.reload.notify_one();
    }

    pub(super) fn renewal(&self) -> impl Future<Output = bool> {
        let mut clients = self.clients.clone();
        clients.mark_unchanged();
        async move { timeout(RELOAD_WAIT, clients.changed()).await.is_ok_and(|changed| changed.is_ok()) }
    }
}

struct Reloader {
    connection: Connection,
    opened: Opened,
    clients: watch::Sender<Clients>,
}

impl Reloader {
    async fn run(mut self, reload: Arc<Notify>) {
        let (mut last_logged, mut deadline) = (None, READ_DEADLINE);
        loop {
            let plugin = self.opened.plugin.clone();
            let (period, pause, reader) = match plugin {
                Some(_) => (CHECK_TOKEN_EVERY, PLUGIN_PAUSE, "the credential plugin"),
                None => (REREAD_EVERY, FILE_PAUSE, "reading their files"),
            };
            let is_requested = tokio::select! {
                () = self.clients.closed() => return,
                () = reload.notified() => true,
                () = sleep(period) => false,
            };
            // After a failure the plugin's state is read anew: a run that hangs keeps it locked.
            let outcome = match plugin {
                Some(plugin) if !is_requested && last_logged.is_none() => {
                    timeout(deadline, self.check_token(plugin)).await
                }
                _ => timeout(deadline, self.reread()).await,
            };
            let waited = deadline.as_secs();
            deadline = if outcome.is_ok() { READ_DEADLINE } else { deadline.saturating_mul(2) };
            let trouble =
                outcome.unwrap_or_else(|_| Err(format!("{reader} did not end within {waited} s"))).err();
            if trouble != last_logged
                && let Some(cause) = &trouble
            {
                tracing::warn!("keeping the old credentials: {cause}");
            }
            if is_requested || trouble.is_some() {
                sleep(pause).await;
            }
            last_logged = trouble;
        }
    }

    async fn reread(&mut self) -> Result<(), String> {
        let opened = self.connection.read().await.map_err(|error| error.to_string())?;
        if opened.server != self.opened.server {
            return Err("they are now for another server".into());
        }
        self.clients.send_replace(clients(&opened.client));
        self.opened = opened;
        Ok(())
    }

    async fn check_token(&self, plugin: Arc<Authenticator>) -> Result<(), String> {
        let header = spawn_blocking(move || plugin.header()).await.map_err(|error| error.to_string())??;
        self.clients.send_modify(|clients| {
            for client in clients {
                Arc::make_mut(client).authorization = header.clone();
            }
        });
        Ok(())
    }
}
