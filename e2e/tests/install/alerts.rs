use std::fs;

use berth_e2e::documents;
use berth_e2e::programs::Tool;
use serde_json::Value;
use tempfile::TempDir;

use super::read;

const TESTS: &str = include_str!("alerts.yaml");

/// The PrometheusRule's `spec`, which is a rule file.
fn rule_file() -> Value {
    documents(&read("manifests/chart/monitoring/rules.yaml"))[0]["spec"].take()
}

pub(crate) fn rules() -> Vec<Value> {
    serde_json::from_value(rule_file()["groups"][0]["rules"].take()).unwrap()
}

#[tokio::test]
async fn they_fire_when_they_should_and_not_before() {
    let folder = TempDir::new().unwrap();
    let tests = folder.path().join("tests.yaml");
    fs::write(&tests, TESTS).unwrap();
    fs::write(folder.path().join("rules.yaml"), rule_file().to_string()).unwrap();
    let tested = Tool::Promtool.run(&["test", "rules", tests.to_str().unwrap()]).await;
    assert_eq!(tested.code, Some(0), "{}{}", tested.stdout, tested.stderr);
}

#[test]
fn each_has_a_test_and_an_entry_in_the_runbook() {
    let (rules, runbook) = (rules(), read("docs/runbook.md"));
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(Vec::from_iter(rules.iter().map(|rule| &rule["alert"])), entries);
    for (rule, name) in rules.iter().zip(entries) {
        let link = format!("docs/runbook.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], link);
        assert!(TESTS.contains(&link), "no test expects {name} to fire");
    }
}
