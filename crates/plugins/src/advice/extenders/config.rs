//! The `extenders` of a `KubeSchedulerConfiguration`.

use std::sync::Arc;

use berth_engine::Server;
use berth_model::{
    Pod, Text,
    tree::{self, Fault},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    advice::http::{Timeout, split_url},
    config::Args,
    devices::REPLACED_EXTENDERS,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExtenderConfig {
    url_prefix: String,
    pub(super) filter_verb: String,
    pub(super) prioritize_verb: String,
    preempt_verb: String,
    bind_verb: String,
    pub(super) weight: u32,
    #[serde(rename = "enableHTTPS", alias = "enableHttps")]
    enable_https: bool,
    tls_config: Tls,
    http_timeout: Option<Timeout>,
    pub(super) node_cache_capable: bool,
    pub(super) managed_resources: Vec<ManagedResource>,
    pub(super) ignorable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ManagedResource {
    pub(super) name: Text,
    #[serde(default)]
    pub(super) ignored_by_scheduler: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    insecure: bool,
    server_name: Option<String>,
    ca_file: Option<String>,
    ca_data: Option<String>,
    cert_file: Option<String>,
    cert_data: Option<String>,
    key_file: Option<String>,
    key_data: Option<String>,
}

fn at(position: usize, key: &str, cause: impl std::fmt::Display) -> Fault {
    Fault::new(cause).under(key).under(position).under("extenders")
}

/// Fails if an extender manages a resource that Berth books. Two programs that book one card would overbook it.
pub(crate) fn refuse_managers_of(args: &[Args], is_ours: impl Fn(&str) -> bool) -> Result<(), Fault> {
    for (position, extender) in ExtenderConfig::read_all(args)?.iter().enumerate() {
        if let Some(ManagedResource { name, .. }) =
            extender.managed_resources.iter().find(|it| is_ours(&it.name))
        {
            let cause = format_args!("Berth serves {name} itself; remove this extender");
            return Err(at(position, "managedResources", cause));
        }
    }
    Ok(())
}

impl ExtenderConfig {
    /// Reads the configuration's `extenders`, which all profiles share.
    pub(super) fn read_all(args: &[Args]) -> Result<Vec<Self>, Fault> {
        let list = args.first().map(|args| tree::read_strictly::<Option<_>>(&args.extenders)).transpose();
        Ok(list.map_err(|fault| fault.under("extenders"))?.flatten().unwrap_or_default())
    }

    pub(super) fn server(&self, position: usize, args: &Args) -> Result<Arc<Server>, Fault> {
        if !self.bind_verb.is_empty() {
            let cause = format!(
                "Berth binds by itself; remove bindVerb, or the whole extender if it is {REPLACED_EXTENDERS}"
            );
            return Err(at(position, "bindVerb", cause));
        }
        if !self.prioritize_verb.is_empty() && self.weight == 0 {
            return Err(at(position, "prioritizeVerb", "needs a weight above 0"));
        }
        if !self.preempt_verb.is_empty() {
            args.warn(at(
                position,
                "preemptVerb",
                "ignored: a pod that an extender filters does not preempt",
            ));
        }
        split_url(&self.url_prefix).map_err(|cause| at(position, "urlPrefix", cause))?;

        let tls = &self.tls_config;
        let present = |entries: &[(&str, &Option<String>)]| -> Map<_, _> {
            entries
                .iter()
                .filter_map(|(key, value)| {
                    Some(((*key).into(), Value::from(value.as_deref().filter(|it| !it.is_empty())?)))
                })
                .collect()
        };
        let mut cluster =
            present(&[("certificate-authority", &tls.ca_file), ("certificate-authority-data", &tls.ca_data)]);
        // As in kube-scheduler, `enableHTTPS` without a certificate authority skips verification.
        let unverified = tls.insecure || (self.enable_https && cluster.is_empty());
        if unverified && !tls.insecure {
            args.warn(at(
                position,
                "enableHTTPS",
                "with no caFile or caData, the extender's certificate is not checked",
            ));
        }
        cluster.insert("insecure-skip-tls-verify".into(), unverified.into());
        cluster.extend(present(&[("tls-server-name", &tls.server_name)]));
        let url = self.url_prefix.trim_end_matches('/');
        Ok(Arc::new(Server {
            // Named by position: the name goes into pods' messages and snapshots, which must not show the address.
            name: format!("extender {}", position + 1).into(),
            url: url.into(),
            cluster,
            user: present(&[
                ("client-certificate", &tls.cert_file),
                ("client-certificate-data", &tls.cert_data),
                ("client-key", &tls.key_file),
                ("client-key-data", &tls.key_data),
            ]),
            deadline: Timeout::or_seconds(self.http_timeout, 5),
            concurrency: 8,
        }))
    }

    pub(super) fn is_interested_in(&self, pod: &Pod) -> bool {
        let uses = |resource: &ManagedResource| pod.spec.requests.get(&resource.name).is_some();
        self.managed_resources.is_empty() || self.managed_resources.iter().any(uses)
    }
}
