use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::{EXAMPLE, ago, annotated, assert_says, berth, node, run, running, with};

#[test]
fn cards_holders_and_totals_add_up() {
    let parts = [
        "gpu-1   2 × NVIDIA-Tesla T4   cpu 8/32",
        "0  ██████░░░░    9000/16000 MiB   ███░░░░░░░  30/100 cores",
        "serving/chat  9000 MiB, 30 cores",
        "16000 MiB stranded: no cores left",
        "NVIDIA A10        2       29%      60%     18000 MiB      16000 MiB",
        "serving     2      21000 MiB   70",
    ];
    assert_says(&berth(&format!("top --from {EXAMPLE}"), &[]), &parts);

    let json = berth(&format!("top --from {EXAMPLE} gpu-2 -n serving -o json"), &[]);
    let picture: Value = serde_json::from_str(&json).unwrap();
    let card = &picture["nodes"][0]["cards"][0];
    assert_eq!((&card["memory"], &card["holders"]), (&json!({"booked": 6000, "total": 24000}), &json!([])));
    assert_eq!(picture["models"].as_array().unwrap().len(), 1);
    let unknown = run(&format!("top --from {EXAMPLE} gpu1"), &[]);
    assert_eq!(unknown.stderr, b"error: there is no node \"gpu1\"; did you mean \"gpu-1\"?\n");
}

#[test]
fn trouble_and_long_names_stay_within_80_columns() {
    let (name, model) = ("node-".repeat(40) + "z", "昇腾".repeat(30));
    let cards = json!([
        {"id": name, "count": 10, "devmem": 16000, "devcore": 100, "type": model, "health": true},
        {"id": "b", "index": 1, "count": 1000, "devmem": 999_999_999, "devcore": 1000, "type": "T4", "health": false},
    ]);
    let machine = [
        ("hami.io/node-nvidia-register", cards.to_string()),
        ("hami.io/mutex.lock", format!("{},team,{name}", ago(7))),
        ("cpu_usage_avg_5m", format!("0.90000,{}", ago(0))),
        ("mem_usage_avg_5m", format!("0.20000,{}", ago(60))),
    ];
    let machine = machine.iter().fold(node(&name), |node, (key, value)| annotated(node, key, value));
    let holder = with(running(&name, 17000, &name), "metadata", json!({"namespace": "n".repeat(63)}));
    let text = berth("top --from -", &[with(machine, "spec", json!({"unschedulable": true})), holder]);
    for part in
        ["cpu_usage_avg_5m=0.90(over)", "=0.20(stale)", "locked by", "17000/16000", "unhealthy", "cordoned"]
    {
        assert_says(&text, &[part]);
    }
    assert!(text.lines().all(|line| line.width() <= 80), "{text}");
}
