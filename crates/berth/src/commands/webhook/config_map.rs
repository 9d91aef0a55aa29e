//! Polls HAMi's ConfigMap by name, so that the webhook's role needs no `list` permission.

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use berth_kube::{Api, ApiError};
use berth_model::Key;
use tokio::time::sleep;

use super::review::Reviewer;

const BETWEEN_FIRST_TRIES: Duration = Duration::from_secs(1);
const BETWEEN_READS: Duration = Duration::from_secs(10);

pub(super) struct Reader {
    api: Api,
    key: Key,
    reviewer: Arc<Reviewer>,
    /// The outcome that was logged last: the configuration in use, or the trouble.
    logged: Option<Result<String, String>>,
}

impl Reader {
    /// Returns once the server has answered, and goes on polling in the background.
    pub(super) async fn start(api: Api, key: Key, reviewer: Arc<Reviewer>) {
        let mut reader = Self { api, key, reviewer, logged: None };
        while !reader.read().await {
            sleep(BETWEEN_FIRST_TRIES).await;
        }
        tokio::spawn(async move {
            loop {
                sleep(BETWEEN_READS).await;
                reader.read().await;
            }
        });
    }

    /// Reads the ConfigMap and applies it. Returns whether the server returned it or said that it does not exist.
    async fn read(&mut self) -> bool {
        let path = format!("/api/v1/namespaces/{}/configmaps/{}", self.key.namespace, self.key.name);
        let config_map = match berth_kube::get_or_post(&self.api, &path, None).await {
            Err(ApiError { code: Some(404), .. }) => Ok(None),
            reply => reply.map(Some).map_err(|cause| cause.to_string()),
        };
        let is_answered = config_map.is_ok();
        let mut admission = self.reviewer.admission.write().unwrap_or_else(PoisonError::into_inner);
        let outcome =
            config_map.and_then(|it| admission.configure(it.as_ref())).map(|()| admission.configuration());
        match &outcome {
            _ if self.logged.as_ref() == Some(&outcome) => {}
            Ok(configuration) => tracing::info!("{configuration}"),
            Err(cause) => {
                tracing::warn!("ConfigMap {} cannot be read, and is tried again: {cause}", self.key)
            }
        }
        self.logged = Some(outcome);
        is_answered
    }
}
