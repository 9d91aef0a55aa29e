//! A connection for commands that ask one thing after another.

use berth_engine::Watch;
use berth_kube::{Api, Unanswered};
use berth_model::Object;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{
    cli::Shared,
    commands,
    config::Config,
    failure::{Failure, Result},
    json::{items, text},
};

pub(crate) struct Live {
    pub(crate) runtime: Runtime,
    pub(crate) api: Api,
    /// Such as `v1.34.1`. Empty if the server keeps it to itself.
    pub(crate) version: String,
}

impl Live {
    pub(crate) fn connect(shared: &Shared, config: &Config) -> Result<Self> {
        let runtime = commands::runtime()?;
        let api = runtime.block_on(config.connection(shared).open())?;
        let mut live = Self { runtime, api, version: String::new() };
        match live.get("/version") {
            Ok(version) => live.version = text(&version["gitVersion"]).into(),
            Err(Unanswered { code: Some(403), .. }) => {}
            Err(cause) => {
                return Err(Failure::Failed(format!(
                    "cannot reach the cluster at {}: {cause}",
                    live.api.host()
                )));
            }
        }
        Ok(live)
    }

    pub(crate) fn get(&self, path: &str) -> std::result::Result<Value, Unanswered> {
        self.runtime.block_on(berth_kube::ask(&self.api, path, None))
    }

    /// The items at `path` that a `labelSelector` or a `fieldSelector` picks.
    pub(crate) fn select(
        &self,
        path: &str,
        by: &str,
        selector: &str,
    ) -> std::result::Result<Vec<Value>, Unanswered> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair(by, selector).finish();
        Ok(items(&self.get(&format!("{path}?{query}"))?["items"]).to_vec())
    }

    pub(crate) fn list(&self, watch: &Watch, each: impl FnMut(Object)) -> Result<()> {
        self.runtime.block_on(berth_kube::list(&self.api, watch, each)).map_err(Failure::Failed)
    }
}
