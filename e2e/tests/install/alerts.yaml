# For `promtool test rules`. `1x9` is ten samples of 1.
rule_files: [rules.yaml]
tests:
  - name: a standby that does not take over, beside a kube-scheduler that leads
    interval: 1m
    input_series:
      - {series: 'berth_build_info{job="berth", instance="a"}', values: 1x4 stale}
      - {series: 'leader_election_master_status{job="berth", instance="a"}', values: 1x4 stale}
      - {series: 'berth_build_info{job="berth", instance="b"}', values: 1x20}
      - {series: 'leader_election_master_status{job="berth", instance="b"}', values: 0x9 1x10}
      - {series: 'leader_election_master_status{job="kube-scheduler"}', values: 1x20}
    alert_rule_test:
      - {alertname: BerthHasNoLeader, eval_time: 6m}
      - alertname: BerthHasNoLeader
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: berth}
            exp_annotations: &no-leader
              summary: No Berth instance is leading, so its pods are not being scheduled.
              runbook: docs/runbook.md#berthhasnoleader
      - {alertname: BerthHasNoLeader, eval_time: 11m}

  - name: the only instance goes, and stays away
    interval: 1m
    input_series:
      - {series: 'berth_build_info{job="berth", instance="a"}', values: 1x4 stale}
      - {series: 'leader_election_master_status{job="berth", instance="a"}', values: 1x4 stale}
    alert_rule_test:
      - alertname: BerthHasNoLeader
        eval_time: 8m
        exp_alerts: [{exp_labels: {severity: critical, job: berth}, exp_annotations: *no-leader}]
      - alertname: BerthHasNoLeader
        eval_time: 3h
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *no-leader}]

  - name: refusals that go on, but not a single one, a conflict or another program's
    interval: 1m
    input_series:
      - {series: 'berth_build_info{job="berth", instance="a"}', values: 1x20}
      - {series: 'rest_client_requests_total{job="berth", instance="a", code="401"}', values: 0+10x20}
      - {series: 'rest_client_requests_total{job="berth", instance="a", code="403"}', values: 0 1x20}
      - {series: 'rest_client_requests_total{job="berth", instance="a", code="409"}', values: 0+10x20}
      - {series: 'rest_client_requests_total{job="kubelet", instance="n", code="401"}', values: 0+10x20}
    alert_rule_test:
      - {alertname: BerthCredentialsFailing, eval_time: 4m}
      - alertname: BerthCredentialsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: berth, instance: a, code: "401"}
            exp_annotations:
              summary: The API server keeps answering a with 401.
              runbook: docs/runbook.md#berthcredentialsfailing

  - name: a silent watch, but not one that is renewed
    interval: 1m
    input_series:
      - {series: 'berth_watch_age_seconds{job="berth", instance="a", resource="pods"}', values: 0+60x10}
      - {series: 'berth_watch_age_seconds{job="berth", instance="a", resource="nodes"}', values: 19x10}
    alert_rule_test:
      - {alertname: BerthWatchStale, eval_time: 5m}
      - alertname: BerthWatchStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: berth, instance: a, resource: pods}
            exp_annotations:
              summary: a has not renewed its watch of pods for 6m 0s.
              runbook: docs/runbook.md#berthwatchstale

  - name: a pod that waits, but not one that is gated
    interval: 1m
    input_series:
      - series: 'berth_pending_oldest_age_seconds{job="berth", reason="Unschedulable", plugin="NodePorts"}'
        values: 0+60x40
      - {series: 'berth_pending_oldest_age_seconds{job="berth", reason="SchedulingGated"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: BerthPodsPendingTooLong, eval_time: 30m}
      - alertname: BerthPodsPendingTooLong
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: berth, reason: Unschedulable, plugin: NodePorts}
            exp_annotations:
              summary: A pod has been pending for 40m 0s, as Unschedulable.
              runbook: docs/runbook.md#berthpodspendingtoolong

  - name: a lock that stays, but not a node that is locked again and again
    interval: 1m
    input_series:
      - {series: 'berth_node_lock_age_seconds{job="berth", node="stuck"}', values: 0+60x5}
      - {series: 'berth_node_lock_age_seconds{job="berth", node="busy"}', values: 1x5}
    alert_rule_test:
      - {alertname: BerthNodeLockStuck, eval_time: 2m}
      - alertname: BerthNodeLockStuck
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: berth, node: stuck}
            exp_annotations:
              summary: A device hand-over has held up stuck for 4m 0s.
              runbook: docs/runbook.md#berthnodelockstuck

  - name: load that stays stale, but not a short gap
    interval: 1m
    input_series:
      - {series: 'berth_load_stale_nodes{job="berth"}', values: 1x9 0x9 3x20}
    alert_rule_test:
      - {alertname: BerthLoadStale, eval_time: 30m}
      - alertname: BerthLoadStale
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, job: berth}
            exp_annotations:
              summary: The load readings of 3 node(s) are out of date, and are ignored.
              runbook: docs/runbook.md#berthloadstale

  - name: a card over each of its three limits, but not a full one
    interval: 1m
    input_series:
      - {series: 'berth_card_memory_booked_bytes{job="berth", node="n", card="full"}', values: 100x5}
      - {series: 'berth_card_memory_capacity_bytes{job="berth", node="n", card="full"}', values: 100x5}
      - {series: 'berth_card_memory_booked_bytes{job="berth", node="n", card="a"}', values: 101x5}
      - {series: 'berth_card_memory_capacity_bytes{job="berth", node="n", card="a"}', values: 100x5}
      - {series: 'berth_card_cores_booked{job="berth", node="n", card="b"}', values: 101x5}
      - {series: 'berth_card_cores_capacity{job="berth", node="n", card="b"}', values: 100x5}
      - {series: 'berth_card_slots_booked{job="berth", node="n", card="c"}', values: 11x5}
      - {series: 'berth_card_slots_capacity{job="berth", node="n", card="c"}', values: 10x5}
    alert_rule_test:
      - {alertname: BerthCardOverbooked, eval_time: 1m}
      - alertname: BerthCardOverbooked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: berth, node: "n", card: a}
            exp_annotations:
              summary: Pods hold more of card a on n than it has.
              runbook: docs/runbook.md#berthcardoverbooked
          - exp_labels: {severity: warning, job: berth, node: "n", card: b}
            exp_annotations:
              summary: Pods hold more of card b on n than it has.
              runbook: docs/runbook.md#berthcardoverbooked
          - exp_labels: {severity: warning, job: berth, node: "n", card: c}
            exp_annotations:
              summary: Pods hold more of card c on n than it has.
              runbook: docs/runbook.md#berthcardoverbooked

  - name: a card that stays unhealthy under pods, but not one that recovers at once
    interval: 1m
    input_series:
      - {series: 'berth_unhealthy_card_pods{job="berth", node="n", card="a"}', values: 2x5}
      - {series: 'berth_unhealthy_card_pods{job="berth", node="n", card="b"}', values: 1 stale}
    alert_rule_test:
      - {alertname: BerthCardFailedUnderPods, eval_time: 1m}
      - alertname: BerthCardFailedUnderPods
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: berth, node: "n", card: a}
            exp_annotations:
              summary: Card a on n is unhealthy, and 2 pod(s) hold it.
              runbook: docs/runbook.md#berthcardfailedunderpods

  - name: a gang that stays below its minimum, but not one whose member is replaced
    interval: 1m
    input_series:
      - {series: 'berth_incomplete_gangs{job="berth", namespace="lab"}', values: 1x15}
      - {series: 'berth_incomplete_gangs{job="berth", namespace="prod"}', values: 1x3 stale}
    alert_rule_test:
      - {alertname: BerthGangIncomplete, eval_time: 9m}
      - alertname: BerthGangIncomplete
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: berth, namespace: lab}
            exp_annotations:
              summary: 1 gang(s) in lab hold room while below their minimum.
              runbook: docs/runbook.md#berthgangincomplete

  - name: a namespace's first evictions and later ones, but not old ones, a gap in scrapes or a dry run
    interval: 1m
    input_series:
      - series: 'berth_evictions_total{job="berth", instance="a", namespace="lab", cause="priority"}'
        values: _x5 8x24 _x10 8x19 10x30
      - {series: 'berth_dry_run_evictions_total{job="berth", namespace="prod", cause="move"}', values: 0+1x90}
    alert_rule_test:
      - {alertname: BerthPodsEvicted, eval_time: 4m}
      - alertname: BerthPodsEvicted
        eval_time: 6m
        exp_alerts:
          - exp_labels: &evicted {severity: info, job: berth, namespace: lab, cause: priority}
            exp_annotations:
              summary: Berth has evicted 8 pod(s) of lab in 15 minutes, for the cause priority.
              runbook: docs/runbook.md#berthpodsevicted
      - {alertname: BerthPodsEvicted, eval_time: 25m}
      - {alertname: BerthPodsEvicted, eval_time: 52m}
      - alertname: BerthPodsEvicted
        eval_time: 65m
        exp_alerts:
          - exp_labels: *evicted
            exp_annotations:
              summary: Berth has evicted 2 pod(s) of lab in 15 minutes, for the cause priority.
              runbook: docs/runbook.md#berthpodsevicted
      - {alertname: BerthPodsEvicted, eval_time: 80m}
