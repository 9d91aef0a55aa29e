//! A configuration together with the files that it names, so that it can be read from a Deployment or a snapshot.

use std::{cell::RefCell, collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{failure::Failure, input::Source};

/// Keys that hold credentials or addresses, and that a configuration can do without. All but the first are arguments
/// of scheduler-plugins, which Berth ignores.
const WITHHELD: [&str; 4] = ["tlsConfig", "kubeMaster", "metricProvider", "watcherAddress"];

type Files = BTreeMap<String, Value>;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PortableConfig {
    /// The `KubeSchedulerConfiguration`, or null for the defaults.
    pub(crate) document: Value,
    /// The files that the document names, by the path that it gives.
    pub(crate) files: Files,
    pub(crate) scheduler_names: Vec<String>,
    /// The value of `--node-selector`. Empty for every node.
    pub(crate) node_selector: String,
}

#[derive(Default)]
pub(super) struct Origin {
    /// Where the configuration came from. `None` for the defaults.
    pub(super) name: Option<String>,
    document: Value,
    /// The files of a portable configuration. If set, no local file is read.
    embedded: Option<Files>,
    used: RefCell<Files>,
}

impl Origin {
    pub(super) fn file(path: &Path, document: &Value) -> Self {
        Self { name: Some(path.display().to_string()), document: document.clone(), ..Self::default() }
    }

    pub(super) fn embedded(name: String, document: Value, files: Files) -> Self {
        Self { name: Some(name), document, embedded: Some(files), ..Self::default() }
    }

    /// Returns the document without addresses and credentials, and the files that have been read.
    pub(super) fn export(&self) -> (Value, Files) {
        let mut document = self.document.clone();
        if let Some(entries) = document.as_object_mut() {
            entries.retain(|key, _| ["apiVersion", "kind", "profiles", "extenders"].contains(&key.as_str()));
        }
        redact(&mut document);
        (document, self.used.borrow().clone())
    }

    pub(super) fn read_file(&self, folder: &Path, name: &str) -> Result<Option<Value>, String> {
        let path = folder.join(name);
        let read = || Ok(Source::read(&path)?.only_document()?.1);
        let file = match &self.embedded {
            Some(files) => files.get(name.trim_start_matches("./")).cloned(),
            None => path.exists().then(read).transpose().map_err(|failure: Failure| failure.to_string())?,
        };
        self.used.borrow_mut().extend(file.clone().map(|file| (name.trim_start_matches("./").into(), file)));
        Ok(file)
    }
}

fn redact(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(entries) => {
            entries.retain(|key, _| !WITHHELD.contains(&key.as_str()));
            for (key, value) in entries {
                match key.as_str() {
                    "url" | "urlPrefix" => *value = "https://withheld.invalid".into(),
                    _ => redact(value),
                }
            }
        }
        _ => {}
    }
}
