use std::collections::BTreeSet;

use berth_e2e::programs::{self, Tool};
use berth_e2e::{Cluster, repository};
use serde_json::{Value, json};

use super::render::{COMPONENTS, Overlay, title};

/// Stands in for the definitions of the Prometheus Operator and cert-manager, and checks no field.
pub(crate) async fn serve_monitoring_kinds(cluster: &Cluster) {
    let operator = ["ServiceMonitor", "PrometheusRule"].map(|kind| ("monitoring.coreos.com", kind));
    for (group, kind) in [operator, ["Issuer", "Certificate"].map(|kind| ("cert-manager.io", kind))].concat()
    {
        let plural = format!("{}s", kind.to_lowercase());
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        cluster.create(definition).await;
        cluster.list(kind).await;
    }
}

/// Every object that has Berth in its name or its namespace. Events are left out: they expire, and the server now
/// and then writes one of its own about a Service's address.
pub(crate) async fn everything(cluster: &Cluster) -> BTreeSet<String> {
    let kinds = cluster.kubectl(&["api-resources", "--verbs=list,delete", "--output=name"]).await;
    let kinds = kinds.success().trim().replace('\n', ",");
    let objects = cluster.kubectl(&["get", &kinds, "--all-namespaces", "--output=json"]).await.json();
    let lasting = objects["items"].as_array().unwrap().iter().filter(|object| object["kind"] != "Event");
    lasting.map(title).filter(|title| title.contains("berth")).collect()
}

#[tokio::test]
async fn they_apply_without_a_warning_and_leave_nothing_behind() {
    if !berth_e2e::programs::has_since(23, "Pod Security levels") {
        return;
    }
    let cluster = Cluster::lease().await;
    serve_monitoring_kinds(&cluster).await;
    let (base, all) = (repository().join("manifests").display().to_string(), Overlay::with(COMPONENTS));
    // The harness has created the account and its roles, which `apply` would remark on.
    cluster.kubectl(&["delete", "-f", &format!("{base}/rbac.yaml")]).await.success();
    cluster.kubectl(&["apply", "-f", &format!("{base}/namespace.yaml")]).await.success();

    for folder in [&base, &all.path(), &base] {
        let applied = cluster.kubectl(&["apply", "-k", folder]).await;
        assert!(applied.success().contains("deployment.apps/berth "), "{applied:?}");
        assert_eq!(applied.stderr, "");
    }
    let lax = r#"{"spec":{"template":{"spec":{"securityContext":{"runAsNonRoot":null}}}}}"#;
    let patched = cluster.kubectl(&["patch", "--namespace=berth", "deployment/berth", "--patch", lax]).await;
    assert!(patched.stderr.contains("would violate PodSecurity \"restricted"), "{patched:?}");

    cluster.kubectl(&["delete", "--wait=false", "-k", &all.path()]).await.success();
    // The Namespace remains, since no controller runs here to finish deleting it.
    assert_eq!(Vec::from_iter(everything(&cluster).await), ["Namespace /berth"]);
    assert_eq!(cluster.get("Namespace", "berth").await["status"]["phase"], "Terminating");
}

#[tokio::test]
async fn no_role_has_a_secret_or_a_wildcard_and_every_pod_is_confined() {
    let objects = Overlay::with(COMPONENTS).objects().await;
    let rules: Vec<_> =
        objects.iter().filter_map(|object| object.get("rules")).map(Value::to_string).collect();
    assert!(!rules.is_empty());
    assert!(rules.iter().all(|rules| !rules.contains('*') && !rules.contains("secrets")), "{rules:#?}");

    let pods: Vec<_> = objects.iter().filter_map(|object| object.pointer("/spec/template/spec")).collect();
    assert!(!pods.is_empty());
    for pod in pods {
        let container = &pod["containers"][0];
        assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        assert_eq!(container["image"], concat!("berth:", env!("CARGO_PKG_VERSION")));
    }
}

#[tokio::test]
async fn the_manuals_kustomization_sets_the_image_a_component_and_the_configuration() {
    let example = super::example("docs/install.md", "configMapGenerator");
    let objects = Overlay::new(&example).file("config.yaml", "mine").objects().await;
    let only = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let (deployment, config) = (&only("Deployment")["spec"], only("ConfigMap"));
    let pod = &deployment["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], concat!("registry.example/berth:", env!("CARGO_PKG_VERSION")));
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(pod["volumes"][0]["configMap"]["name"], config["metadata"]["name"]);
    assert_eq!(config["data"]["config.yaml"], "mine");
}

#[tokio::test]
async fn the_workflows_pass_actionlint() {
    let workflows = ["ci", "release"].map(|name| repository().join(format!(".github/workflows/{name}.yaml")));
    let linted = Tool::Actionlint.run(&workflows.each_ref().map(|path| path.to_str().unwrap())).await;
    assert_eq!(linted.code, Some(0), "{}{}", linted.stdout, linted.stderr);
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = Cluster::lease().await.berth().output(&["completion", "bash"]).await;
    let ask = "COMP_WORDS=(berth run --lis); COMP_CWORD=2; _berth berth --lis run; echo ${COMPREPLY[*]}";
    let answer = programs::output("bash".as_ref(), &["-c", &format!("{}\n{ask}", script.success())]).await;
    assert_eq!(answer.success(), "--listen\n");
}
