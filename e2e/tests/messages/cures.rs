//! Follows a cure as a person would: by reading its words and editing the manifests.

use serde_json::{Value, json};

use super::{
    clusters::{MINIMUM, SeededCluster},
    world::{is_in_gang, key_of},
};

/// Makes one change, to `pod` and its gang or to the nodes.
pub(crate) fn follow(change: &str, pod: &Value, cluster: &mut SeededCluster) {
    let words: Vec<_> = change.split([' ', ',']).filter(|word| !word.is_empty()).collect();
    if matches!(words[0], "uncordon" | "repair") {
        let field = if words[0] == "repair" { "taints" } else { "unschedulable" };
        for node in cluster.objects.iter_mut().filter(|it| words.contains(&key_of(it).name.as_str())) {
            node["spec"].as_object_mut().unwrap().remove(field).expect("the node is out of service");
        }
        return;
    }
    let is_meant = |it: &&mut Value| key_of(it) == key_of(pod) || (is_in_gang(pod) && is_in_gang(it));
    for pod in cluster.pending.iter_mut().filter(is_meant) {
        let before = pod.clone();
        edit(change, &words, pod);
        assert_ne!(before, *pod, "{change:?} changes nothing");
    }
}

fn edit(change: &str, words: &[&str], pod: &mut Value) {
    let quoted: Vec<_> = change.split('"').skip(1).step_by(2).collect();
    let patch = match words {
        ["write", ..] if quoted.len() == 2 => {
            let text = pod.to_string().replace(&format!("{:?}", quoted[1]), &format!("{:?}", quoted[0]));
            return *pod = serde_json::from_str(&text).unwrap();
        }
        ["write", amount, "for", _, "in", resource]
        | ["ask", "for", "at", "most", amount, "MiB", "of", resource, ..]
        | ["ask", "for", "at", "most", amount, resource, ..] => {
            return ask(pod, resource, amount, words[0] == "write");
        }
        ["lower", "the", "gang's", "minimum", "to", minimum, ..] => {
            json!({"metadata": {"labels": {MINIMUM: minimum}}})
        }
        ["tolerate", "the", "taint", taint] => {
            json!({"spec": {"tolerations": [{"key": taint.split('=').next(), "operator": "Exists"}]}})
        }
        ["drop", label, "from", "nodeSelector"] => {
            json!({"spec": {"nodeSelector": {label.split('=').next().unwrap(): null}}})
        }
        ["remove", "the", "annotation", key] => json!({"metadata": {"annotations": {*key: null}}}),
        ["drop", "the", "required", "node", "affinity"] => {
            json!({"spec": {"affinity": {"nodeAffinity": null}}})
        }
        ["drop", "the", "required", "pod", "affinity"] => {
            json!({"spec": {"affinity": {"podAffinity": null}}})
        }
        ["drop", "the", "required", "pod", "anti-affinity"] => {
            json!({"spec": {"affinity": {"podAntiAffinity": null}}})
        }
        ["make", "its", "spreading", when] => {
            return pod["spec"]["topologySpreadConstraints"][0]["whenUnsatisfiable"] = json!(when);
        }
        _ => panic!("{change:?} is no cure that a person could follow"),
    };
    json_patch::merge(pod, &patch);
}

/// Sets the amount in the first container, and in each other that asks for more.
fn ask(pod: &mut Value, resource: &str, amount: &str, is_exact: bool) {
    let number = |text: &str| text.parse::<u64>().ok();
    for (at, container) in pod["spec"]["containers"].as_array_mut().unwrap().iter_mut().enumerate() {
        let is_changed = match container["resources"]["requests"][resource].as_str() {
            Some(asked) => {
                is_exact || number(asked).zip(number(amount)).is_none_or(|(asked, most)| asked > most)
            }
            None => at == 0,
        };
        for list in ["requests", "limits"].into_iter().filter(|_| is_changed) {
            container["resources"][list][resource] = amount.into();
        }
    }
}
