//! kubectl's habits, and text that must not steer a terminal.

use std::io;

use serde_json::json;

use crate::{BERTH, EXAMPLE, annotated, assert_says, berth, command, node, pod, run, running, with};

#[test]
fn text_from_a_cluster_is_printed_as_text() {
    let escape = "\x1b[2J\u{9b}0m\r\u{202e}";
    let cards =
        json!([{"id": "n", "count": 10, "devmem": 16000, "devcore": 100, "type": escape, "health": true}]);
    let said = json!([{"type": "PodScheduled", "status": "False", "message": escape}]);
    let theirs = with(pod("theirs", 99999), "spec", json!({"schedulerName": "other"}));
    let objects = [
        annotated(node("n"), "hami.io/node-nvidia-register", &cards.to_string()),
        annotated(node("garbled"), "hami.io/mutex.lock", escape),
        annotated(running("x", 1, "garbled"), "hami.io/vgpu-devices-allocated", escape),
        annotated(pod("picky", 1), "nvidia.com/nouse-gputype", escape),
        with(theirs, "status", json!({"conditions": said})),
    ];
    for words in ["explain --from -", "top --from -", "simulate -"] {
        for format in ["table", "json"] {
            let output = run(&format!("{words} -o {format}"), &objects);
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(output.status.success() && text.contains("[2J"), "{words}: {text}");
            assert!(!text.contains(['\x1b', '\u{9b}', '\r', '\u{202e}']), "{words}: {text:?}");
        }
    }
}

#[test]
fn only_the_commands_that_write_a_page_offer_html() {
    for (name, offers) in
        [("top", true), ("simulate", true), ("explain", false), ("doctor", false), ("snapshot", false)]
    {
        assert_eq!(berth(&format!("{name} --help"), &[]).contains("html"), offers, "{name}");
    }
    for words in ["-o html top --from", "top -o html --from", "simulate -o html"] {
        assert!(berth(&format!("{words} {EXAMPLE}"), &[]).starts_with("<!DOCTYPE html>"), "{words}");
    }
    for (words, cause) in [
        ("explain -o html --from -", "-o html; use table or json"),
        ("-o html explain --from -", "-o html; use table or json"),
        ("top -o html --watch --kubeconfig /dev/null", "cannot be used with --watch"),
        ("top --from - --idle-for 5m", "--prometheus-address"),
        ("top --from - --prometheus-ca-file ca.pem", "--prometheus-address"),
        ("top --from - --prometheus-address nowhere --idle-for 5", "such as 30m, 1h or 7d"),
        ("top --from - --prometheus-address nowhere --idle-for 7d", "expected a URL"),
    ] {
        let output = run(words, &[node("n")]);
        assert_eq!(output.status.code(), Some(2), "{words}");
        assert_says(&String::from_utf8_lossy(&output.stderr), &[cause]);
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for words in ["explain --from", "top --from", "simulate"] {
        let (_, closed) = io::pipe().unwrap();
        let output = command(BERTH, &format!("{words} {EXAMPLE}")).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]), "{words}");
    }
}

#[test]
fn every_commands_help_has_examples_and_a_link_makes_it_a_kubectl_plugin() {
    for name in ["run", "simulate", "explain", "top", "doctor", "snapshot", "annotate", "webhook"] {
        assert_says(&berth(&format!("{name} --help"), &[]), &["Examples:", &format!("berth {name}")]);
    }
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("kubectl-berth");
    std::os::unix::fs::symlink(BERTH, &link).unwrap();
    let help = command(link.to_str().unwrap(), "top --help").output().unwrap();
    assert_says(&String::from_utf8_lossy(&help.stdout), &["Usage: kubectl berth top"]);
}
