//! Makes kube read a kubeconfig as kubectl does.

use std::path::{Path, PathBuf};

use kube::{
    Config,
    config::{AuthInfo, Kubeconfig, KubeconfigError},
};
use serde_json::Value;

use super::{errors::causes, proxy::Proxies};

/// How to reach one server.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(super) proxies: Proxies,
}

impl Settings {
    /// The pod's service account. The API server is then inside the cluster, so no proxy is used.
    pub(crate) fn in_cluster() -> Result<Self, String> {
        Ok(Self { config: Config::incluster().map_err(|error| causes(&error))?, proxies: Proxies::none() })
    }

    /// The current context of a [normalized](normalize) kubeconfig.
    pub(crate) fn of(kubeconfig: Kubeconfig) -> Result<Self, String> {
        // Read here because kube's `proxy_url` does not tell the cluster's own setting from the environment's.
        let proxy_url = own_proxy_url(&kubeconfig);
        let mut config = Config::try_from(kubeconfig).map_err(describe)?;
        if config.cluster_url.scheme().is_none() {
            // kubectl takes `host:port` for plain HTTP, and sends no credentials there.
            let url = format!("http://{}", config.cluster_url).parse();
            config.cluster_url = url.map_err(|_| "server: expected a URL that starts with https://")?;
            config.auth_info = AuthInfo::default();
        }
        let proxies = match proxy_url {
            Some(url) => Proxies::always(&url)?,
            None => Proxies::from_env(&config.cluster_url),
        };
        Ok(Self { config, proxies })
    }
}

fn own_proxy_url(kubeconfig: &Kubeconfig) -> Option<String> {
    let current = kubeconfig.current_context.as_ref()?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == *current)?.context.as_ref()?;
    kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?.proxy_url.clone()
}

/// Reads files and merges them. The first file that sets a value wins.
pub(crate) fn read(files: &[PathBuf]) -> Result<Kubeconfig, String> {
    files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        let next = Kubeconfig::read_from(file).map_err(describe).and_then(|it| normalize(it, file));
        let merged = next.and_then(|next| merged.merge(next).map_err(describe));
        merged.map_err(|cause| if files.len() > 1 { format!("{}: {cause}", file.display()) } else { cause })
    })
}

/// Removes what Go's decoders ignore and kube does not: empty strings, which mean "not set", and the line breaks in
/// base64. `file` is where the kubeconfig came from.
pub(crate) fn normalize(kubeconfig: Kubeconfig, file: &Path) -> Result<Kubeconfig, String> {
    // kube has resolved each path against the file's folder, empty ones too.
    let empty_path = file.parent().unwrap_or(file).join("");
    let empty_path = empty_path.to_string_lossy();
    let mut tree = serde_json::to_value(kubeconfig).map_err(|error| error.to_string())?;
    normalize_fields(&mut tree, &empty_path);
    for (list, key) in [("clusters", "cluster"), ("users", "user"), ("contexts", "context")] {
        for entry in tree[list].as_array_mut().into_iter().flatten() {
            normalize_fields(&mut entry[key], &empty_path);
        }
    }
    serde_json::from_value(tree).map_err(|error| error.to_string())
}

fn normalize_fields(object: &mut Value, empty_path: &str) {
    let Some(fields) = object.as_object_mut() else { return };
    fields.retain(|key, value| {
        let Value::String(text) = value else { return true };
        if key.ends_with("-data") {
            text.retain(|c| !c.is_ascii_whitespace());
        }
        // kube requires a context to have a `cluster`.
        !(text.is_empty() || text == empty_path) || key == "cluster"
    });
}

fn describe(error: KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(cause, _) => format!("cannot be read: {cause}"),
        KubeconfigError::CurrentContextNotSet => "no current-context is set; pass --context".into(),
        KubeconfigError::LoadContext(name) => format!("there is no context {name:?}"),
        KubeconfigError::ParseProxyUrl(_) => "proxy-url or HTTPS_PROXY is not a URL".into(),
        KubeconfigError::Parse(cause) => {
            // Its later lines quote the file, which holds credentials, and what follows a semicolon is for programmers.
            let cause = cause.to_string();
            let cause = cause.trim_start_matches("error: ").split(['\n', ';']).next().unwrap_or_default();
            format!("failed to parse kubeconfig YAML: {cause}; correct or remove that entry")
        }
        other => causes(&other),
    }
}
