use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use berth_e2e::programs::Tool;
use berth_e2e::{Cluster, documents, repository};
use serde_json::{Value, json};

use super::manifests::{everything, serve_monitoring_kinds};
use super::render::{COMPONENTS, Overlay, chart, helm, remove_shipped_roles, switches, template, title};

/// The objects by title, without the parts in which Helm and kustomize must differ.
fn comparable(objects: Vec<Value>) -> BTreeMap<String, Value> {
    // Only kustomize creates the Namespace. Only the chart ships the Lease, so that uninstalling removes it.
    let objects = objects.into_iter().filter(|it| it["kind"] != "Namespace" && it["kind"] != "Lease");
    let mut objects = Value::Array(objects.collect());
    // To restart pods when a file changes, kustomize hashes it into a name and Helm into an annotation.
    let mut config_maps =
        objects.as_array().unwrap().iter().filter(|it| it["data"]["config.yaml"].is_string());
    let name = config_maps.next().unwrap()["metadata"]["name"].to_string();
    objects = serde_json::from_str(&objects.to_string().replace(&name, r#""berth""#)).unwrap();
    for object in objects.as_array_mut().unwrap() {
        if let Some(Value::Object(metadata)) = object.pointer_mut("/spec/template/metadata") {
            metadata.remove("annotations");
        }
        for file in object.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
            *file.1 = documents(file.1.as_str().unwrap()).into();
        }
    }
    objects.as_array().unwrap().iter().map(|object| (title(object), object.clone())).collect()
}

#[tokio::test]
async fn the_chart_and_the_kustomization_give_the_same_objects() {
    let folders = fs::read_dir(repository().join("manifests/components")).unwrap();
    let folders: BTreeSet<_> = folders.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(folders, COMPONENTS.iter().map(|(folder, _)| folder.to_string()).collect());

    for components in COMPONENTS.chunks(1).chain([&[], COMPONENTS]) {
        let kustomized = comparable(Overlay::with(components).objects().await);
        let charted = comparable(documents(template(&switches(components)).await.success()));
        assert_eq!(Vec::from_iter(kustomized.keys()), Vec::from_iter(charted.keys()), "with {components:?}");
        for (title, object) in &kustomized {
            assert_eq!(*object, charted[title], "{title} differs with {components:?}");
        }
    }
}

#[tokio::test]
async fn it_passes_helms_lint_and_has_the_programs_version() {
    let flags = switches(COMPONENTS);
    let (chart, flags) = (chart(), flags.iter().map(String::as_str));
    Tool::Helm
        .run(&["lint", "--strict", &chart].into_iter().chain(flags).collect::<Vec<_>>())
        .await
        .success();
    let metadata = &documents(&fs::read_to_string(format!("{chart}/Chart.yaml")).unwrap())[0];
    assert_eq!([&metadata["version"], &metadata["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[tokio::test]
async fn helm_installs_upgrades_and_leaves_nothing_behind() {
    let cluster = Cluster::lease().await;
    serve_monitoring_kinds(&cluster).await;
    remove_shipped_roles(&cluster).await;
    let before = everything(&cluster).await;

    let run = async |command, args: Vec<String>| {
        let output = helm(cluster.kubeconfig(), command, &args).await;
        assert_eq!((output.code, output.stderr.as_str()), (Some(0), ""), "helm {command}");
    };
    run("install", vec![chart()]).await;
    let holder = json!({"spec": {"holderIdentity": "leader"}});
    cluster.patch("Lease", "berth/berth", holder).await;
    run("upgrade", [vec![chart()], switches(COMPONENTS)].concat()).await;
    assert_eq!(cluster.get("Deployment", "berth/berth").await["spec"]["replicas"], 2);
    let mut certificates = Vec::new();
    for _ in 0..2 {
        run("upgrade", vec![chart(), "--set=webhook.enabled=true".into()]).await;
        certificates.push(cluster.get("Secret", "berth/berth-webhook").await["data"].take());
    }
    assert!(certificates[0] == certificates[1], "an upgrade replaced the webhook's certificate");
    run("upgrade", vec![chart(), "--reset-values".into()]).await;
    assert_eq!(cluster.get("Deployment", "berth/berth").await["spec"]["strategy"]["type"], "Recreate");
    assert_eq!(cluster.get("Lease", "berth/berth").await["spec"]["holderIdentity"], "leader");
    run("uninstall", vec![]).await;
    assert_eq!(everything(&cluster).await, before);
}
