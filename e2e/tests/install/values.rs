//! What each of the chart's values does to the rendered objects.

use std::collections::BTreeMap;
use std::fs;

use berth_e2e::documents;
use berth_e2e::programs::Tool;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::render::{Values, chart, template, title};
use super::{alerts, example};

const PROGRAMS: [&str; 3] = ["berth", "berth-annotator", "berth-webhook"];

type Objects = BTreeMap<String, Value>;

fn pod<'a>(objects: &'a Objects, program: &str) -> &'a Value {
    &objects[&format!("Deployment berth/{program}")]["spec"]["template"]
}

fn has(list: &Value, item: &Value) -> bool {
    list.as_array().is_some_and(|list| list.contains(item))
}

fn titles<'a>(objects: &'a Objects, kind: &str) -> Vec<&'a str> {
    objects.keys().filter_map(|title| title.strip_prefix(kind)?.strip_prefix(' ')).collect()
}

fn rules(objects: &Objects) -> &Vec<Value> {
    objects["PrometheusRule berth/berth"]["spec"]["groups"][0]["rules"].as_array().unwrap()
}

#[tokio::test]
async fn the_schema_refuses_a_misspelt_key_or_a_wrong_type() {
    for (setting, place) in [
        ("replicas=2", "replicas"),
        ("monitoring.enable=true", "enable"),
        ("highAvailability.enabled=yes", "enabled"),
        ("annotator.prometheusAddress=prometheus:9090", "prometheusAddress"),
        ("image.pullPolicy=always", "pullPolicy"),
        ("env.RUST_LOG=debug", "env"),
        ("affinity.nodeAfinity.a=b", "nodeAfinity"),
        ("monitoring.alerts.PodsPending.for=1h", "PodsPending"),
        ("monitoring.alerts.BerthHasNoLeader.threshold=1", "threshold"),
    ] {
        let refused = template(&[format!("--set={setting}")]).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(place), "{refused:?}");
    }
}

#[tokio::test]
async fn values_reach_the_objects() {
    let settings = [
        "--set=image.repository=registry.example/berth,image.tag=7,imagePullSecrets[0].name=pull",
        "--set=config.profiles[0].schedulerName=gpu,extraArgs={--log-format=json}",
        "--set=configMapNamespaces={kube-system,hami},highAvailability.enabled=true",
        "--kube-version=1.20.3",
    ];
    let objects = documents(template(&settings.map(String::from)).await.success());
    let objects: BTreeMap<_, _> = objects.iter().map(|object| (title(object), object)).collect();
    let pod = &objects["Deployment berth/berth"]["spec"]["template"]["spec"];
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
    assert_eq!(pod["containers"][0]["image"], "registry.example/berth:7");
    assert_eq!(pod["containers"][0]["args"].as_array().unwrap().last().unwrap(), "--log-format=json");
    assert_eq!(objects["PodDisruptionBudget berth/berth"]["apiVersion"], "policy/v1beta1");
    assert!(objects.contains_key("Lease berth/gpu") && objects.contains_key("RoleBinding hami/berth"));
}

#[tokio::test]
async fn pod_settings_reach_every_pod_and_the_annotators_own_reach_no_other() {
    let variable = |name| json!({"name": name, "value": "1"});
    let volume = |name| json!({"name": name, "secret": {"secretName": name}});
    let mount = |name| json!({"name": name, "mountPath": format!("/{name}")});
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
    let node_affinity =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    for has_standby in [false, true] {
        let values = json!({
            "image": {"tag": 20240131, "pullPolicy": "Always"},
            "env": [variable("all")], "extraVolumes": [volume("all")], "extraVolumeMounts": [mount("all")],
            "affinity": {"nodeAffinity": node_affinity}, "podAnnotations": {"team": "1"}, "priorityClassName": "mine",
            "highAvailability": {"enabled": has_standby}, "webhook": {"enabled": true},
            "annotator": {
                "enabled": true,
                "env": [variable("own")], "extraVolumes": [volume("own")], "extraVolumeMounts": [mount("own")],
            },
        });
        let objects = Values::new(values).objects().await;
        assert_eq!(titles(&objects, "PriorityClass"), [""; 0]);
        for (program, has_replicas) in PROGRAMS.into_iter().zip([has_standby, false, true]) {
            let (pod, is_annotator) = (pod(&objects, program), program == "berth-annotator");
            let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
            assert_eq!([&container["image"], &container["imagePullPolicy"]], ["berth:20240131", "Always"]);
            assert_eq!(spec["priorityClassName"], "mine");
            assert_eq!(spec["affinity"]["nodeAffinity"], node_affinity);
            assert_eq!(spec["affinity"]["podAntiAffinity"].is_object(), has_replicas, "{program}");
            assert_eq!(pod["metadata"]["annotations"]["team"], "1");
            assert_eq!(pod["metadata"]["annotations"]["checksum/config"].is_string(), !is_annotator);
            for (name, is_due) in [("all", true), ("own", is_annotator)] {
                let found = [
                    has(&container["env"], &variable(name)),
                    has(&spec["volumes"], &volume(name)),
                    has(&container["volumeMounts"], &mount(name)),
                ];
                assert_eq!(found, [is_due; 3], "{name} in {program}");
            }
        }
    }
}

