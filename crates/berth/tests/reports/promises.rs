//! What a release offers, and every later one must keep. Add to these lists; never take from them.
//!
//! The keys of `doctor` and of `idleHolders` are pinned by their own tests, which need a server.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{EXAMPLE, ago, annotated, berth, node, run_on, top::quota};

const SHARED_FLAGS: &str = "--kubeconfig --context --config -o --output -h --help";
const FLAGS: [(&str, &str); 9] = [
    (
        "run",
        "--scheduler-name --node-selector --leader-elect --shadow --allow-default-scheduler --listen --log-format",
    ),
    ("simulate", "--evict --drain --fill"),
    ("explain", "-n --namespace -A --all-namespaces -l --selector -f --filename --from -v --verbose"),
    (
        "top",
        "-l --selector -n --namespace -A --all-namespaces -w --watch --from --model --summary --prometheus-address --idle-for --prometheus-ca-file --prometheus-token-file \
         --prometheus-username --prometheus-password-file",
    ),
    ("doctor", "--scheduler-name -n --namespace"),
    ("snapshot", ""),
    (
        "annotate",
        "--prometheus-address --prometheus-ca-file --prometheus-token-file --prometheus-username \
         --prometheus-password-file --policy-config-path --time-zone --once --log-format --card-load",
    ),
    ("webhook", "--tls-cert-file --tls-private-key-file --scheduler-name --listen --log-format"),
    ("completion", ""),
];

const TEAM_KEYS: &str = "name parent weight guarantee max used borrowed pendingPods";

/// For each command, the path to each kind of object in its JSON, and that object's keys.
const KEYS: [(&str, &[(&str, &str)]); 8] = [
    ("simulate config/example/dra.yaml", &[("pods", "namespace name node annotations claims message")]),
    ("explain -f config/example/urgent.yaml --from", &[("pods preemption", "nodes victims")]),
    ("simulate --config config/teams.yaml", &[("", "pods teams"), ("teams", TEAM_KEYS)]),
    ("top --config config/teams.yaml --from", &[("teams", TEAM_KEYS)]),
    ("simulate", &[("", "pods"), ("pods", "namespace name node annotations message")]),
    (
        "simulate --evict --drain gpu-1 --fill config/example/workers.yaml",
        &[
            ("", "pods evictions drain fill"),
            ("evictions", "namespace name node cause for"),
            ("drain", "nodes safe message findings"),
            ("drain findings", "kind pods message"),
            ("fill", "copies message nodes"),
        ],
    ),
    (
        "explain --from",
        &[
            ("", "configuration pods"),
            ("pods", "namespace name node message answer warnings preemption nodes"),
            ("pods nodes", "name fits reasons details rank score scores locks"),
        ],
    ),
    (
        "top --from - --from",
        &[
            ("", "nodes clusterCards models namespaces quotas pendingPods pendingCards idleHolders"),
            ("nodes", "name cordoned blockedBy millicores memoryBytes load locks problems cards"),
            ("nodes millicores", "booked total"),
            ("nodes load", "metric value limit stale"),
            (
                "nodes cards",
                "id index model state unit memory cores slots available stranded strandedBy holders family blockedBy \
                 load memoryUsed",
            ),
            ("nodes cards holders", "namespace name memory cores recorded claim profile idle"),
            (
                "models",
                "model unit cards memory cores stranded largestFree family bookedCards idleCards blockedCards \
                 freeCards strandedCards",
            ),
            ("namespaces", "namespace unit pods memory cores family bookedCards"),
            ("quotas", "namespace name resource unit booked allowed"),
            ("pendingPods", "namespace pods since"),
            ("pendingCards", "family model cards"),
        ],
    ),
];

