//! A configuration that comes from a cluster or a snapshot, and so brings along the files that it names.

use std::{cell::RefCell, collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Config, File};
use crate::{failure::Failure, input::Source};

type Files = BTreeMap<String, Value>;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Portable {
    /// Null for the defaults.
    pub(crate) document: Value,
    /// By the path that the document gives.
    pub(crate) files: Files,
    pub(crate) scheduler_names: Vec<String>,
    /// Empty for every node.
    pub(crate) node_selector: String,
}

#[derive(Default)]
pub(super) struct Origin {
    /// `None` for the defaults.
    name: Option<String>,
    document: Value,
    /// If set, nothing is read from this machine.
    carried: Option<Files>,
    used: RefCell<Files>,
}

impl Origin {
    pub(super) fn file(path: &Path, document: &Value) -> Self {
        Self { name: Some(path.display().to_string()), document: document.clone(), ..Self::default() }
    }

    pub(super) fn read_file(&self, folder: &Path, name: &str) -> Result<Option<Value>, String> {
        let path = folder.join(name);
        let read = || Ok(Source::read(&path)?.only_document()?.1);
        let file = match &self.carried {
            Some(files) => files.get(name.trim_start_matches("./")).cloned(),
            None => path.exists().then(read).transpose().map_err(|failure: Failure| failure.to_string())?,
        };
        self.used.borrow_mut().extend(file.clone().map(|file| (name.trim_start_matches("./").into(), file)));
        Ok(file)
    }
}

impl Config {
    /// `name` completes "Configuration: ...". The error says why this version of Berth cannot use it.
    pub(crate) fn carried(name: String, portable: Portable) -> Result<Self, String> {
        let Portable { document, files, scheduler_names, node_selector } = portable;
        let pool = node_selector.parse().map_err(|cause| format!("--node-selector: {cause}"))?;
        let mut config = Self { pool, ..Self::default() };
        if !document.is_null() {
            config.file = File::read(document.clone(), &mut Vec::new()).map_err(|fault| fault.to_string())?;
        }
        config.origin = Origin { name: Some(name), document, carried: Some(files), ..Origin::default() };
        config.serve_only(&scheduler_names).and_then(|()| config.planner()).map_err(|it| it.to_string())?;
        // They are for whoever runs it, and are in its log.
        config.warnings.clear();
        Ok(config)
    }

    /// `None` for the defaults.
    pub(crate) fn origin(&self) -> Option<&str> {
        self.origin.name.as_deref()
    }

    /// What decides verdicts, once a planner has been made from it. Addresses and credentials stay behind.
    pub(crate) fn portable(&self) -> Portable {
        let mut document = self.origin.document.clone();
        if let Some(entries) = document.as_object_mut() {
            entries.retain(|key, _| ["apiVersion", "kind", "profiles", "extenders"].contains(&key.as_str()));
        }
        withhold_access(&mut document);
        Portable {
            document,
            files: self.origin.used.borrow().clone(),
            scheduler_names: self.scheduler_names(),
            node_selector: self.pool.to_string(),
        }
    }
}

fn withhold_access(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(withhold_access),
        Value::Object(entries) => {
            entries.remove("tlsConfig");
            for (key, value) in entries {
                match key.as_str() {
                    "url" | "urlPrefix" => *value = "https://withheld.invalid".into(),
                    _ => withhold_access(value),
                }
            }
        }
        _ => {}
    }
}
