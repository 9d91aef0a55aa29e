use std::collections::BTreeSet;

use anyhow::ensure;
use berth_e2e::programs::{Monitoring, Server};
use berth_e2e::{Cluster, eventually, pod};
use serde_json::{Value, json};

use super::{alerts, busy, read};

fn dashboards() -> [Value; 2] {
    let read = |name| read(&format!("manifests/chart/monitoring/berth-{name}.json"));
    ["scheduler", "devices"].map(|name| serde_json::from_str(&read(name)).unwrap())
}

fn items<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object[key].as_array().into_iter().flatten()
}

fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    items(dashboard, "panels").filter(|panel| panel["type"] != "row")
}

/// Waits until the expression gives a number, and returns the labels of its first series.
async fn data(prometheus: &Server, expression: &str) -> Value {
    eventually(&format!("data for {expression}"), || async {
        let mut series = prometheus.query(expression).await?;
        let is_number = |series: &Value| series["value"][1] != "NaN";
        ensure!(series.iter().any(is_number), "{series:?}");
        Ok(series[0]["metric"].take())
    })
    .await
}

/// Fills in the variables as Grafana does when the dashboard is first opened.
async fn queries(prometheus: &Server, dashboard: &Value) -> Vec<String> {
    let mut values = vec![("$__rate_interval".to_owned(), "1m".to_owned()), ("$__range".into(), "3h".into())];
    let fill = |text: &Value, values: &[(String, String)]| {
        values.iter().fold(text.as_str().unwrap().to_owned(), |text, (name, value)| text.replace(name, value))
    };
    for variable in items(&dashboard["templating"], "list").filter(|it| it["type"] == "query") {
        let query = fill(&variable["query"], &values);
        let arguments = query.strip_prefix("label_values(").unwrap().trim_end_matches(')');
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let labels = data(prometheus, selector).await;
        let value = variable["allValue"].as_str().unwrap_or(labels[label].as_str().unwrap());
        values.push((format!("${}", variable["name"].as_str().unwrap()), value.to_owned()));
    }
    panels(dashboard).flat_map(|panel| items(panel, "targets")).map(|it| fill(&it["expr"], &values)).collect()
}

#[tokio::test]
async fn every_panel_has_data_and_the_alerts_see_what_is_wrong() {
    let (monitoring, cluster) = (Monitoring::install(), Cluster::lease().await);
    let (berth, _agents) = busy::start(&cluster).await;
    let prometheus = monitoring.prometheus(&[berth.address()], json!([]), json!({})).await;
    // A rate needs something to happen between two scrapes.
    data(&prometheus, "up == 1").await;
    cluster.create(pod("later")).await;

    for dashboard in dashboards() {
        for query in queries(&prometheus, &dashboard).await {
            data(&prometheus, &query).await;
        }
    }
    let mut holding = Vec::new();
    for rule in alerts::rules() {
        if !prometheus.query(rule["expr"].as_str().unwrap()).await.unwrap().is_empty() {
            holding.push(rule["alert"].clone());
        }
    }
    assert_eq!(
        holding,
        [
            "BerthNodeLockStuck",
            "BerthLoadStale",
            "BerthCardOverbooked",
            "BerthCardFailedUnderPods",
            "BerthGangIncomplete",
            "BerthPodsEvicted"
        ]
    );
}

#[test]
fn every_panel_asks_the_chosen_data_source_and_none_calls_booked_used() {
    for dashboard in dashboards() {
        assert_eq!(dashboard["templating"]["list"][0]["name"], "datasource");
        let ids: BTreeSet<_> = items(&dashboard, "panels").map(|panel| panel["id"].as_u64()).collect();
        assert_eq!(ids.len(), items(&dashboard, "panels").count());
        for panel in panels(&dashboard) {
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{panel}");
            assert!(items(panel, "targets").count() > 0, "{panel}");
            let title = panel["title"].as_str().unwrap();
            assert!(title.contains("booked") || !panel["targets"].to_string().contains("_booked"), "{title}");
        }
    }
}

#[test]
fn no_panel_adds_up_the_memory_or_cores_of_different_families() {
    for dashboard in dashboards() {
        for target in panels(&dashboard).flat_map(|panel| items(panel, "targets")) {
            for sum in target["expr"].as_str().unwrap().split("sum").skip(1) {
                let (labels, series) = sum.split_once("berth_").unwrap_or_default();
                let name = series.split('{').next().unwrap();
                let is_in_a_vendors_unit = name.contains("card_memory") || name.contains("card_cores");
                assert!(!is_in_a_vendors_unit || labels.contains("family"), "{target}");
            }
        }
    }
}
