//! Finding the API server and our credentials.

use std::path::PathBuf;

use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{
    Api,
    api::{causes, describe},
};

#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// Else `KUBECONFIG`, else the file in the home folder, else the pod's own account.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub rate_limit: Option<RateLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub interval: std::time::Duration,
    pub burst: u32,
}

/// The kubeconfig is missing or wrong. No server has been called yet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl Connection {
    pub async fn open(self) -> Result<Api, ConnectError> {
        let (source, config) = self.config().await?;
        let failed = |cause| ConnectError(format!("{source}: {cause}"));
        let mut config = config.map_err(failed)?;
        // A retry hidden in the client could land a Binding long after we gave it up.
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
        let (host, namespace) =
            (config.cluster_url.authority().map(ToString::to_string), config.default_namespace.clone());
        // Building a client runs the kubeconfig's exec plugin, and blocks.
        let client =
            tokio::task::spawn_blocking(|| Client::try_from(config).map_err(|error| describe(&error))).await;
        let client = client.map_err(|error| error.to_string()).flatten().map_err(failed)?;
        Ok(Api::new(client, host.unwrap_or_default(), namespace, self.rate_limit))
    }

    /// Where the configuration came from, and what it says. Unlike `Config::infer`, this never hides a broken
    /// file by falling back to the next source.
    async fn config(&self) -> Result<(String, Result<Config, String>), ConnectError> {
        let from_env = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let in_home = std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        let (source, kubeconfig) = match (&self.kubeconfig, from_env, &in_home) {
            (Some(path), ..) | (None, None, Some(path)) => {
                (path.display().to_string(), Kubeconfig::read_from(path))
            }
            (None, Some(paths), _) => (format!("KUBECONFIG={}", paths.display()), Kubeconfig::read()),
            (None, None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                return Ok((
                    "the pod's service account".into(),
                    Config::incluster().map_err(|error| causes(&error)),
                ));
            }
            (None, None, None) => {
                return Err(ConnectError(
                    "no cluster to talk to: pass --kubeconfig or set KUBECONFIG".into(),
                ));
            }
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = async { Config::from_custom_kubeconfig(kubeconfig?, &options).await }.await;
        // A YAML error goes on to quote the file, credentials and all.
        Ok((source, config.map_err(|error| causes(&error).lines().next().unwrap_or_default().to_owned())))
    }
}
