//! Reads the API server's address and our credentials.

use std::{path::PathBuf, time::Duration};

use http::{HeaderValue, Uri, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::{
    errors::{causes, describe},
    throttle::RateLimit,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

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
    pub(super) server: Uri,
    pub(super) runs_plugin: bool,
    pub(super) namespace: String,
    /// The kubeconfig's context. `None` for the pod's service account.
    pub(super) context: Option<String>,
}

impl Connection {
    pub(super) async fn read(&self) -> Result<Opened, ConnectError> {
        let (source, kubeconfig) = self.kubeconfig()?;
        let opened = async {
            let Some(kubeconfig) = kubeconfig else {
                return build(Config::incluster().map_err(|error| causes(&error))?, None).await;
            };
            let first_line = |error| match error {
                KubeconfigError::ReadConfig(cause, _) => format!("cannot be read: {cause}"),
                // The later lines of a YAML error quote the file, which holds credentials.
                other => causes(&other).lines().next().unwrap_or_default().to_owned(),
            };
            let kubeconfig = kubeconfig.map_err(first_line)?;
            let context = self.context.clone().or_else(|| kubeconfig.current_context.clone());
            let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
            build(Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(first_line)?, context)
                .await
        };
        opened.await.map_err(|cause| ConnectError(format!("{source}: {cause}")))
    }

    /// Returns the name of the kubeconfig's source and its contents, which are `None` for the pod's service
    /// account. Unlike `Config::infer`, it reports a broken file and does not try the next source.
    fn kubeconfig(&self) -> Result<(String, Option<Loaded>), ConnectError> {
        let from_env = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let in_home = std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        match (&self.kubeconfig, from_env, &in_home) {
            (Some(path), ..) | (None, None, Some(path)) => {
                Ok((path.display().to_string(), Some(Kubeconfig::read_from(path))))
            }
            (None, Some(paths), _) => {
                Ok((format!("KUBECONFIG={}", paths.display()), Some(Kubeconfig::read())))
            }
            (None, None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                Ok(("the pod's service account".into(), None))
            }
            (None, None, None) => {
                Err(ConnectError("no cluster to talk to: pass --kubeconfig or set KUBECONFIG".into()))
            }
        }
    }
}

type Loaded = Result<Kubeconfig, KubeconfigError>;

async fn build(mut config: Config, context: Option<String>) -> Result<Opened, String> {
    // Reads the token file here: kube would send its trailing newline, and would prefer an inline token, which
    // cannot rotate.
    if let Some(path) = config.auth_info.token_file.take() {
        let token = std::fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
        let token = token.trim_start_matches('\u{feff}').trim();
        if token.is_empty() {
            return Err(format!("{path} holds no token"));
        }
        config.auth_info.token = Some(token.into());
    }
    // A retry inside the client could apply a Binding long after the engine has stopped waiting for it.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_DEADLINE);
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
    let (server, namespace) = (config.cluster_url.clone(), config.default_namespace.clone());
    let runs_plugin = config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some();
    // Building a client runs the credential plugin, and blocks.
    let client =
        tokio::task::spawn_blocking(|| Client::try_from(config).map_err(|error| describe(&error))).await;
    let client = client.map_err(|error| error.to_string()).flatten()?;
    Ok(Opened { client, server, runs_plugin, namespace, context })
}