/// Each metric, with its type and its labels.
const METRICS: &str = "\
scheduler_schedule_attempts_total counter profile result
scheduler_scheduling_attempt_duration_seconds histogram profile result
scheduler_scheduling_algorithm_duration_seconds histogram
scheduler_pod_scheduling_sli_duration_seconds histogram attempts
scheduler_pending_pods gauge queue
berth_pending_pods gauge reason plugin
berth_pending_oldest_age_seconds gauge reason plugin
berth_namespace_pending_pods gauge namespace reason
berth_namespace_pending_oldest_age_seconds gauge namespace reason
berth_pending_cards gauge family model
berth_incomplete_gangs gauge namespace
berth_evictions_total counter cause namespace
berth_dry_run_evictions_total counter cause namespace
berth_pods_bound_by_others_total counter
berth_advice_requests_total counter server result
berth_card_info gauge node family card index model state
berth_card_memory_booked_bytes gauge node family card
berth_card_memory_capacity_bytes gauge node family card
berth_card_cores_booked gauge node family card
berth_card_cores_capacity gauge node family card
berth_card_slots_booked gauge node family card
berth_card_slots_capacity gauge node family card
berth_namespace_card_memory_booked_bytes gauge namespace family
berth_namespace_card_cores_booked gauge namespace family
berth_namespace_card_slots_booked gauge namespace family
berth_cards gauge family model state
berth_booked_cards gauge family model
berth_namespace_booked_cards gauge namespace family model
berth_idle_cards gauge family model
berth_blocked_cards gauge family model cause
berth_largest_free_slice_bytes gauge family model
berth_stranded_card_memory_bytes gauge family model cause
berth_unhealthy_card_pods gauge node family card
berth_quota_booked gauge namespace quota resource
berth_quota_allowed gauge namespace quota resource
berth_team_guarantee gauge team resource
berth_team_max gauge team resource
berth_team_used gauge team resource
berth_team_borrowed gauge team resource
berth_team_pending_pods gauge team
berth_node_lock_age_seconds gauge node
berth_node_load gauge node metric
berth_node_load_limit gauge metric
berth_load_stale_nodes gauge
berth_node_problems gauge kind
berth_build_info gauge version
berth_ready gauge
leader_election_master_status gauge name
berth_watch_age_seconds gauge resource
rest_client_requests_total counter code host method
rest_client_request_duration_seconds histogram host verb
berth_events_dropped_total counter
process_cpu_seconds_total counter
process_resident_memory_bytes gauge
process_virtual_memory_bytes gauge
process_open_fds gauge
process_max_fds gauge
process_start_time_seconds gauge";

fn words(text: &str) -> BTreeSet<&str> {
    text.split_whitespace().collect()
}

#[test]
fn every_flag_is_kept() {
    for (command, flags) in FLAGS {
        let help = berth(&format!("{command} --help"), &[]);
        let declared =
            help.lines().map(str::trim).filter(|line| line.starts_with('-') && !line.starts_with("- "));
        let names = declared.flat_map(|line| {
            line.split([' ', ',', '[']).filter(|it| !it.is_empty()).take_while(|it| it.starts_with('-'))
        });
        assert_eq!(BTreeSet::from_iter(names), &words(flags) | &words(SHARED_FLAGS), "{command}");
    }
}

#[test]
fn every_json_key_is_kept() {
    fn flatten(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let loaded =
        [annotated(node("loaded"), "cpu_usage_avg_5m", &format!("0.5,{}", ago(0))), quota("default", 1000)];
    for (command, objects) in KEYS {
        let report: Value =
            serde_json::from_str(&berth(&format!("{command} {EXAMPLE} -o json"), &loaded)).unwrap();
        for (path, keys) in objects {
            let mut found = vec![&report];
            for key in path.split_whitespace() {
                found = found.into_iter().flat_map(|object| flatten(&object[key])).collect();
            }
            let found =
                found.iter().flat_map(|object| object.as_object().unwrap().keys().map(String::as_str));
            assert_eq!(BTreeSet::from_iter(found), words(keys), "{command}: {path}");
        }
    }
}

/// An end-to-end test holds the reference equal to what Berth serves.
#[test]
fn every_metric_is_kept_with_its_type_and_labels() {
    let rows =
        include_str!("../../../../docs/metrics.md").lines().map(|line| Vec::from_iter(line.split('|')));
    let quoted = |cell: &'static str| cell.split('`').skip(1).step_by(2);
    let mut listed = BTreeSet::new();
    for row in rows {
        if let ["", names, kind @ (" counter " | " gauge " | " histogram "), labels, ..] = row[..] {
            let line = |name| Vec::from_iter([name, kind.trim()].into_iter().chain(quoted(labels))).join(" ");
            listed.extend(quoted(names).map(line));
        }
    }
    assert_eq!(listed, METRICS.lines().map(String::from).collect());
}

#[test]
fn every_setting_is_still_read() {
    let settings = include_str!("settings.yaml");
    let from_a_file = settings.replace("deviceConfigMap: a/b", "deviceConfigFile: config/device-config.yaml");
    for settings in [settings, &from_a_file] {
        let output = run_on(&format!("simulate {EXAMPLE} --config -"), settings);
        let warnings = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && warnings.lines().all(|line| line.contains("not consulted")),
            "{warnings}"
        );
    }
}

#[test]
fn a_snapshot_of_the_first_release_opens_with_its_configuration_and_its_clock() {
    let report = berth("explain --from crates/berth/tests/reports/snapshot.json -o json", &[]);
    // Both nodes are tainted, but its configuration ignores taints. The load reading was fresh when it was taken.
    for verdict in ["the most free is 7000 MiB", "cpu_usage_avg_5m on hot is 0.90"] {
        assert!(report.contains(verdict), "{report}");
    }
}
