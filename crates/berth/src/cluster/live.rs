//! A blocking connection to the API server, for commands that make one request after another.

use berth_engine::Watch;
use berth_kube::{Api, ApiError};
use berth_model::{Kind, Object, OtherObject};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{
    cli::Shared,
    config::Config,
    failure::{Failure, Result},
    input::AdmissionRules,
    json::{items, text},
    output, runtime,
};

pub(crate) struct Live {
    pub(crate) runtime: Runtime,
    pub(crate) api: Api,
    /// The server's version, such as `v1.34.1`. Empty if we may not read it.
    pub(crate) version: String,
}

impl Live {
    pub(crate) fn connect(shared: &Shared, config: &Config) -> Result<Self> {
        let runtime = runtime::new()?;
        let api = runtime.block_on(config.connection(shared).open())?;
        let mut live = Self { runtime, api, version: String::new() };
        match live.get("/version") {
            Ok(version) => live.version = text(&version["gitVersion"]).into(),
            Err(ApiError { code: Some(403), .. }) => {}
            Err(cause) => {
                return Err(Failure::Failed(format!(
                    "cannot reach the cluster at {}: {cause}",
                    live.api.host()
                )));
            }
        }
        Ok(live)
    }

    pub(crate) fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.runtime.block_on(berth_kube::get_or_post(&self.api, path, None))
    }

    /// The items at `path` that a `labelSelector` or a `fieldSelector` picks.
    pub(crate) fn select(&self, path: &str, by: &str, selector: &str) -> Result<Vec<Value>, ApiError> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair(by, selector).finish();
        Ok(items(&self.get(&format!("{path}?{query}"))?["items"]).to_vec())
    }

    pub(crate) fn list(&self, watch: &Watch, each: impl FnMut(Object)) -> Result<()> {
        self.runtime.block_on(berth_kube::list(&self.api, watch, each)).map_err(Failure::Failed)
    }

    /// Lists the objects that admission reads, and returns the kinds that it could list. Only predictions need
    /// them, so a kind that cannot be listed is a warning.
    pub(crate) fn list_for_admission(&self, mut each: impl FnMut(OtherObject)) -> Vec<Kind> {
        let is_listed = |&kind: &Kind| {
            let listed = self.list(&Watch { kind, namespace: None }, |object| {
                if let Object::Other(object) = object {
                    each(object);
                }
            });
            let warn = |cause: &Failure| {
                output::warn(format!("new pods are judged without {}: {cause}", kind.plural))
            };
            listed.inspect_err(warn).is_ok()
        };
        AdmissionRules::KINDS.into_iter().filter(is_listed).collect()
    }
}
