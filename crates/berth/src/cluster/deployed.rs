//! Finds Berth's Deployment, and the configuration that it runs with.

use std::path::Path;

use berth_kube::ApiError;
use berth_model::{Key, yaml};
use serde_json::Value;

use super::Live;
use crate::{
    config::{Config, PortableConfig},
    json::{items, text},
    output,
};

const LABEL: &str = "app.kubernetes.io/name=berth";

/// A Deployment that runs `berth run`.
pub(crate) struct Deployed {
    pub(crate) key: Key,
    pub(crate) object: Value,
    container: Value,
}

impl Deployed {
    fn of(object: Value) -> Option<Self> {
        let containers = items(&object["spec"]["template"]["spec"]["containers"]);
        let container = containers.iter().find(|it| words(it).any(|word| word == "run"))?.clone();
        let key = Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        Some(Self { key, object, container })
    }

    pub(crate) fn pod_spec(&self) -> &Value {
        &self.object["spec"]["template"]["spec"]
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        words(&self.container).any(|word| word == flag)
    }

    /// The values given for a flag. It does not use our own parser, since the Deployment may run another version
    /// and its arguments may contain `$(VARIABLES)`.
    fn values(&self, flag: &str) -> Vec<String> {
        let words: Vec<_> = words(&self.container).collect();
        let value = |(at, word): (usize, &&str)| match word.strip_prefix(flag)? {
            "" => words.get(at + 1).map(ToString::to_string),
            rest => rest.strip_prefix('=').map(String::from),
        };
        words.iter().enumerate().filter_map(value).collect()
    }

    pub(crate) fn config(&self, live: &Live) -> Result<Config, String> {
        let mut portable = PortableConfig {
            scheduler_names: self.values("--scheduler-name"),
            node_selector: self.values("--node-selector").pop().unwrap_or_default(),
            ..PortableConfig::default()
        };
        let mut name = format!("the defaults, as in Deployment {}", self.key);
        if let Some(path) = self.values("--config").pop() {
            name = format!("{path} of Deployment {}", self.key);
            let folder = Path::new(&path).parent().unwrap_or(Path::new(""));
            for (mounted, file) in self.mounted_files(live).map_err(|cause| cause.to_string())? {
                let relative = Path::new(&mounted).strip_prefix(folder).map(|it| it.display().to_string());
                portable.files.extend(relative.map(|relative| (relative, file.clone())));
                portable.files.insert(mounted, file);
            }
            let document = portable.files.get(&path).cloned();
            portable.document = document.ok_or_else(|| format!("no ConfigMap holds {path} as YAML"))?;
        }
        Config::from_portable(name, portable)
    }

    /// The YAML files that ConfigMaps put into the container, by path.
    fn mounted_files(&self, live: &Live) -> Result<Vec<(String, Value)>, ApiError> {
        let (mut files, mut parser) = (Vec::new(), yaml::Parser::default());
        for mount in items(&self.container["volumeMounts"]) {
            let volume = items(&self.pod_spec()["volumes"]).iter().find(|it| it["name"] == mount["name"]);
            let Some(source) = volume.and_then(|volume| volume.get("configMap")) else { continue };
            let path =
                format!("/api/v1/namespaces/{}/configmaps/{}", self.key.namespace, text(&source["name"]));
            let config_map = live.get(&path)?;
            for (key, content) in config_map["data"].as_object().into_iter().flatten() {
                let renamed = items(&source["items"]).iter().find(|item| item["key"] == *key);
                let file = renamed.map_or(key.as_str(), |item| text(&item["path"]));
                let path = match (text(&mount["mountPath"]).trim_end_matches('/'), text(&mount["subPath"])) {
                    (folder, "") => format!("{folder}/{file}"),
                    (path, only) if only == file => path.into(),
                    _ => continue,
                };
                let mut documents =
                    parser.parse(text(content)).unwrap_or_default().into_iter().map(|it| it.value);
                files.extend(documents.find(|it| !it.is_null()).map(|document| (path, document)));
            }
        }
        Ok(files)
    }
}

fn words(container: &Value) -> impl Iterator<Item = &str> {
    items(&container["command"]).iter().chain(items(&container["args"])).map(text)
}

impl Live {
    /// Lists Berth's Deployments. Those that run with `--shadow` come last.
    pub(crate) fn deployments(&self) -> Result<Vec<Deployed>, ApiError> {
        let deployments = self.select("/apis/apps/v1/deployments", "labelSelector", LABEL)?;
        let mut deployments: Vec<_> = deployments.into_iter().filter_map(Deployed::of).collect();
        deployments.sort_by_key(|deployed| deployed.has_flag("--shadow"));
        Ok(deployments)
    }

    /// Chooses the configuration: `--config` if given, else that of the Deployment that serves `pod`, else that of
    /// the first Deployment, else the defaults.
    pub(crate) fn configuration(&self, given: Config, pod: Option<&Key>) -> Config {
        if given.origin().is_some() {
            return given;
        }
        let defaults = |why: &str| {
            Config::from_portable(format!("the defaults, since {why}"), PortableConfig::default())
        };
        let deployments = match self.deployments() {
            Ok(deployments) if !deployments.is_empty() => deployments,
            Ok(_) => return defaults("no Deployment of Berth was found").unwrap_or(given),
            Err(_) => return defaults("Deployments cannot be listed").unwrap_or(given),
        };
        let readable = |deployed: &Deployed| {
            let warn = |cause: &String| {
                output::warn(format!("the configuration of Deployment {}: {cause}", deployed.key))
            };
            deployed.config(self).inspect_err(warn).ok()
        };
        let configs: Vec<_> = deployments.iter().filter_map(readable).collect();
        let scheduler = if configs.len() > 1 { pod.and_then(|pod| self.scheduler_of(pod)) } else { None };
        let serves =
            |config: &Config| config.scheduler_names().iter().any(|it| Some(it) == scheduler.as_ref());
        let chosen = configs.iter().position(serves).unwrap_or(0);
        configs
            .into_iter()
            .nth(chosen)
            .or_else(|| defaults("the deployed one cannot be read").ok())
            .unwrap_or(given)
    }

    fn scheduler_of(&self, Key { namespace, name }: &Key) -> Option<String> {
        let namespace = if namespace.is_empty() { self.api.namespace() } else { namespace };
        let fields = format!("metadata.namespace={namespace},metadata.name={name}");
        let pods = self.select("/api/v1/pods", "fieldSelector", &fields).ok()?;
        Some(text(&pods.first()?["spec"]["schedulerName"]).into())
    }
}
