//! Makes the volume claims and ResourceClaims that controllers make for a new pod.

use std::sync::Arc;

use berth_model::{Key, Kind, Object, Pod, ResourceClaim, Volume};
use berth_plugins::RESOURCE_CLAIM;
use serde_json::{Value, json};

use super::AdmissionRules;
use crate::json::{items, text};

/// The claims for the generic ephemeral volumes of a pod with this spec.
pub(super) fn ephemeral(pod: &Key, spec: &Value) -> impl Iterator<Item = Object> {
    items(&spec["volumes"]).iter().filter_map(|volume| {
        let key = Volume::Ephemeral(volume["name"].as_str()?.into()).claim(pod)?;
        Some(claim(key, volume["ephemeral"].get("volumeClaimTemplate")?))
    })
}

/// Gives the pod a claim of its own for each of a StatefulSet's `volumeClaimTemplates`, and returns those claims.
pub(super) fn mount_own(pod: &mut Pod, templates: &[Value]) -> Vec<Object> {
    let mut volumes = pod.volumes.to_vec();
    let claims = templates.iter().map(|template| {
        let name = format!("{}-{}", text(&template["metadata"]["name"]), pod.key.name);
        volumes.push(Volume::Claim(name.as_str().into()));
        claim(Key::new(pod.key.namespace.clone(), name), template)
    });
    let claims = claims.collect();
    pod.volumes = volumes.into();
    claims
}

/// Gives a pod with this spec a ResourceClaim from each template that exists, and returns those claims.
pub(super) fn from_templates(pod: &mut Pod, spec: &Value, rules: &AdmissionRules) -> Vec<Object> {
    let make = |entry: &Value| {
        let is_awaited =
            |it: &ResourceClaim| matches!(it, ResourceClaim::Awaited(name) if entry["name"] == **name);
        let at = pod.spec.resource_claims.iter().position(is_awaited)?;
        let Key { namespace, name } = &pod.key;
        let template = Key::new(namespace.clone(), entry["resourceClaimTemplateName"].as_str()?);
        let spec = &rules.claim_templates.get(&template)?["spec"]["spec"];
        // The controller's names end in five random characters.
        let name = format!("{name}-{}", text(&entry["name"]));
        let owner = json!({"uid": pod.uid, "controller": true});
        let claim = json!({"metadata": {"namespace": namespace, "name": name, "ownerReferences": [owner]}, "spec": spec});
        Arc::make_mut(&mut pod.spec).resource_claims[at] = ResourceClaim::Generated(name.into());
        Some(Object::from_json(RESOURCE_CLAIM, &claim.to_string()))
    };
    items(&spec["resourceClaims"]).iter().filter_map(make).collect()
}

fn claim(key: Key, template: &Value) -> Object {
    let metadata = json!({"namespace": key.namespace, "name": key.name, "annotations": template["metadata"]["annotations"]});
    Object::from_json(Kind::CLAIM, &json!({"metadata": metadata, "spec": template["spec"]}).to_string())
}
