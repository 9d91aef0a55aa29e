//! The quotas and ConfigMaps that the devices plugin follows.

use berth_engine::{Affects, Cluster, Plugin, Watch};
use berth_model::{Key, Kind, OtherObject};
use serde_json::Value;

use super::{
    Devices, gpushare,
    hami::{catalog::Catalog, quota::RESOURCE_QUOTA},
};

pub(super) const CONFIG_MAP: Kind = Kind::core("ConfigMap", "configmaps");

impl Devices {
    pub(super) fn watched_objects(&self) -> Vec<Watch> {
        let config_maps = |namespace: &str| Watch { kind: CONFIG_MAP, namespace: Some(namespace.into()) };
        let mut watches = Vec::new();
        for settings in &self.settings {
            let hami = self.config_map.as_ref().filter(|_| settings.nvidia || settings.ascend);
            watches.extend(hami.map(|key| config_maps(&key.namespace)));
            watches.extend(settings.gpushare.then(|| config_maps(gpushare::EXCLUSION_NAMESPACE)));
            watches.extend(settings.nvidia.then_some(Watch { kind: RESOURCE_QUOTA, namespace: None }));
        }
        watches
    }

    pub(super) fn take_object(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let json = || object.map(OtherObject::decode::<Value>).transpose().map_err(|fault| fault.to_string());
        let excludes = key
            .name
            .strip_prefix(gpushare::EXCLUSION_PREFIX)
            .filter(|_| key.namespace == gpushare::EXCLUSION_NAMESPACE);
        match (kind, excludes) {
            (RESOURCE_QUOTA, _) => match self.quotas.set(key, object) {
                Ok(changed) => Ok(if changed { Affects::Pods } else { Affects::Nothing }),
                Err(fault) => Err(fault.to_string()),
            },
            (CONFIG_MAP, _) if self.config_map.as_ref() == Some(key) => self.set_catalog(cluster, json()?),
            (CONFIG_MAP, Some(node)) => self.exclude(cluster, node, &json()?.unwrap_or_default()),
            _ => Ok(Affects::Nothing),
        }
    }

    fn set_catalog(&mut self, cluster: &Cluster, config_map: Option<Value>) -> Result<Affects, String> {
        let catalog = config_map.as_ref().map(Catalog::read_any).transpose();
        let catalog = catalog
            .map_err(|fault| format!("{fault}; keeping the device configuration that was in force"))?;
        let catalog = catalog.unwrap_or_default();
        if catalog == self.vendors.catalog {
            return Ok(Affects::Nothing);
        }
        // What a pod without a record is taken to hold depends on the resource names.
        let placed = || cluster.pods().filter_map(|pod| cluster.placement(&pod.key));
        placed().for_each(|placed| self.remove_pod(&placed.pod, placed.node));
        self.vendors.catalog = catalog;
        placed().for_each(|placed| self.add_pod(&placed.pod, placed.node));
        self.vendors.catalog.lost_isolation().map_or(Ok(Affects::PodsAndNodes), |warning| Err(warning.into()))
    }

    fn exclude(&mut self, cluster: &Cluster, node: &str, config_map: &Value) -> Result<Affects, String> {
        let (cards, bad_entry) = gpushare::exclusions(config_map["data"]["gpus"].as_str());
        if cards.is_empty() {
            self.excluded.remove(node);
        } else {
            self.excluded.insert(node.into(), cards);
        }
        if let Some(id) = cluster.node_id(node) {
            self.register(id, cluster.node(id));
        }
        bad_entry.map_or(Ok(Affects::Pods), |entry| {
            Err(format!("skipping {entry:?}, which is not a card's number"))
        })
    }
}
