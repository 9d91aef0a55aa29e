//! Makes the volume claims that controllers make for a new pod.

use berth_model::{Key, Kind, Object, Pod, Volume};
use serde_json::{Value, json};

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

fn claim(key: Key, template: &Value) -> Object {
    let metadata = json!({"namespace": key.namespace, "name": key.name, "annotations": template["metadata"]["annotations"]});
    Object::from_json(Kind::CLAIM, &json!({"metadata": metadata, "spec": template["spec"]}).to_string())
}
