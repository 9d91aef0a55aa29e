//! Reads the API server's address and our credentials.

use std::{env, path::PathBuf, sync::Arc};

use http::Uri;

use super::throttle::RateLimit;
use crate::client::{
    auth::Authenticator,
    http::Client,
    kubeconfig::{self, Settings},
};

#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// If `None`: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub rate_limit: Option<RateLimit>,
}

/// The kubeconfig is missing or wrong. No server has been called yet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// A client built from one read of the kubeconfig and the files that it names.
pub(super) struct Opened {
    pub(super) client: Client,
    /// Set if the credentials come from a credential plugin.
    pub(super) plugin: Option<Arc<Authenticator>>,
    pub(super) server: Uri,
    pub(super) namespace: String,
    /// The kubeconfig's context. `None` for the pod's service account.
    pub(super) context: Option<String>,
}

impl Connection {
    /// Reads on another thread, since a file or a credential plugin may hang.
    pub(super) async fn read(&self) -> Result<Opened, ConnectError> {
        let connection = self.clone();
        let read = move || {
            let (source, files) = connection.source()?;
            connection.read_from(files).map_err(|cause| format!("{source}: {cause}"))
        };
        tokio::task::spawn_blocking(read)
            .await
            .map_err(|error| error.to_string())
            .flatten()
            .map_err(ConnectError)
    }

    /// Returns the name of the kubeconfig's source and its files, which are `None` for the pod's service account.
    /// Unlike `Config::infer`, it does not try the next source when one is broken.
    fn source(&self) -> Result<(String, Option<Vec<PathBuf>>), String> {
        let from_env = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let in_home = env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        match (&self.kubeconfig, from_env, &in_home) {
            (Some(path), ..) | (None, None, Some(path)) => {
                Ok((path.display().to_string(), Some(vec![path.clone()])))
            }
            (None, Some(paths), _) => {
                let source = format!("KUBECONFIG={}", paths.display());
                // kubectl skips the files that do not exist.
                let files: Vec<_> =
                    env::split_paths(&paths).filter(|it| it.try_exists().unwrap_or(true)).collect();
                if files.is_empty() {
                    return Err(format!("{source}: cannot be read: no such file exists"));
                }
                Ok((source, Some(files)))
            }
            (None, None, None) if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                Ok(("the pod's service account".into(), None))
            }
            (None, None, None) => Err("no cluster to talk to: pass --kubeconfig or set KUBECONFIG".into()),
        }
    }

    fn read_from(&self, files: Option<Vec<PathBuf>>) -> Result<Opened, String> {
        let (settings, context) = match files {
            Some(files) => {
                let mut kubeconfig = kubeconfig::read(&files)?;
                let context = self.context.clone().filter(|it| !it.is_empty()).or(kubeconfig.current_context);
                kubeconfig.current_context = context.clone();
                (Settings::of(kubeconfig)?, context)
            }
            None => (Settings::in_cluster()?, None),
        };
        let config = &settings.config;
        let (server, namespace) = (config.cluster_url.clone(), config.default_namespace.clone());
        let runs_plugin = config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some();
        let (client, authenticator) = Client::new(settings)?;
        Ok(Opened { client, plugin: runs_plugin.then(|| authenticator.into()), server, namespace, context })
    }
}