#[tokio::test]
async fn the_webhook_and_the_leases_follow_the_scheduler_names() {
    let flags = ["--scheduler-name=GPU_pool", "--log-format=json", "--scheduler-name", "hami-scheduler"];
    let objects = Values::new(json!({"extraArgs": flags, "webhook": {"enabled": true}})).objects().await;
    let args = pod(&objects, "berth-webhook")["spec"]["containers"][0]["args"].as_array().unwrap();
    assert_eq!(args[args.len() - 2..], ["--scheduler-name=GPU_pool", "--scheduler-name=hami-scheduler"]);
    assert_eq!(titles(&objects, "Lease"), ["berth/gpu-pool", "berth/hami-scheduler"]);

    for config in [json!(null), json!({"profiles": null, "leaderElection": null}), json!({"profiles": [{}]})]
    {
        let objects = Values::new(json!({"config": config})).objects().await;
        assert_eq!(titles(&objects, "Lease"), ["berth/berth"], "{config}");
    }
}

#[tokio::test]
async fn roles_follow_the_namespaces_that_the_configuration_names() {
    let hami = json!({"name": "HAMi", "args": {"deviceConfigMap": "hami-system/hami-scheduler-device"}});
    let config = json!({
        "leaderElection": {"resourceName": "custom", "resourceNamespace": "locks"},
        "profiles": [{"pluginConfig": [{"name": "Coscheduling"}, hami]}],
    });
    let objects = Values::new(json!({"config": config, "webhook": {"enabled": true}})).objects().await;
    let roles = [
        "hami-system/berth",
        "hami-system/berth-webhook",
        "kube-system/berth",
        "kube-system/berth-webhook",
        "locks/berth-election",
    ];
    assert_eq!([titles(&objects, "Role"), titles(&objects, "RoleBinding")], [roles; 2]);
    assert_eq!(titles(&objects, "Lease"), ["locks/berth", "locks/custom"]);
}

#[tokio::test]
async fn every_alert_takes_a_duration_and_each_threshold_can_be_set() {
    let (mut settings, mut expected) = (json!({}), alerts::rules());
    for rule in &mut expected {
        let mut setting = json!({"for": "1h30m"});
        let comparison = rule["expr"].as_str().unwrap().rsplit_once(" > ");
        if let Some((series, _)) = comparison.filter(|(_, threshold)| threshold.parse::<u32>().is_ok()) {
            rule["expr"] = format!("{series} > 2592000").into();
            setting["threshold"] = 2_592_000.into();
        }
        rule["for"] = setting["for"].clone();
        settings[rule["alert"].as_str().unwrap()] = setting;
    }
    let objects = Values::new(json!({"monitoring": {"enabled": true, "alerts": settings}})).objects().await;
    assert_eq!(*rules(&objects), expected);
}

#[tokio::test]
async fn the_manuals_values_do_what_it_says() {
    let objects = Values::new(example("docs/install.md", "RUST_LOG")).objects().await;
    assert_eq!(titles(&objects, "Lease"), ["berth/berth", "berth/hami-scheduler"]);
    assert_eq!(pod(&objects, "berth")["spec"]["containers"][0]["env"][0]["name"], "RUST_LOG");
    assert_eq!(pod(&objects, "berth-annotator")["spec"]["volumes"][0]["name"], "prometheus");
    assert!(rules(&objects).iter().any(|rule| rule["expr"].as_str().unwrap().ends_with("> 14400")));
}

#[tokio::test]
async fn it_can_be_a_conditional_dependency() {
    let parent = TempDir::new().unwrap();
    let dependency =
        json!({"name": "berth", "version": env!("CARGO_PKG_VERSION"), "condition": "berth.enabled"});
    let metadata =
        json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.path().join("Chart.yaml"), metadata.to_string()).unwrap();
    fs::create_dir(parent.path().join("charts")).unwrap();
    std::os::unix::fs::symlink(chart(), parent.path().join("charts/berth")).unwrap();
    for is_enabled in [true, false] {
        let (parent, switch) = (parent.path().to_str().unwrap(), format!("--set=berth.enabled={is_enabled}"));
        let rendered = Tool::Helm.run(&["template", "all", parent, &switch, "--kubeconfig=/dev/null"]).await;
        assert_eq!(rendered.success().contains("kind: Deployment"), is_enabled);
    }
}
